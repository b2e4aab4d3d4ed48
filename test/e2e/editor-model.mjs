// A scripted model for real editors: it reads notes.txt, edits it by what it read, and says "Finished".
// It speaks each editor's own API, takes only the key in its first argument, and prints its port.
import http from "node:http";
import { json } from "node:stream/consumers";

/** The next call, given the results so far, or the last words. The serial number can only be known by reading the file. */
function next(results, offered) {
  const serial = /serial \d+/.exec(JSON.stringify(results))?.[0];
  const [wanted, args] =
    [
      ["file_read", { path: "notes.txt" }],
      ["file_edit", { path: "notes.txt", old: serial, new: `${serial}, checked` }],
    ][results.length] ?? [];
  const tool = wanted && offered.find(({ name }) => name?.endsWith(wanted));
  const id = `call${results.length}`;
  if (tool) return { ...tool, id, args };
  const canFetch = offered.some(({ name, namespace }) => /postern.*web_fetch/.test(`${namespace}${name}`));
  return { id, said: `Finished${canFetch ? " with web_fetch at hand" : ""}: ${JSON.stringify(results)}` };
}

function responses({ input, tools }, send) {
  const results = input.filter(({ type }) => type === "function_call_output").map(({ output }) => output);
  const offered = tools.flatMap((tool) => tool.tools?.map(({ name }) => ({ name, namespace: tool.name })) ?? tool);
  const { name, namespace, id, args, said } = next(results, offered);
  const item = said
    ? { type: "message", role: "assistant", content: [{ type: "output_text", text: said }] }
    : { type: "function_call", call_id: id, name, namespace, arguments: JSON.stringify(args) };
  send({ type: "response.output_item.done", item });
  send({ type: "response.completed", response: { id } });
}

function messages({ messages, tools = [], model }, send) {
  const parts = messages.flatMap(({ content }) => content);
  const results = parts.filter(({ type, tool_use_id }) => type === "tool_result" && tool_use_id !== "search");
  let step = next(
    results.map(({ content }) => content),
    tools,
  );
  // Claude Code sends an MCP tool's definition only once the model has asked for it.
  if (step.said && tools.some(({ name }) => name === "ToolSearch") && !parts.some(({ id }) => id === "search"))
    step = { id: "search", name: "ToolSearch", args: { query: "postern", max_results: 30 } };
  const { name, id, args, said } = step;
  const usage = { input_tokens: 1, output_tokens: 1 };
  send({ type: "message_start", message: { id, type: "message", role: "assistant", model, content: [], usage } });
  const block = said ? { type: "text", text: "" } : { type: "tool_use", id, name, input: {} };
  send({ type: "content_block_start", index: 0, content_block: block });
  const delta = said
    ? { type: "text_delta", text: said }
    : { type: "input_json_delta", partial_json: JSON.stringify(args) };
  send({ type: "content_block_delta", index: 0, delta });
  send({ type: "content_block_stop", index: 0 });
  send({ type: "message_delta", delta: { stop_reason: said ? "end_turn" : "tool_use" }, usage });
  send({ type: "message_stop" });
}

function chat({ messages, tools = [] }, send) {
  const results = messages.filter(({ role }) => role === "tool").map(({ content }) => content);
  const { name, id, args, said } = next(
    results,
    tools.map((tool) => tool.function),
  );
  const call = { index: 0, id, type: "function", function: { name, arguments: JSON.stringify(args) } };
  send({ choices: [{ index: 0, delta: said ? { content: said } : { tool_calls: [call] } }] });
  send({ choices: [{ index: 0, delta: {}, finish_reason: said ? "stop" : "tool_calls" }] });
}

function gemini({ contents, tools = [] }, send) {
  const results = contents.flatMap(({ parts }) => parts.flatMap(({ functionResponse }) => functionResponse ?? []));
  const { name, args, said } = next(
    results,
    tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations),
  );
  const parts = [said ? { text: said } : { functionCall: { name, args } }];
  send({ candidates: [{ content: { role: "model", parts }, finishReason: "STOP" }] });
}

const APIS = { responses, messages, completions: chat, streamGenerateContent: gemini };

const server = http.createServer(async (request, response) => {
  const api = APIS[/(\w+)(\?|$)/.exec(request.url)?.[1]];
  if (!api) return response.writeHead(404).end();
  if (!request.rawHeaders.some((value) => value.endsWith(process.argv[2]))) return response.writeHead(401).end();
  const body = await json(request);
  response.setHeader("content-type", "text/event-stream");
  api(body, (event) =>
    response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`),
  );
  response.end();
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
