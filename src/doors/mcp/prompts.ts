// Prompts and completions. A prompt is an unlisted tool with a `prompt` field, so the gate judges it like any call.
import type { CompleteResult, GetPromptResult, Server } from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import { clip } from "../../lib/text.ts";
import type { Caller } from "../../trust/scope.ts";
import { argumentsOf, callOrThrow, invalidParams, questionsIn } from "./call.ts";

export function servePrompts(server: Server, gate: Gate, caller: Caller): void {
  server.setRequestHandler("prompts/list", async () => ({
    prompts: (await gate.toolsOf(caller)).flatMap(({ name, description, prompt }) =>
      prompt ? [{ name, description, title: prompt.title, arguments: prompt.arguments }] : [],
    ),
  }));

  server.setRequestHandler("prompts/get", async ({ params }, context) => {
    // A name that the caller does not hold goes on to the gate, whose denial does not reveal whether it exists.
    if ((await gate.toolsOf(caller)).some(({ name, prompt }) => name === params.name && !prompt))
      throw invalidParams(`${clip(params.name, 64)} is a tool, not a prompt.`);
    const result = await callOrThrow(gate, caller, context, params.name, argumentsOf(gate, params, context));
    return questionsIn(result) ?? { ...(result.structuredContent as GetPromptResult), _meta: result._meta };
  });

  server.setRequestHandler("completion/complete", async ({ params: { ref, argument, context: given } }, context) => {
    const held = await gate.toolsOf(caller);
    const about = held.find(({ name, prompt, resources }) =>
      ref.type === "ref/prompt"
        ? prompt && name === ref.name
        : resources?.templates.some(({ uriTemplate }) => uriTemplate === ref.uri),
    );
    const completer = held.find(({ completes, source }) => completes && source === about?.source);
    if (!completer) return { completion: { values: [] } };
    const args = { ref: about?.prompt ? { ...ref, name: about.prompt.original } : ref, argument, context: given };
    const { structuredContent, _meta } = await callOrThrow(gate, caller, context, completer.name, args);
    return { ...(structuredContent as CompleteResult), _meta };
  });
}
