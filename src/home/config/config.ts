import fs from "node:fs";
import { Failure, messageOf } from "../../lib/errors.ts";
import { readText } from "../../lib/fs/files.ts";
import type { Home } from "../home.ts";
import { parseJsonc } from "./jsonc.ts";
import { type Config, configSchema } from "./schema.ts";

const lost = (file: string, how: string): Failure =>
  new Failure(
    "config_invalid",
    `${file} is ${how}. Restore it, or write {} for the defaults, which have no labels.`,
    2,
  );

/** A save that meets a full disk or a power cut leaves an empty file, or none. The defaults would drop the labels. */
export function configText(file: string): string {
  const text = readText(file);
  if (!text?.trim()) throw lost(file, text === undefined ? "missing" : "empty");
  return text;
}

/** The config as last saved without a fault. */
export class ConfigFile {
  readonly file: string;
  current: Config;
  /** Why the file as it is now was not taken up. */
  fault: string | undefined;
  /** Called after each change to the file, good or broken. */
  onChange: () => void = () => {};
  #stamp: string;

  constructor(home: Home) {
    this.file = home.config("postern.jsonc");
    this.#stamp = stampOf(this.file);
    this.current = parseJsonc(this.file, configText(this.file), configSchema);
  }

  /** Takes up a change to the file. One `stat` before each call is cheap, and unlike a watcher it is never late. */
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
}

function stampOf(file: string): string {
  const stat = fs.statSync(file, { throwIfNoEntry: false });
  return `${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`;
}
