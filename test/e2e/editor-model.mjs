// A scripted model for real editors: it reads notes.txt, edits it by what it read, and says "Finished".
// It speaks the Responses API to Codex and Chat Completions to opencode, and prints its port.
import http from "node:http";
import { json } from "node:stream/consumers";

/** The next call, given the results so far. The serial number can only be known by reading the file. */
function next(results) {
  if (results.length === 0) return ["file_read", { path: "notes.txt" }];
  const serial = /serial \d+/.exec(JSON.stringify(results[0]))?.[0];
  if (results.length === 1 && serial)
    return ["file_edit", { path: "notes.txt", old: serial, new: `${serial}, checked` }];
}

const said = (results) => `Finished: ${JSON.stringify(results)}`;

function responses({ input, tools }, send) {
  const results = input.filter(({ type }) => type === "function_call_output").map(({ output }) => output);
  const [wanted, args] = next(results) ?? [];
  const offered = tools.flatMap((tool) => tool.tools?.map(({ name }) => ({ name, namespace: tool.name })) ?? tool);
  const { name, namespace } = offered.find((tool) => tool.name?.endsWith(wanted)) ?? {};
  const item = name
    ? { type: "function_call", call_id: `call${results.length}`, name, namespace, arguments: JSON.stringify(args) }
    : { type: "message", role: "assistant", content: [{ type: "output_text", text: said(results) }] };
  send({ type: "response.output_item.done", item });
  send({ type: "response.completed", response: { id: `response${results.length}` } });
}

function chat({ messages, tools = [] }, send) {
  const results = messages.filter(({ role }) => role === "tool").map(({ content }) => content);
  const [wanted, args] = next(results) ?? [];
  const name = tools.find((tool) => tool.function.name.endsWith(wanted))?.function.name;
  const call = {
    index: 0,
    id: `call${results.length}`,
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
  };
  send({ choices: [{ index: 0, delta: name ? { tool_calls: [call] } : { content: said(results) } }] });
  send({ choices: [{ index: 0, delta: {}, finish_reason: name ? "tool_calls" : "stop" }] });
}

const server = http.createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(404).end();
  const body = await json(request);
  response.setHeader("content-type", "text/event-stream");
  (request.url.endsWith("/responses") ? responses : chat)(body, (event) =>
    response.write(`data: ${JSON.stringify(event)}\n\n`),
  );
  response.end();
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
