import fs from "node:fs";
import { Failure, messageOf } from "../trust/errors.ts";
import { compileLabels, type Labels } from "../trust/labels.ts";
import { type Config, configSchema } from "./config-schema.ts";
import { readText, realPath } from "./files.ts";
import { expandTilde, type Home } from "./home.ts";
import { parseJsonc } from "./jsonc.ts";

const lost = (file: string, how: string): Failure =>
  new Failure(
    "config_invalid",
    `${file} is ${how}. Restore it, or write {} for the defaults, which have no labels.`,
    2,
  );

/** A save that meets a full disk or a power cut leaves an empty file. Read as the defaults, it would drop the labels. */
export function configText(file: string): string | undefined {
  const text = readText(file);
  if (text?.trim() === "") throw lost(file, "empty");
  return text;
}

/** The config as last saved without a fault. */
export class ConfigFile {
  readonly file: string;
  current: Config;
  labels: Labels;
  /** Why the file as it is now was not taken up. */
  fault: string | undefined;
  /** Called after each change to the file, good or broken. */
  onChange: () => void = () => {};
  #stamp: string;

  constructor(home: Home) {
    this.file = home.config("postern.jsonc");
    this.#stamp = stampOf(this.file);
    this.current = parseJsonc(this.file, configText(this.file) ?? "", configSchema);
    this.labels = labelsOf(this.current);
  }

  /** Takes up a change to the file. One `stat` before each call is cheap, and unlike a watcher it is never late. */
  refresh(): void {
    const stamp = stampOf(this.file);
    if (stamp === this.#stamp) return;
    this.#stamp = stamp;
    try {
      const text = configText(this.file);
      // An editor removes the file for a moment as it saves. That must not drop the labels.
      if (text === undefined) throw lost(this.file, "missing");
      const config = parseJsonc(this.file, text, configSchema);
      [this.current, this.labels, this.fault] = [config, labelsOf(config), undefined];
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

const labelsOf = ({ labels }: Config): Labels =>
  compileLabels(
    labels.flatMap(({ path, ...rule }) => (path === undefined ? [] : { ...rule, path: expandTilde(path) })),
    realPath,
  );
