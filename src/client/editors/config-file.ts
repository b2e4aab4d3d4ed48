// An editor's config file, in which a few settings change and every other byte stays.
import fs from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { rewriteFile } from "../../lib/fs/rewrite.ts";
import type { Editor, Entry, Setting } from "./editors.ts";

export interface Syntax {
  parse(file: string, text: string): Entry;
  set(text: string, path: string[], value: unknown): string;
  remove(text: string, path: string[]): string;
}

const BOM = "\uFEFF";
const UNTOUCHED = "The file was not changed. Correct it, or add the entry by hand: --print shows it.";

export const syntaxOf = async ({ toml }: Editor): Promise<Syntax> =>
  toml ? (await import("./toml.ts")).toml : (await import("./json.ts")).json;

/** Strict UTF-8, since text with replaced bytes could not be written back as it was. */
function read(file: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(fs.readFileSync(file));
  } catch (error) {
    if (codeOf(error) === "ENOENT") return "";
    if (error instanceof TypeError) throw usage(`${file} is not UTF-8 text, which is what the editor reads.`);
    throw usage(`Cannot read ${file} (${messageOf(error)}).`);
  }
}

/** Whether an entry runs `postern mcp`, however it was written. */
export function runsBridge(entry: unknown): boolean {
  const { command, args } = Object(entry) as Entry;
  const words = [command, args].flat().filter((word) => typeof word === "string");
  const at = words.indexOf("mcp");
  return at > 0 && words.slice(0, at).some((word) => /postern[^\\/]*$/.test(word) || word === process.argv[1]);
}

const valueAt = (values: Entry, path: string[]): unknown =>
  path.reduce<unknown>((inner, key) => Object(inner)[key], values);

export class SettingsFile {
  readonly #bom: string;
  readonly #text: string;
  readonly #values: Entry;

  constructor(
    readonly file: string,
    private readonly syntax: Syntax,
  ) {
    try {
      const text = read(file);
      this.#bom = text.startsWith(BOM) ? BOM : "";
      this.#text = text.slice(this.#bom.length);
      this.#values = syntax.parse(file, this.#text);
    } catch (error) {
      throw usage(`${messageOf(error)}\n${UNTOUCHED}`);
    }
  }

  /** As the file was when it was opened. */
  get(path: string[]): unknown {
    return valueAt(this.#values, path);
  }

  /** Writes all of the settings or none. An undefined value removes one. */
  change(settings: Setting[]): void {
    const { file, syntax } = this;
    try {
      const text = settings.reduce(
        (text, [path, value]) => (value === undefined ? syntax.remove(text, path) : syntax.set(text, path, value)),
        this.#text,
      );
      if (text === this.#text) return;
      syntax.parse(file, text);
      rewriteFile(file, this.#bom + text);
    } catch (error) {
      if (codeOf(error) === "file_damaged") throw error;
      throw new Failure("file_unwritable", `Cannot write ${file} (${messageOf(error)}).\n${UNTOUCHED}`);
    }
  }
}

/** The file with an editor's MCP servers. */
export class EditorFile extends SettingsFile {
  /** The servers that it names. */
  readonly entries: Map<string, unknown>;

  constructor(
    file: string,
    private readonly key: string,
    syntax: Syntax,
  ) {
    super(file, syntax);
    const [servers = {}] = [this.get([key])];
    if (typeof servers !== "object" || servers === null || Array.isArray(servers))
      throw usage(`${file}: "${key}" should hold servers by name.\n${UNTOUCHED}`);
    this.entries = new Map(Object.entries(servers));
  }

  /** What the user has added to the entry, such as a timeout, stays. */
  set(name: string, entry: Entry, defaults?: Entry): void {
    const present = this.entries.get(name) as Entry | undefined;
    this.change(
      present
        ? Object.entries(entry)
            .filter(([key, value]) => !isDeepStrictEqual(present[key], value))
            .map(([key, value]) => [[this.key, name, key], value])
        : [[[this.key, name], { ...entry, ...defaults }]],
    );
  }

  remove(name: string): void {
    this.change([[[this.key, name], undefined]]);
  }
}
