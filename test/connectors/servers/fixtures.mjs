// The fixtures that the MCP conformance suite asks for, on the official SDK. It speaks both protocol eras.
import { setTimeout as sleep } from "node:timers/promises";
import { ProtocolError, Server } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const text = (text) => ({ type: "text", text });
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const image = { type: "image", mimeType: "image/png", data: PIXEL };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Embedded." } });
const said =
  (...content) =>
  () => ({ content });
const fromUser = (...parts) => ({ messages: parts.map((content) => ({ role: "user", content })) });

const form = (field) => ({
  method: "elicitation/create",
  params: {
    message: `Your ${field}?`,
    requestedSchema: { type: "object", properties: { [field]: { type: "string" } } },
  },
});
const SAMPLE = {
  method: "sampling/createMessage",
  params: { messages: fromUser(text("Say hello.")).messages, maxTokens: 9 },
};
const ROOTS = { method: "roots/list", params: {} };

/** Asks until it has every answer. `requestState` must come back as it went. */
const asking =
  (inputRequests, requestState, finish = (answers) => ({ content: [text(`state-ok ${JSON.stringify(answers)}`)] })) =>
  (_, { mcpReq }) => {
    const { inputResponses: answers = {} } = mcpReq;
    if (![undefined, requestState].includes(mcpReq.requestState())) throw new ProtocolError(-32602, "Not my state.");
    return Object.keys(inputRequests).every((key) => answers[key])
      ? finish(answers)
      : { resultType: "input_required", inputRequests, requestState };
  };

const TOOLS = {
  missing_capability: asking({ sample: SAMPLE }),
  input_required_result_elicitation: asking({ user_name: form("name") }),
  input_required_result_sampling: asking({ capital_question: SAMPLE }),
  input_required_result_list_roots: asking({ client_roots: ROOTS }),
  input_required_result_request_state: asking({ confirm: form("ok") }, "kept"),
  input_required_result_tampered_state: asking({ confirm: form("ok") }, "sealed"),
  input_required_result_multiple_inputs: asking(
    { user_name: form("name"), greeting: SAMPLE, client_roots: ROOTS },
    "three",
  ),
  input_required_result_capabilities: asking({ sample: SAMPLE }),
  input_required_result_multi_round(params, context) {
    const second = asking({ step2: form("color") }, "second");
    const next = () => ({
      resultType: "input_required",
      inputRequests: { step2: form("color") },
      requestState: "second",
    });
    return (context.mcpReq.requestState() === "second" ? second : asking({ step1: form("name") }, "first", next))(
      params,
      context,
    );
  },
  simple_text: said(text("Simple.")),
  image_content: said(image),
  audio_content: said({ type: "audio", mimeType: "audio/wav", data: btoa("RIFF\0\0\0\0WAVE") }),
  embedded_resource: said(embedded("test://embedded-resource")),
  multiple_content_types: said(text("Mixed."), image, embedded("test://mixed-content-resource")),
  error_handling: () => ({ isError: true, content: [text("This one always fails.")] }),
  logging_tool: said(text("Nothing was logged.")),
  streaming_elicitation: asking({ user_name: form("name") }),
  custom_headers: ({ arguments: { region } }) => ({ content: [text(region)] }),
  async tool_with_progress({ _meta: { progressToken } = {} }, { mcpReq }) {
    for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
      await sleep(50);
    }
    return { content: [text("Done.")] };
  },
};
const SCHEMAS = { custom_headers: { properties: { region: { type: "string", "x-mcp-header": "Region" } } } };

/** Each prompt's arguments, and its messages. */
const PROMPTS = {
  input_required_result_prompt: [
    [],
    asking({ user_context: form("context") }, undefined, () => fromUser(text("Thanks."))),
  ],
  simple_prompt: [[], () => fromUser(text("Simple."))],
  prompt_with_arguments: [["arg1", "arg2"], ({ arg1, arg2 }) => fromUser(text(`arg1='${arg1}', arg2='${arg2}'`))],
  prompt_with_embedded_resource: [
    ["resourceUri"],
    ({ resourceUri }) => fromUser(embedded(resourceUri), text("Read it.")),
  ],
  prompt_with_image: [[], () => fromUser(image, text("Look."))],
};

const RESOURCES = {
  "test://static-text": { mimeType: "text/plain", text: "Static." },
  "test://static-binary": { mimeType: "image/png", blob: PIXEL },
};

const HANDLERS = {
  "tools/list": () => ({
    tools: Object.keys(TOOLS).map((name) => ({
      name,
      description: name,
      inputSchema: { type: "object", ...SCHEMAS[name] },
    })),
  }),
  "tools/call": ({ params }, context) => TOOLS[params.name](params, context),
  "prompts/list": () => ({
    prompts: Object.entries(PROMPTS).map(([name, [names]]) => ({
      ...{ name, description: name },
      arguments: names.map((name) => ({ name, required: true })),
    })),
  }),
  "prompts/get": ({ params }, context) => PROMPTS[params.name][1](params.arguments, context),
  "completion/complete": ({ params: { ref, argument } }) => ({
    completion: { values: [`${argument.value} of ${ref.name}`] },
  }),
  "resources/list": () => ({ resources: Object.keys(RESOURCES).map((uri) => ({ uri, name: uri, description: uri })) }),
  "resources/templates/list": () => ({
    resourceTemplates: [{ name: "data", uriTemplate: "test://template/{id}/data" }],
  }),
  "resources/read"({ params: { uri } }) {
    const id = /^test:\/\/template\/(\w+)\/data$/.exec(uri)?.[1];
    const found = id ? { mimeType: "application/json", text: JSON.stringify({ id }) } : RESOURCES[uri];
    if (!found) throw new ProtocolError(-32602, "No such resource.", { uri });
    return { contents: [{ uri, ...found }] };
  },
};

export function fixtures() {
  const capabilities = { tools: {}, prompts: {}, resources: {}, completions: {} };
  const server = new Server({ name: "fixtures", version: "1" }, { capabilities });
  for (const [method, handler] of Object.entries(HANDLERS)) server.setRequestHandler(method, handler);
  return server;
}

if (process.argv[1]?.endsWith("fixtures.mjs")) serveStdio(fixtures);
