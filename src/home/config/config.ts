import fs from "node:fs";
import { applyEdits, modify, parse } from "jsonc-parser";
import { Failure, messageOf } from "../../lib/errors.ts";
import { readText } from "../../lib/fs/files.ts";
import { rewriteFile } from "../../lib/fs/rewrite.ts";
import type { Home } from "../home.ts";
import { parseJsonc } from "./jsonc.ts";
import { type Config, configSchema } from "./schema.ts";

/** A full disk or a power cut can leave the file empty or missing. Falling back to defaults would drop the labels. */
function configText(file: string): string {
  const text = readText(file);
  if (text?.trim()) return text;
  const next = "Restore it, or write {} for the defaults, which have no labels.";
  throw new Failure("config_invalid", `${file} is ${text === undefined ? "missing" : "empty"}. ${next}`, 2);
}

/** The last valid version of the config file. */
export class ConfigFile {
  readonly file: string;
  current: Config;
  /** Why the file as it is now was rejected. */
  fault: string | undefined;
  /** Called after each change to the file, good or broken. */
  onChange: () => void = () => {};
  #stamp: string;

  constructor(home: Home) {
    this.file = home.config("postern.jsonc");
    this.#stamp = stampOf(this.file);
    this.current = parseJsonc(this.file, configText(this.file), configSchema);
  }

  /** Reloads the file if it changed. One `stat` before each call is cheap, and unlike a watcher it is never late. */
  refresh(): void {
    const stamp = stampOf(this.file);
    if (stamp === this.#stamp) return;
    this.#stamp = stamp;
    try {
      [this.current, this.fault] = [parseJsonc(this.file, configText(this.file), configSchema), undefined];
    } catch (error) {
      this.fault = messageOf(error);
    }
    this.onChange();
  }

  /** Changes values, keeps the comments, and reloads. A file that is or would be invalid is left alone. */
  edit(...edits: ConfigEdit[]): void {
    const { file } = this;
    let text = configText(file);
    parseJsonc(file, text, configSchema);
    for (const [path, value] of edits) {
      // Insert a new section first. Appended, it would separate the last one from the comment on its line.
      const getInsertionIndex = Object.hasOwn(parse(text) ?? {}, path[0] ?? "") ? undefined : () => 0;
      const formattingOptions = { insertSpaces: true, tabSize: 2 };
      text = applyEdits(text, modify(text, path, value, { formattingOptions, getInsertionIndex }));
    }
    parseJsonc(file, text, configSchema);
    // The file may be a link into the operator's own repository.
    rewriteFile(file, text);
    this.refresh();
  }
}

function stampOf(file: string): string {
  const stat = fs.statSync(file, { throwIfNoEntry: false });
  return `${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`;
}

/** The keys that lead to a value, and the new value. Undefined removes it. */
export type ConfigEdit = [path: (string | number)[], value: unknown];
