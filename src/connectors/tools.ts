// Each pin as a tool, so that prompts and resources pass the same gate as calls.
import type { Tool as McpTool, Prompt, ResourceTemplateType } from "@modelcontextprotocol/client";
import * as z from "zod";
import { defineTool, type Tool, type ToolResult, text } from "../gate/tool.ts";
import type { Effect, Risk } from "../trust/effects.ts";
import { type Arguments, argumentsFitting } from "./arguments.ts";
import type { Connector } from "./connector.ts";
import { sourceOf } from "./context.ts";
import type { ConnectorDeps } from "./deps.ts";
import { forward, readingOf, type Send, whyOff } from "./forward.ts";
import { type Definition, markOf, type Pin } from "./pins.ts";
import { inRound, withRound } from "./questions.ts";
import { labelOf, reaches, riskOf } from "./settings.ts";

/** Keys of `_meta` in which a server could speak as the device or as the protocol. */
const RESERVED_META = /postern|modelcontextprotocol/i;

const structured = (value: object): ToolResult => ({ ...text(JSON.stringify(value)), structuredContent: value });

function passedOn({ content = [], isError, structuredContent, _meta }: Partial<ToolResult>): ToolResult {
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
  let mark: string | undefined;
  const effects = (): Effect[] => {
    mark ??= markOf(settings, definition);
    return [
      { kind: "act", what: `${where} (${mark})`, risk, reaches: reaches(settings), keeps: label },
      { kind: "see", what: `the connector ${connector.name}`, label },
    ];
  };
  const common = {
    name: pin.name,
    description: String(definition.description ?? ""),
    source: sourceOf(connector.name),
    unlisted: pin.kind !== "tool",
    readOnly: risk === "R0",
    unavailable: () => off,
    effects,
  };
  const asking = (input: z.ZodType<Arguments>) =>
    settings.mayAsk.length > 0 ? { asks: true, input: withRound(input) } : { input };
  const through =
    <Input>(send: (args: Input, ...rest: Parameters<Send>) => ReturnType<Send>): Tool<Input>["run"] =>
    (args, call) =>
      forward(deps, connector, pin, call, (client, options) => send(args, client, options));

  switch (pin.kind) {
    case "tool": {
      const tool = definition as McpTool;
      // With the definition at hand the SDK mirrors arguments into headers. The output is the caller's to check.
      const toolDefinition = { name: tool.name, inputSchema: tool.inputSchema };
      return defineTool({
        ...common,
        pinned: { title: tool.title, inputSchema: tool.inputSchema, outputSchema: portableOutput(tool) },
        ...asking(argumentsFitting(tool.inputSchema)),
        run: through((args, client, options) =>
          inRound(
            settings,
            args,
            (params, how) => client.callTool({ name: tool.name, ...params }, { ...options, ...how, toolDefinition }),
            passedOn,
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
        ...asking(z.strictObject(Object.fromEntries(shape))),
        run: through((args, client, options) =>
          inRound(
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
        run: through(async (args, client, options) =>
          structured({ completion: (await client.complete(args, options)).completion }),
        ),
      });
    case "resources": {
      const read = through<{ uri?: string }>(async ({ uri = "" }, client, options) => {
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
          // Editors ask for the list unprompted, so it starts nothing and is withheld where it would close a way out.
          const reading = readingOf(deps, connector);
          const { denial, taints } = call.peek({ kind: "see", what: reading.what, label });
          if (denial || taints || (reading.untrusted && !call.callerState().untrusted)) return { content: [] };
          await call.saw(reading);
          return { content: resources.map((resource) => ({ ...resource, type: "resource_link" })) };
        },
      });
    }
  }
}
