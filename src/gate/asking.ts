// What becomes of a call whose verdict is "ask".
import { Denied, MAX_PREVIEW_BYTES, type Objection } from "../trust/effects.ts";
import { messageOf } from "../trust/errors.ts";
import { sha256 } from "../trust/keys.ts";
import { join, type Label } from "../trust/labels.ts";
import { isProtected } from "../trust/protected.ts";
import { canonical } from "../trust/signed.ts";
import { type Approval, approversNeeded, idOf } from "./approval.ts";
import { type Approvals, MOST_WAITING_FOR_A_KEY } from "./approvals.ts";
import { deny, type Fact } from "./case.ts";
import type { Decision } from "./decide.ts";
import { subjectOf, type World } from "./facts.ts";
import { badArguments, type Hearing } from "./hearing.ts";
import type { Rules } from "./rules.ts";
import { type Gatehouse, RunningCall } from "./running.ts";
import type { Tool } from "./tool.ts";

interface Preview {
  text: string;
  state?: string;
  label: Label;
}

/** The call may run because of this approval or rule, or it is denied, or it waits under this approval. */
export type Answer = { approval?: string; denial?: Objection; waiting?: Approval };

/** For a tool with no preview of its own: the command line, or else the arguments. */
function plainPreview({ facts, args }: Hearing): string {
  const commands = facts.flatMap((fact) => (fact.kind === "run" ? [`$ ${fact.command}`] : []));
  return commands.length > 0 && facts.length === commands.length ? commands.join("\n") : JSON.stringify(args, null, 2);
}

/** If the preview shows that the call would fail, the hearing becomes invalid, and nobody need be asked. */
export async function previewOf(gate: Gatehouse, id: string, hearing: Hearing, { risk }: Decision): Promise<Preview> {
  const { caller, tool, facts, args, name } = hearing;
  const call = new RunningCall(gate, { id, decision: "ask", risk }, caller, tool as Tool, facts, {});
  let made: Omit<Preview, "label">;
  try {
    made = (await tool?.preview?.(args, call)) ?? { text: plainPreview(hearing) };
  } catch (error) {
    // Why it would fail says something of the file, so the caller is told only if that cannot taint it.
    if (!call.peek({ kind: "see", what: name, label: call.label }).taints) {
      hearing.invalid = error instanceof Denied ? error.denial : badArguments(name, messageOf(error));
    }
    made = { text: `This call would fail: ${messageOf(error)}`, state: sha256(messageOf(error)) };
  }
  // The arguments may hold anything that the caller has read.
  const labels = [gate.world.postures.of(caller.root).label, ...facts.flatMap(({ label }) => label ?? [])];
  return { ...made, label: labels.reduce(join, call.label) };
}

/** What "always" would allow. A file that decides what is run is approved by its content, never by its path. */
function alwaysCovers(facts: readonly Fact[]): Approval["covers"] {
  const all = (...kinds: string[]): boolean => facts.length > 0 && facts.every(({ kind }) => kinds.includes(kind));
  if (all("run")) return "command";
  if (all("read")) return "reads";
  if (!all("read", "write")) return "arguments";
  return facts.some((fact) => fact.kind === "write" && isProtected(fact.path)) ? "content" : "changes";
}

function draftOf(
  id: string,
  hearing: Hearing,
  { risk, objections }: Decision,
  preview: Preview,
  world: World,
): Approval {
  const { caller, name, args, facts, start } = hearing;
  // A new reason to ask, such as untrusted content read since, is a new question.
  const what = [
    caller.id,
    name,
    start ?? null,
    facts.map((fact) => [fact.kind, subjectOf(fact)]),
    risk,
    objections.map(({ layer, code }) => layer + code),
  ];
  const key = sha256(canonical([what, args]));
  const covers = alwaysCovers(facts);
  // A sub-grant chooses its own first folder, which an approver cannot know.
  const subjects = [...facts.map(subjectOf), ...(start && caller.narrowed.length > 0 ? [start] : [])];
  return {
    ids: [id],
    caller: { name: caller.name, root: caller.root, id: caller.id },
    tool: name,
    risk,
    reasons: objections.map(({ reason }) => reason),
    subjects: [...new Set(subjects.map(world.redact))],
    preview: world.redact(preview.text),
    label: preview.label,
    key,
    state: preview.state,
    ruleKey: covers === "content" || covers === "arguments" ? key : sha256(canonical(what)),
    covers,
    demands: facts.find(({ demands }) => demands)?.demands,
    approvers: [],
    created: world.now(),
    expires: 0,
  };
}

/** It does not await, so that of two equal calls only one can use an approval. */
export function consult(
  { world, approvals, rules }: { world: World; approvals: Approvals; rules: Rules },
  id: string,
  hearing: Hearing,
  decision: Decision,
  preview: Preview,
): Answer {
  const draft = draftOf(id, hearing, decision, preview, world);
  const rule = rules.all.find(({ key }) => key === draft.ruleKey);
  const known = approvals.all().find(({ key }) => key === draft.key);
  const refuse = (code: string, reason: string, next: string): Answer => ({
    denial: { layer: "policy", ...deny(code, reason, next) },
  });

  const current = known && known.state === draft.state;
  if (known && (rule || !current || approvals.isAnswered(known))) approvals.drop(known);
  if (known?.deniedBy !== undefined) {
    return refuse("approval_denied", `${known.deniedBy} denied this call.`, "Do it another way, or ask them why.");
  }
  if (rule && approversNeeded(world.config.current.policy, draft) === 1) return { approval: rule.id };
  if (current && approvals.isApproved(known)) return { approval: idOf(known) };
  if (current) return { waiting: approvals.keep({ ...known, ids: [...known.ids, id] }) };
  if (approvals.waiting().filter(({ caller }) => caller.root === draft.caller.root).length >= MOST_WAITING_FOR_A_KEY) {
    const reason = `${MOST_WAITING_FOR_A_KEY} of your calls are already waiting for approval.`;
    return refuse("too_many_waiting", reason, "Wait until they are answered or expire.");
  }
  if (Buffer.byteLength(preview.text) > MAX_PREVIEW_BYTES) {
    const reason = `this call needs approval, and its preview is over ${MAX_PREVIEW_BYTES / 2 ** 20} MiB, more than can be shown.`;
    return refuse("preview_too_long", reason, "Make the change in smaller steps, or copy the file with postern cp.");
  }
  if (known) draft.reasons.push(`the file has changed since ${idOf(known)} was previewed.`);
  return { waiting: approvals.keep(draft) };
}

export function howToApprove(world: World, approval: Approval): string {
  const needs = approversNeeded(world.config.current.policy, approval);
  const who = needs > 1 ? `It needs ${needs} approvers. Each can answer` : "The operator can let it run";
  return `Nothing was run. ${who} with: postern approve ${idOf(approval)}\nThen make the same call again.`;
}
