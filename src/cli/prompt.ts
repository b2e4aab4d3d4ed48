// Prompts at the terminal. The approver key's passphrase is read only here: no flag, variable or pipe supplies it.
import fs from "node:fs";
import { createInterface, type Interface } from "node:readline/promises";
import { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import tty from "node:tty";
import { approverFile, lockedApproverKey, makeApproverKey, unlock } from "../home/approver.ts";
import { attempt, Failure, messageOf, usage } from "../lib/errors.ts";
import type { Identity } from "../trust/keys.ts";
import { warn } from "./common.ts";
import { ownHome as home, onceForAll } from "./context.ts";

const MAX_TRIES = 3;
const MIN_PASSPHRASE_LENGTH = 8;
const PAIR_AGAIN = "on each device, run `postern invite NAME --approver` (or --operator), and join here";

const readerTo = (output: Writable, terminal?: boolean, input: tty.ReadStream = process.stdin): Interface =>
  createInterface({ input, output, terminal }).on("SIGINT", () => process.exit(130));

/** The keyboard. If stdin carries data, as for `secret set NAME < FILE`, it is the terminal that shows the prompt. */
function keyboard(): tty.ReadStream {
  if (process.stdin.isTTY) return process.stdin;
  const device = process.platform === "win32" ? "\\\\.\\CONIN$" : "/dev/tty";
  const fd = process.stderr.isTTY ? attempt(() => fs.openSync(device, "r+")) : undefined;
  if (fd === undefined) throw usage("The approver key needs its passphrase. Run this command at a terminal.");
  return new tty.ReadStream(fd);
}

/** Reads a line at the terminal without showing it. */
export async function promptHidden(question: string): Promise<string> {
  const input = keyboard();
  const reader = readerTo(new Writable({ write: (_chunk, _encoding, done) => done() }), true, input);
  // Only now is the echo off.
  process.stderr.write(question);
  const ended = (): never => process.exit(1);
  try {
    return await reader.once("close", ended).question("");
  } finally {
    reader.off("close", ended).close();
    if (input !== process.stdin) input.destroy();
    process.stderr.write("\n");
  }
}

/** Reads a line at the terminal. What was typed before the question appeared does not answer it. */
export async function promptLine(
  question: string,
  { signal, settleMs = 100 }: { signal?: AbortSignal; settleMs?: number } = {},
): Promise<string> {
  const reader = readerTo(process.stderr);
  try {
    await sleep(settleMs, 0, { signal });
    if (reader.terminal) reader.write(null, { ctrl: true, name: "u" });
    return await reader.question(question, { signal });
  } finally {
    reader.close();
  }
}

/** Asks for the passphrase once in a command, however many devices it goes to. */
export const openApproverKey = (): Promise<Identity> => onceForAll("approver key", askForKey);

async function askForKey(): Promise<Identity> {
  const locked = lockedApproverKey(home());
  if (!locked) throw usage(`The approver key, ${approverFile(home())}, does not exist. To make one: ${PAIR_AGAIN}.`);
  for (let left = MAX_TRIES; left > 0; left--) {
    const passphrase = await promptHidden("Passphrase of the approver key: ");
    try {
      return unlock(locked, passphrase);
    } catch (error) {
      warn(messageOf(error));
    }
  }
  throw new Failure("passphrase_wrong", `If it is lost, remove ${approverFile(home())}; then, ${PAIR_AGAIN}.`);
}

/** One key answers for every device, so only the first pairing makes it. */
export async function approverKeyToEnrol(): Promise<Identity> {
  if (lockedApproverKey(home())) return openApproverKey();
  warn(
    "This invitation also enrols a second key, to approve or operate with. Its passphrase keeps your editors and agents from it.",
  );
  for (let left = MAX_TRIES; left > 0; left--) {
    const passphrase = await promptHidden("Choose a passphrase: ");
    if (passphrase.length < MIN_PASSPHRASE_LENGTH) warn(`Use at least ${MIN_PASSPHRASE_LENGTH} characters.`);
    else if (passphrase !== (await promptHidden("Type it again: "))) warn("The two differ.");
    else return makeApproverKey(home(), passphrase);
  }
  throw usage("No passphrase was set, so nothing was paired. The invitation is still good.");
}
