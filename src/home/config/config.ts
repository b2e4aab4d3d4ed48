import fs from "node:fs";
import { applyEdits, modify, parse } from "jsonc-parser";
import * as z from "zod";
import { attempt, Failure, messageOf } from "../../lib/errors.ts";
import { readText, writeAtomic } from "../../lib/fs/files.ts";
import { rewriteFile } from "../../lib/fs/rewrite.ts";
import type { Home } from "../home.ts";
import { readStored, writeStored } from "../stored.ts";
import { parseJsonc } from "./jsonc.ts";
import { type Config, configSchema } from "./schema.ts";

/** A full disk or a power cut can leave the file empty or missing. Falling back to defaults would drop the labels. */
function configText(file: string): string {
  const text = readText(file);
  if (text?.trim()) return text;
  const next = "Restore it, or write {} for the defaults, which have no labels.";
  throw new Failure("config_invalid", `${file} is ${text === undefined ? "missing" : "empty"}. ${next}`, 2);
}

const lastGoodFile = (home: Home): string => home.state("last-good-config.json");

/** The text of the last valid config that the service ran on. */
export const lastGoodConfig = (home: Home): string | undefined =>
  attempt(() => readStored(lastGoodFile(home), z.object({ text: z.string() })))?.text;

/** The last valid version of the config file. */
export class ConfigFile {
  readonly file: string;
  current: Config;
  /** Why the file as it is now was rejected. */
  fault: string | undefined;
  /** The file has not been valid since the start. `current` is then an earlier one, which no caller may be served by. */
  suspended = false;
  /** Called after each change to the file, good or broken. */
  onChange: () => void = () => {};
  #stamp: string;
  /** The text of `current`. */
  #text: string;

  /** Throws if the file is missing or broken, unless it is opened `forRepair` and an earlier config was kept. */
  constructor(
    private readonly home: Home,
    { forRepair = false } = {},
  ) {
    this.file = home.config("postern.jsonc");
    this.#stamp = stampOf(this.file);
    try {
      this.#text = configText(this.file);
      this.current = this.parse(this.#text);
    } catch (error) {
      this.#text = (forRepair && lastGoodConfig(home)) || "";
      const earlier = this.#text && attempt(() => this.parse(this.#text));
      if (!earlier) throw error;
      [this.current, this.fault, this.suspended] = [earlier, messageOf(error), true];
    }
  }

  /** `source` is the file that an error names. */
  parse(text: string, source = this.file): Config {
    return parseJsonc(source, text, configSchema);
  }

  /** Reloads the file if it changed. One `stat` before each call is cheap, and unlike a watcher it is never late. */
  refresh(): void {
    const stamp = stampOf(this.file);
    if (stamp === this.#stamp) return;
    this.#stamp = stamp;
    try {
      const text = configText(this.file);
      [this.current, this.#text, this.fault, this.suspended] = [this.parse(text), text, undefined, false];
    } catch (error) {
      this.fault = messageOf(error);
    }
    this.onChange();
  }

  /** Changes values, keeps the comments, and reloads. A file that is or would be invalid is left alone. */
  edit(...edits: ConfigEdit[]): void {
    this.save(this.edited(...edits));
  }

  /** The file's text with these values changed. */
  edited(...edits: ConfigEdit[]): string {
    let text = configText(this.file);
    this.parse(text);
    for (const [path, value] of edits) {
      // Insert a new section first. Appended, it would separate the last one from the comment on its line.
      const getInsertionIndex = Object.hasOwn(parse(text) ?? {}, path[0] ?? "") ? undefined : () => 0;
      const formattingOptions = { insertSpaces: true, tabSize: 2 };
      text = applyEdits(text, modify(text, path, value, { formattingOptions, getInsertionIndex }));
    }
    return text;
  }

  /** Writes a valid config, and reloads. */
  save(text: string): void {
    this.parse(text);
    // The file may be a link into the operator's own repository.
    rewriteFile(this.file, text);
    this.refresh();
  }

  /** Stores the config in force, for a later start that finds the file broken. A full disk only leaves an older copy. */
  keepGood(): void {
    if (lastGoodConfig(this.home) !== this.#text)
      attempt(() => writeStored(lastGoodFile(this.home), { text: this.#text }));
  }

  /** Copies the file aside before it is replaced. Returns the copy's path, if there was anything to keep. */
  keepBroken(): string | undefined {
    const text = readText(this.file);
    if (!text?.trim()) return undefined;
    writeAtomic(`${this.file}.broken`, text);
    return `${this.file}.broken`;
  }
}

function stampOf(file: string): string {
  const stat = fs.statSync(file, { throwIfNoEntry: false });
  return `${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`;
}

/** The keys that lead to a value, and the new value. Undefined removes it. */
export type ConfigEdit = [path: (string | number)[], value: unknown];
