import * as z from "zod";
import { defineTool, failed, type Tool } from "../../gate/tool.ts";
import { APIS, type Api, CHAT, CLIENT_HEADERS, RESPONSES } from "../../models/apis.ts";
import type { Json } from "../../models/chunks.ts";
import { UpstreamFault } from "../../models/fault.ts";
import { folded, usesProviderTool, waysOut } from "../../models/ways-out.ts";
import { allowed, Denied, type Effect } from "../../trust/effects.ts";
import { type Label, PUBLIC, showLabel, taints } from "../../trust/labels/labels.ts";
import { checkReach } from "./reach.ts";
import { buildQuery, effectsWithAttachments, type RelayDeps } from "./relay.ts";

/** Checked before the messages are, since each invalid one would add a validation error. */
const MAX_MESSAGES = 10_000;
const MAX_HEADER_LENGTH = 4096;

const messages = z
  .array(z.unknown())
  .min(1)
  .max(MAX_MESSAGES)
  .pipe(z.array(z.looseObject({})));
const items = z.union([z.string(), z.tuple([]), messages]).nullish();

/** The request as the client sent it, and under `postern/api` how it was sent. Without that it is a chat completion. */
const input = z.looseObject({
  "postern/api": z
    .strictObject({
      route: z.enum(APIS.map(({ route }) => route)),
      headers: z.partialRecord(
        z.enum(CLIENT_HEADERS),
        z
          .string()
          .max(MAX_HEADER_LENGTH)
          .regex(/^[ -~]*$/),
      ),
    })
    .optional(),
  model: z.string().optional(),
  stream: z.boolean().nullish(),
  attachments: z.array(z.string()).max(100).optional(),
  dry_run: z.boolean().optional(),
});
type Input = z.infer<typeof input>;

const apiOf = (query: Input): Api => APIS.find(({ route }) => route === query["postern/api"]?.route) ?? CHAT;

/** Checks only what the relay itself relies on. The model's server judges the rest. */
function checkShape(query: Input, context: z.RefinementCtx): void {
  const api = apiOf(query);
  const refuse = (member: string, message: string): void =>
    context.addIssue({ code: "custom", path: [member], message });
  if (api.conversation) {
    const { member } = api.conversation;
    const issue = (member === "input" ? items : messages).safeParse(query[member]).error?.issues[0];
    if (issue) refuse([member, ...issue.path].join("."), issue.message);
  } else if (query.attachments?.length) refuse("attachments", `/v1${api.route} takes none`);
  if (query.stream && !api.stream) refuse("stream", `/v1${api.route} does not stream`);
  if (api === RESPONSES && query.background) refuse("background", "the relay cannot fetch or count a later answer");
  // Some servers would take "Model" in place of the "model" that the gate has allowed.
  for (const name of Object.keys(query))
    if (name !== folded(name) && /^(model|stream|stream_options|background)$/.test(folded(name)))
      refuse(name, `write it as ${folded(name)}`);
}

const exitsOf = (request: Json): Effect[] =>
  waysOut(request).kinds.map((what) => ({ kind: "act", what, reaches: true, risk: "R0" }));

/** The tool behind every route of the relay. Its result's structure is the answer, or the fault's status and code. */
export function modelChat(relay: RelayDeps): Tool {
  const isSensitive = (label: Label): boolean => taints(label, relay.config.current.policy.taintAt);

  /** A query that another device has labelled raises no posture here, so its label closes the ways out itself. */
  function checkRelayed(label: Label, exits: Effect[]): void {
    if (exits.length === 0 || !isSensitive(label)) return;
    const reason = `the network is closed to a query that is labelled ${showLabel(label)}.`;
    throw new Denied({
      decision: "deny",
      layer: "posture",
      code: "network_closed",
      reason,
      next: "Models still work.",
    });
  }

  return defineTool({
    name: "model_chat",
    description: "A request to a model's server, with attachments.",
    input: input.superRefine(checkShape),
    unlisted: true,
    verbatim: true,
    comesWith: "model_query",
    effects: async (query, context) => [...(await effectsWithAttachments(relay, query, context)), ...exitsOf(query)],
    async run(query, call) {
      const { "postern/api": via, attachments: paths, stream, dry_run: dry, ...request } = query;
      const [api, exits] = [apiOf(query), call.facts.filter(({ kind }) => kind === "act")];
      if (api !== CHAT) call.notes.route = api.route;
      checkRelayed(call.caller.label ?? PUBLIC, exits);
      const { model, label, body, attachments } = await buildQuery(relay, call, api, request, paths, dry);
      const { sent, withheld } = attachments;
      let postern: Json | undefined = { verdict: call.verdict, withheld };
      if (dry) return { content: [], structuredContent: { model, choices: [], postern: { ...postern, sent } } };
      // An attachment may have tainted the caller since the verdict.
      for (const exit of exits) allowed(await call.judge(exit));
      const { link, tool } = exits.length > 0 ? checkReach(call, request) : {};
      // A chat completion does not show whether a provider's tool was used.
      const sawFetched = async (answer: Json): Promise<void> => {
        const source = link ?? (tool && (api === CHAT || usesProviderTool(answer)) && tool);
        if (source) await call.saw(source);
      };
      // The Responses API stores a conversation unless it is told not to.
      if (api === RESPONSES && (isSensitive(label) || call.callerState().untrusted)) body.store = false;
      const onChunk = async (chunk: Json): Promise<unknown> => {
        await sawFetched(chunk);
        const marked = { ...chunk, postern };
        postern = undefined;
        return call.emit?.({ chunk: marked, label: call.label });
      };
      try {
        const passed = { api, body, headers: via?.headers };
        const answer = await relay.models.send(call, model, label, passed, stream ? onChunk : undefined);
        await sawFetched(answer);
        return { content: [], structuredContent: { ...answer, postern } };
      } catch (error) {
        if (!(error instanceof UpstreamFault)) throw error;
        const { status, code, advice } = error;
        return { ...failed(error.message), structuredContent: { status, code, ...advice } };
      }
    },
  });
}
