import type { Command } from "commander";
import * as z from "zod";
import { parseJsonc } from "../home/config/jsonc.ts";
import { attempt, usage } from "../lib/errors.ts";
import { readInput } from "./arguments.ts";
import { command, JSON_FLAG, operate, print, printContent, show, warn } from "./common.ts";

/** `policy.deny`, or `labels.0.level` for an item of a list. */
const pathOf = (key: string): (string | number)[] =>
  key.split(".").map((step) => (/^\d+$/.test(step) ? Number(step) : step));

/** A list or an object is read as it would be in the config file, so a slip in one is not taken for text. */
function parseValue(typed: string): unknown {
  if (/^\s*[[{]/.test(typed)) return parseJsonc("The value", typed, z.unknown());
  return (attempt(() => [JSON.parse(typed)]) ?? [typed])[0];
}

export function configCommands(program: Command): void {
  const config = command(program, "config", "Read, change and repair the config, also with --on.", "show");

  command(config, "show", "Print the config file as it is.", "> postern.jsonc")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const shown = await operate("configShow", {});
      if (options.json) return show(options, shown, () => []);
      printContent(shown.text);
      if (shown.fault) warn(`Warning: ${shown.fault}`);
    });

  command(config, "set <key> <value>", "Set one value, given as JSON or as plain text.", "policy.approveAt R2").action(
    async (key: string, typed: string) => {
      await operate("configSet", { path: pathOf(key), value: parseValue(typed) });
      print(`Set ${key}.`);
    },
  );

  command(config, "unset <key>", "Remove one value, so that its default applies.", "policy.quorum").action(
    async (key: string) => {
      await operate("configSet", { path: pathOf(key) });
      print(`Removed ${key}.`);
    },
  );

  command(config, "replace <file>", "Check a file, and make it the config. - is stdin.", "postern.jsonc").action(
    async (file: string) => {
      const text = await readInput(file);
      if (!text?.trim()) throw usage(`${file} is missing or empty. For the defaults, give a file that holds {}.`);
      await operate("configReplace", { text, source: file === "-" ? "stdin" : file });
      print("Replaced the config.");
    },
  );

  command(config, "restore", "Put the last good config in place of a missing or broken one.").action(async () => {
    const kept = await operate("configRestore", {});
    print(`Restored the last good config.${kept ? ` The broken one is now ${kept}.` : ""}`);
  });
}
