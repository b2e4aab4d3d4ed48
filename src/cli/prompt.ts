// Prompts at the terminal. The approver key's passphrase is read only here: no flag, variable or pipe supplies it.
import { createInterface, type Interface } from "node:readline/promises";
import { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { approverFile, lockedApproverKey, makeApproverKey, unlock } from "../home/approver.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import type { Identity } from "../trust/keys.ts";
import { home, warn } from "./common.ts";

const MAX_TRIES = 3;
const MIN_PASSPHRASE_LENGTH = 8;
const PAIR_AGAIN = "on each device, run `postern invite NAME --approver`, and join here";

const readerTo = (output: Writable, terminal?: boolean): Interface =>
  createInterface({ input: process.stdin, output, terminal }).on("SIGINT", () => process.exit(130));

/** Reads a line at the terminal without showing it. */
export async function promptHidden(question: string): Promise<string> {
  const reader = readerTo(new Writable({ write: (_chunk, _encoding, done) => done() }), true);
  // Only now is the echo off.
  process.stderr.write(question);
  const ended = (): never => process.exit(1);
  try {
    return await reader.once("close", ended).question("");
  } finally {
    reader.off("close", ended).close();
    process.stderr.write("\n");
  }
}

/** Reads a line at the terminal. What was typed before the question appeared does not answer it. */
export async function promptLine(question: string): Promise<string> {
  const reader = readerTo(process.stderr);
  try {
    await sleep(100);
    reader.write(null, { ctrl: true, name: "u" });
    return await reader.question(question);
  } finally {
    reader.close();
  }
}

function needTerminal(): void {
  if (!process.stdin.isTTY) throw usage("The approver key needs its passphrase. Run this command at a terminal.");
}

export async function openApproverKey(): Promise<Identity> {
  const locked = lockedApproverKey(home());
  if (!locked) throw usage(`The approver key, ${approverFile(home())}, is gone. To make another: ${PAIR_AGAIN}.`);
  needTerminal();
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
  needTerminal();
  warn("This invitation also enrols a key that approves calls. Its passphrase keeps your editors and agents from it.");
  for (let left = MAX_TRIES; left > 0; left--) {
    const passphrase = await promptHidden("Choose a passphrase: ");
    if (passphrase.length < MIN_PASSPHRASE_LENGTH) warn(`Use at least ${MIN_PASSPHRASE_LENGTH} characters.`);
    else if (passphrase !== (await promptHidden("Type it again: "))) warn("The two differ.");
    else return makeApproverKey(home(), passphrase);
  }
  throw usage("No passphrase was set, so nothing was paired. The invitation is still good.");
}
