// Handles a call that needs approval: builds its preview, and finds or creates its approval.

import { messageOf } from "../../lib/errors.ts";
import { Denied, MAX_PREVIEW_BYTES, type Objection } from "../../trust/effects.ts";
import { sha256 } from "../../trust/keys.ts";
import { join, type Label } from "../../trust/labels/labels.ts";
import { canonical } from "../../trust/signed.ts";
import type { Decision } from "../decide/decide.ts";
import { type GateDeps, subjectOf } from "../decide/facts.ts";
import { deny, type Fact } from "../decide/input.ts";
import { badArguments, type PreparedCall } from "../prepare.ts";
import { type GateApi, RunningCall } from "../running-call.ts";
import type { Tool } from "../tool.ts";
import { type Approval, approversNeeded, idOf } from "./approval.ts";
import { type Approvals, MAX_WAITING_PER_KEY } from "./approvals.ts";
import type { Rules } from "./rules.ts";

export interface Preview {
  text: string;
  state?: string;
  label: Label;
}

/** At most one is set: the approval or rule that lets the call run, its denial, or the approval that it waits for. */
export type ApprovalResult = { approval?: string; denial?: Objection; waiting?: Approval };

/** For a tool with no preview of its own: the command line and where it sends to, or else the arguments. */
function plainPreview({ facts, args }: PreparedCall): string {
  const commands = facts.flatMap((fact) => (fact.kind === "run" ? [`$ ${fact.command}`] : []));
  const sends = facts.flatMap((fact) =>
    fact.kind === "connect" && fact.method
      ? [`It may send: ${subjectOf(fact)}${fact.secret ? `, with the stored secret ${fact.secret}` : ""}`]
      : [],
  );
  const lines = [...commands, ...sends];
  return commands.length > 0 && facts.length === lines.length ? lines.join("\n") : JSON.stringify(args, null, 2);
}

/**
 * If the preview shows that the call would fail, this sets `prepared.invalid`, so that nobody is asked to approve it.
 */
export async function buildPreview(
  gate: GateApi,
  id: string,
  prepared: PreparedCall,
  { risk }: Decision,
): Promise<Preview> {
  const { caller, tool, facts, args, name } = prepared;
  const call = new RunningCall(gate, { id, decision: "ask", risk }, caller, tool as Tool, facts, {});
  let made: Omit<Preview, "label">;
  try {
    made = (await tool?.preview?.(args, call)) ?? { text: plainPreview(prepared) };
  } catch (error) {
    // The error reveals something about the file, so the caller is told only if that cannot taint it.
    if (!call.peek({ kind: "see", what: name, label: call.label }).taints) {
      prepared.invalid = error instanceof Denied ? error.denial : badArguments(name, messageOf(error));
    }
    made = { text: `This call would fail: ${messageOf(error)}`, state: sha256(messageOf(error)) };
  }
  // The arguments may hold anything that the caller has read.
  const labels = [gate.deps.postures.of(caller.root).label, ...facts.flatMap(({ label }) => label ?? [])];
  return { ...made, label: labels.reduce(join, call.label) };
}

/**
 * What an "always" rule would allow. A protected file, such as a git hook, is approved by content and never by path.
 */
function alwaysCovers(facts: readonly Fact[]): Approval["covers"] {
  const all = (...kinds: string[]): boolean => facts.length > 0 && facts.every(({ kind }) => kinds.includes(kind));
  if (all("run")) return "command";
  if (all("read")) return "reads";
  if (!all("read", "write")) return "arguments";
  return facts.some((fact) => fact.kind === "write" && fact.risk === "R3") ? "content" : "changes";
}

function draftOf(
  id: string,
  prepared: PreparedCall,
  { risk, objections }: Decision,
  preview: Preview,
  deps: GateDeps,
): Approval {
  const { caller, name, args, facts, start } = prepared;
  // The objections are part of the key, so a new one, such as untrusted content read since, needs a new approval.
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
  const demands = facts.find((fact) => fact.demands)?.demands;
  // A sub-grant chooses its own working folder, so the approver must be shown it.
  const subjects = [...facts.map(subjectOf), ...(start && caller.narrowed.length > 0 ? [start] : [])];
  return {
    ids: [id],
    caller: { name: caller.name, root: caller.root, id: caller.id },
    tool: name,
    risk,
    reasons: objections.map(({ reason }) => reason),
    subjects: [...new Set(subjects.map(deps.redact))],
    preview: deps.redact(deps.redactorOf?.(caller.root)?.redact(preview.text) ?? preview.text),
    label: preview.label,
    key,
    state: preview.state,
    ruleKey: covers === "content" || covers === "arguments" ? key : sha256(canonical(what)),
    covers,
    demands,
    request:
      name === "grant_request" && demands === "operator" ? { ...(args as object), reason: "approved" } : undefined,
    approvers: [],
    created: deps.now(),
    expires: 0,
  };
}

/**
 * Uses up the call's approval, or creates one. It is synchronous, so only one of two equal calls can use an approval.
 */
export function resolveApproval(
  { deps, approvals, rules }: { deps: GateDeps; approvals: Approvals; rules: Rules },
  id: string,
  prepared: PreparedCall,
  decision: Decision,
  preview: Preview,
): ApprovalResult {
  const draft = draftOf(id, prepared, decision, preview, deps);
  const rule = rules.all.find(({ key }) => key === draft.ruleKey);
  const known = approvals.all().find(({ key }) => key === draft.key);
  const refuse = (code: string, reason: string, next: string): ApprovalResult => ({
    denial: { layer: "policy", ...deny(code, reason, next) },
  });

  const current = known && known.state === draft.state;
  if (known && (rule || !current || approvals.isAnswered(known))) approvals.remove(known);
  if (known?.deniedBy !== undefined) {
    return refuse("approval_denied", `${known.deniedBy} denied this call.`, "Do it another way, or ask them why.");
  }
  if (rule && approversNeeded(deps.config.current.policy, draft) === 1) return { approval: rule.id };
  if (current && approvals.isApproved(known)) return { approval: idOf(known) };
  if (current) return { waiting: approvals.save({ ...known, ids: [...known.ids, id] }) };
  if (approvals.waiting().filter(({ caller }) => caller.root === draft.caller.root).length >= MAX_WAITING_PER_KEY) {
    const reason = `${MAX_WAITING_PER_KEY} of your calls are already waiting for approval.`;
    return refuse("too_many_waiting", reason, "Wait until they are answered or expire.");
  }
  if (Buffer.byteLength(preview.text) > MAX_PREVIEW_BYTES) {
    const reason = `this call needs approval, and its preview is over ${MAX_PREVIEW_BYTES / 2 ** 20} MiB, more than can be shown.`;
    return refuse("preview_too_long", reason, "Make the change in smaller steps, or copy the file with postern cp.");
  }
  const changed = prepared.facts.some(({ kind }) => kind === "run") ? "job" : "file";
  if (known) draft.reasons.push(`the ${changed} has changed since ${idOf(known)} was previewed.`);
  return { waiting: approvals.save(draft) };
}

export function howToApprove(deps: GateDeps, approval: Approval): string {
  const needs = approversNeeded(deps.config.current.policy, approval);
  const who = needs > 1 ? `It needs ${needs} approvers. Each can answer` : "The operator can let it run";
  const next = approval.request ? "That grants it at once. To check, make" : "Then make";
  return `Nothing was run. ${who} with: postern approve ${idOf(approval)}\n${next} the same call again.`;
}
