import type { Command } from "commander";
import { MIN_REDACTED_LENGTH } from "../lib/redactor.ts";
import { readStdin } from "./arguments.ts";
import { command, operate, print, removeCommand, shows, warn } from "./common.ts";
import { onceForAll } from "./context.ts";
import { promptHidden } from "./prompt.ts";

export function secretCommands(program: Command): void {
  const secret = command(program, "secret", "Store keys that callers use and never see.", "set cloud-key < key.txt");

  command(
    secret,
    "set <name>",
    "Store a secret read from stdin, less one final line break.",
    "cloud-key < key.txt",
  ).action(async (name: string) => {
    const typed = await (process.stdin.isTTY
      ? onceForAll("secret", () => promptHidden(`Value of ${name}: `))
      : readStdin());
    const value = typed.replace(/(\r\n|\n|\r)$/, "");
    await operate("secretSet", { name, value });
    print(`Stored ${name}.`);
    if (value !== value.trim()) warn("Warning: it starts or ends with white space, which was kept.");
    if (value.length < MIN_REDACTED_LENGTH)
      warn(`Warning: it is under ${MIN_REDACTED_LENGTH} characters, too short to redact.`);
  });

  shows(command(secret, "list", "List the secrets' names."), "secretList", (names) => names);

  removeCommand(secret, "secretRemove", "Delete a secret.", "cloud-key");
}
