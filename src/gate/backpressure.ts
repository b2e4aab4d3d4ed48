// Delays or denies calls while the journal is short of space: the caller's quota is used up, or the disk is full.
import type { Journal } from "../journal/journal.ts";
import type { Objection } from "../trust/effects.ts";
import { OPERATOR } from "../trust/scope.ts";
import type { Decision } from "./decide/decide.ts";
import { deny } from "./decide/input.ts";
import type { PreparedCall } from "./prepare.ts";

const DELETING_PROGRAMS = ["rm", "rmdir", "unlink", "truncate"];
/** Allowed on a full disk: they stop what fills it, or approve a deletion. */
const DELETING_TOOLS = ["job_cancel", "approval_answer"];

function deletes({ name, facts }: PreparedCall): boolean {
  const onlyRemoves = (programs: string[] = []): boolean =>
    programs.length > 0 && programs.every((program) => DELETING_PROGRAMS.includes(program));
  return DELETING_TOOLS.includes(name) || facts.some((fact) => fact.kind === "run" && onlyRemoves(fact.programs));
}

/**
 * How long the call must wait because its caller is over its journal quota. A call that stops the caller's work never
 * waits. That is no way round the quota, since the work had to be started by a call that did wait.
 */
export function delayMs(journal: Journal, { caller, tool, args, invalid }: PreparedCall): number {
  return !invalid && tool?.stopsWork?.(args, caller) ? 0 : journal.quota.waitMs(caller.name);
}

export function backpressureDenial(
  journal: Journal,
  prepared: PreparedCall,
  { risk }: Decision,
): Objection | undefined {
  const { room } = journal.reserve;
  if (room !== "anything" && !deletes(prepared) && (room === "deleting" || risk !== "R0")) {
    const reason = `the device's disk is full, and what is left is kept for ${room === "looking" ? "looking and " : ""}deleting.`;
    return { layer: "policy", ...deny("disk_full", reason, "Remove files, with a command that runs only rm.") };
  }
  const waitMs = prepared.caller.root === OPERATOR.root ? 0 : delayMs(journal, prepared);
  if (waitMs === 0) return undefined;
  const reason = "you have used your share of the journal for one day, so your calls are slowed down.";
  const next = `Try again in ${Math.ceil(waitMs / 1000)} s. The operator can raise journal.maxMiB.`;
  return { layer: "policy", ...deny("rate_limited", reason, next) };
}
