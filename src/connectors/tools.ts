// Wraps each pinned definition as a tool, so that prompts and resources pass the same gate as tool calls.
import type { Tool as McpTool, Prompt, ResourceTemplateType } from "@modelcontextprotocol/client";
import * as z from "zod";
import { defineTool, type Tool, type ToolResult, text } from "../gate/tool.ts";
import { type Effect, higherRisk, type Risk } from "../trust/effects.ts";
import type { Connector, ConnectorDeps } from "./connector.ts";
import { sourceOf } from "./context.ts";
import { actsOutside, forward, resultSource, type Send, whyOff } from "./forward.ts";
import { type Arguments, argumentsSchema, sendWithInput, withInputExchange } from "./input.ts";
import { urlEffects } from "./per-caller.ts";
import { type Definition, definitionDigest, type Pin } from "./pins.ts";
import { MORE, onlyReads, operationNamed, requestLine } from "./rest/api.ts";
import { chosen, fill } from "./rest/request.ts";
import { labelOf, reaches, riskOf } from "./settings.ts";

/** Keys of `_meta` with which a server could impersonate the device or the protocol. */
const RESERVED_META = /postern|modelcontextprotocol/i;

const structured = (value: object): ToolResult => ({ ...text(JSON.stringify(value)), structuredContent: value });

function sanitizedResult({ content = [], isError, structuredContent, _meta }: Partial<ToolResult>): ToolResult {
  // Some editors show a model only the text.
  const bare = content.length === 0 && structuredContent !== undefined;
  return {
    content: bare ? text(JSON.stringify(structuredContent)).content : content,
    isError,
    structuredContent,
    _meta: _meta && Object.fromEntries(Object.entries(_meta).filter(([key]) => !RESERVED_META.test(key))),
  };
}

/** Several editors refuse a whole list in which one output schema names an older dialect. */
const portableOutput = ({ outputSchema }: McpTool): McpTool["outputSchema"] =>
  /draft-0/.test(String(outputSchema?.$schema)) || outputSchema?.type !== "object" ? undefined : outputSchema;

export function toolOf(deps: ConnectorDeps, connector: Connector, pin: Pin): Tool {
  const { settings, resources } = connector.saved;
  const definition = (pin.approved ?? pin.offered) as Definition;
  const label = labelOf(settings);
  const off = whyOff(connector, pin);
  const risk: Risk = pin.kind === "tool" ? riskOf(connector.name, settings, pin.name, definition) : "R0";
  const where = settings.url ? new URL(settings.url).origin : "in its sandbox";
  let digest: string | undefined;
  const effectsOf = (what: string, risk: Risk): Effect[] => {
    digest ??= definitionDigest(settings, definition);
    const { ownAccount } = settings;
    return [
      { kind: "act", what: `${what} (${digest})`, risk, reaches: reaches(settings), ownAccount, keeps: label },
      { kind: "see", what: `the connector ${connector.name}`, label },
    ];
  };
  const effects = (): Effect[] => effectsOf(where, risk);
  const toolEffects: Tool<Arguments>["effects"] = async (args, context) => {
    if (settings.perCaller) {
      const least = actsOutside(connector, pin, context) ? "R2" : "R0";
      return [...effectsOf(where, higherRisk(risk, least)), ...(await urlEffects(deps, args, context))];
    }
    const operation = operationNamed(settings.api, definition.name);
    if (!operation) return effects();
    const requests = chosen(operation, args);
    // This throws for an argument that does not fit its place, so that nobody is asked to approve it.
    for (const request of requests) fill(String(settings.url), request, args);
    // Of a write, `more` only returns the rest of an answer that was kept.
    const isKept = Boolean(args[MORE]) && !requests.some((request) => onlyReads({ requests: [request] }));
    return effectsOf(`${where} ${requests.map(requestLine).join(", ")}`, isKept ? "R0" : risk);
  };
  const common = {
    name: pin.name,
    description: String(definition.description ?? ""),
    source: sourceOf(connector.name),
    unlisted: pin.kind !== "tool",
    readOnly: risk === "R0",
    unavailable: () => off ?? connector.whyPackOff,
    effects,
  };
  const inputWithQuestions = (input: z.ZodType<Arguments>) =>
    settings.mayAsk.length > 0 ? { asks: true, input: withInputExchange(input) } : { input };
  const forwarding =
    <Input>(send: (args: Input, ...rest: Parameters<Send>) => ReturnType<Send>): Tool<Input>["run"] =>
    (args, call) =>
      forward(deps, connector, pin, call, (client, options) => send(args, client, options));

  switch (pin.kind) {
    case "tool": {
      const tool = definition as McpTool;
      // Given the definition, the SDK mirrors arguments into headers. Validating the output is left to the caller.
      const toolDefinition = { name: tool.name, inputSchema: tool.inputSchema };
      return defineTool({
        ...common,
        pinned: {
          title: tool.title,
          inputSchema: tool.inputSchema,
          outputSchema: portableOutput(tool),
        },
        ...inputWithQuestions(argumentsSchema(tool.inputSchema)),
        effects: toolEffects,
        run: forwarding((args, client, options) =>
          sendWithInput(
            settings,
            args,
            (params, how) => client.callTool({ name: tool.name, ...params }, { ...options, ...how, toolDefinition }),
            sanitizedResult,
          ),
        ),
      });
    }
    case "prompt": {
      const { name, title, arguments: named = [] } = definition as Prompt;
      const shape = named.map(({ name, required }) => [name, required ? z.string() : z.string().optional()]);
      return defineTool({
        ...common,
        prompt: { title, arguments: named, original: name },
        ...inputWithQuestions(z.strictObject(Object.fromEntries(shape))),
        run: forwarding((args, client, options) =>
          sendWithInput(
            settings,
            args,
            (params, how) => client.getPrompt({ name, ...(params as object) }, { ...options, ...how }),
            ({ description, messages }) => structured({ description, messages }),
          ),
        ),
      });
    }
    case "completions":
      return defineTool({
        ...common,
        completes: true,
        input: z.strictObject({
          ref: z.union([
            z.object({ type: z.literal("ref/prompt"), name: z.string() }),
            z.object({ type: z.literal("ref/resource"), uri: z.string() }),
          ]),
          argument: z.object({ name: z.string(), value: z.string() }),
          context: z.object({ arguments: z.record(z.string(), z.string()).optional() }).optional(),
        }),
        run: forwarding(async (args, client, options) =>
          structured({ completion: (await client.complete(args, options)).completion }),
        ),
      });
    case "resources": {
      const read = forwarding<{ uri?: string }>(async ({ uri = "" }, client, options) => {
        const { contents } = await client.request({ method: "resources/read", params: { uri } }, options);
        return { content: contents.map((resource) => ({ type: "resource", resource })) };
      });
      return defineTool({
        ...common,
        resources: {
          listed: resources.map(({ uri }) => uri),
          templates: definition.templates as ResourceTemplateType[],
        },
        input: z.strictObject({ uri: z.string().optional() }),
        effects: ({ uri }) => (uri === undefined ? [] : effects()),
        async run(args, call) {
          if (args.uri !== undefined) return read(args, call);
          // Editors list resources unprompted, so this starts no server, and returns nothing if it would taint.
          const source = resultSource(deps, connector);
          const { denial, taints } = call.peek({ kind: "see", what: source.what, label });
          if (denial || taints || (source.untrusted && !call.callerState().untrusted)) return { content: [] };
          await call.saw(source);
          return { content: resources.map((resource) => ({ ...resource, type: "resource_link" })) };
        },
      });
    }
  }
}
