// Asks a person for the approver key's passphrase. No flag, variable or pipe stands in for that.
import { approverFile, lockedApproverKey, makeApproverKey, unlock } from "../../home/approver.ts";
import { Failure, messageOf, usage } from "../../lib/errors.ts";
import type { Identity } from "../../trust/keys.ts";
import { home, warn } from "../common.ts";
import { promptHidden } from "../prompt.ts";

const TRIES = 3;
const MIN_CHARACTERS = 8;
const PAIR_AGAIN = "on each device, run `postern invite NAME --approver`, and join here";

function needTerminal(): void {
  if (!process.stdin.isTTY) throw usage("The approver key needs its passphrase. Run this command at a terminal.");
}

export async function openApproverKey(): Promise<Identity> {
  const locked = lockedApproverKey(home());
  if (!locked) throw usage(`The approver key, ${approverFile(home())}, is gone. To make another: ${PAIR_AGAIN}.`);
  needTerminal();
  for (let left = TRIES; left > 0; left--) {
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
  for (let left = TRIES; left > 0; left--) {
    const passphrase = await promptHidden("Choose a passphrase: ");
    if (passphrase.length < MIN_CHARACTERS) warn(`Use at least ${MIN_CHARACTERS} characters.`);
    else if (passphrase !== (await promptHidden("Type it again: "))) warn("The two differ.");
    else return makeApproverKey(home(), passphrase);
  }
  throw usage("No passphrase was set, so nothing was paired. The invitation is still good.");
}
