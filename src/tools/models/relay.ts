// What model_query and model_chat share: the label of a query, and the model that it goes to.
import { outOfScope } from "../../gate/outcome.ts";
import type { Call, EffectsContext } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Api } from "../../models/apis.ts";
import type { Json } from "../../models/chunks.ts";
import type { Models } from "../../models/models.ts";
import type { CallerState, Effect } from "../../trust/effects.ts";
import { listed } from "../../trust/grant.ts";
import { covers, join, type Label, PUBLIC } from "../../trust/labels/labels.ts";
import { type Caller, clearanceOf } from "../../trust/scope.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { type Attachment, Attachments } from "./attachments.ts";

export interface RelayDeps {
  config: ConfigFile;
  models: Models;
  workspace: Workspace;
}

/** A tainted caller's prompt may hold anything that it has read. A relaying device sends its query's label along. */
const promptLabel = (caller: Caller, { tainted, seen }: CallerState): Label =>
  join(caller.label ?? PUBLIC, tainted ? seen : PUBLIC);

/** The first granted model that is cleared for the prompt and for the most attachments. */
function chooseModel({ config }: RelayDeps, context: EffectsContext, attached: Attachment[]): string {
  const fit = (clearance: Label): number =>
    covers(clearance, promptLabel(context.caller, context))
      ? attached.filter(({ label }) => covers(clearance, label)).length
      : -1;
  const granted = Object.entries(config.current.models).filter(([name]) => listed(context.scope.models, name));
  const chosen = granted.sort(([, a], [, b]) => fit(clearanceOf(b)) - fit(clearanceOf(a)))[0]?.[0];
  if (chosen !== undefined) return chosen;
  const next = 'The operator can add one under "models" in the config, and grant it with --models.';
  throw outOfScope("model_not_granted", "you hold no model.", next);
}

export function queryEffects(
  relay: RelayDeps,
  named: string | undefined,
  context: EffectsContext,
  attached: Attachment[] = [],
): Effect[] {
  const { caller, scope } = context;
  const { budget } = relay.models;
  const cap = scope.limits.tokens_per_day;
  if (cap !== Infinity && budget.today(caller.root).tokens >= cap) {
    const next = `The count starts again in ${budget.minutesLeft} minutes. The operator can raise it with: postern grant ${caller.name} --add --limits tokens_per_day=${cap * 2}`;
    throw outOfScope("tokens_spent", `you have used your ${cap} tokens for today.`, next);
  }
  const model: Effect = { kind: "model", name: named ?? chooseModel(relay, context, attached), label: caller.label };
  // A relayed query is checked against the sender's clearance, but does not raise its posture.
  return caller.label ? [{ kind: "see", what: "the query", label: caller.label }, model] : [model];
}

/** As `queryEffects`, for a query whose attachments may decide which model it goes to. */
export async function effectsWithAttachments(
  relay: RelayDeps,
  query: { model?: string; attachments?: string[] },
  context: EffectsContext,
): Promise<Effect[]> {
  if (query.model !== undefined || !query.attachments) return queryEffects(relay, query.model, context);
  const attachments = new Attachments(relay.workspace, context.dryRun());
  // `buildQuery` looks for them again, and reports what goes wrong.
  await attachments.find(query.attachments).catch(() => {});
  return queryEffects(relay, undefined, context, attachments.found);
}

/** Reads the attachments into the request. The model is the one that the gate allowed. */
export async function buildQuery(
  relay: RelayDeps,
  call: Call,
  { conversation }: Api,
  body: Json,
  paths: string[] = [],
  dryRun = false,
): Promise<{ model: string; label: Label; body: Json; attachments: Attachments }> {
  const [model = ""] = call.facts.flatMap((fact) => (fact.kind === "model" ? [fact.name] : []));
  const ofPrompt = promptLabel(call.caller, call.callerState());
  const attachments = new Attachments(relay.workspace, call);
  await attachments.find(paths);
  const files = await attachments.read(model, dryRun);
  const label = attachments.sent.reduce((all, file) => join(all, file.label), ofPrompt);
  if (!files || !conversation) return { model, label, attachments, body };
  const { member, textType } = conversation;
  const given = (body[member] ?? []) as string | Json[];
  const joined = typeof given === "string" ? `${files}\n\n${given}` : withFiles(given, files, textType);
  return { model, label, attachments, body: { ...body, [member]: joined } };
}

/** The files go into the last user message: some chat templates refuse two of those in a row. */
function withFiles(messages: Json[], files: string, type: string): Json[] {
  const at = messages.findLastIndex(({ role }) => role === "user");
  const message = messages[at];
  if (!message) return [...messages, { role: "user", content: files }];
  const { content = "" } = message;
  // Anthropic wants a message's tool results before all else in it.
  const after = [content].flat().findLastIndex((part) => Object(part).type === "tool_result") + 1;
  const joined = Array.isArray(content) ? content.toSpliced(after, 0, { type, text: files }) : `${files}\n\n${content}`;
  return messages.with(at, { ...message, content: joined });
}
