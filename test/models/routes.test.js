// Every route of the relay keeps the promises of chat completions.
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { Device, expectDenied, folder, server } from "../rig/index.js";

const KEY = "provider-key-0123456789";
const work = folder({ "notes.txt": "a plain note", "customers/q3.csv": "a customer row" });
const messages = [{ role: "user", content: "Hello." }];
const PIECES = ["It is provider-", "key-0123", "456789, or pro"];

const response = { output: [], error: null, usage: { input_tokens: 7, output_tokens: 5, total_tokens: 12 } };
const ROUTES = {
  "/responses": {
    request: { input: "Hello." },
    answer: response,
    events: [
      { type: "response.created", response: { ...response, usage: null } },
      ...PIECES.flatMap((delta) => [
        { type: "response.output_text.delta", output_index: 0, delta },
        { type: "response.function_call_arguments.delta", output_index: 1, delta },
      ]),
      { type: "response.output_text.done", output_index: 0, text: PIECES.join("") },
      { type: "response.completed", response },
    ],
    textOf: (events, block) => events.map((one) => (one.output_index === block && one.delta) || "").join(""),
  },
  "/messages": {
    request: { messages, max_tokens: 9 },
    answer: { content: [], usage: { input_tokens: 3, cache_read_input_tokens: 4, output_tokens: 5 } },
    events: [
      { type: "message_start", message: { usage: { input_tokens: 3, cache_read_input_tokens: 4, output_tokens: 1 } } },
      ...["text", "partial_json"].flatMap((key, index) => [
        ...PIECES.flatMap((text) => [{ type: "content_block_delta", index, delta: { [key]: text } }, { type: "ping" }]),
        { type: "content_block_stop", index },
      ]),
      { type: "message_delta", delta: { stop_reason: "tool_use" }, usage: { input_tokens: null, output_tokens: 5 } },
      { type: "message_stop" },
    ],
    textOf: (events, block) =>
      events.map(({ index, delta }) => (index === block && (delta?.text ?? delta?.partial_json)) || "").join(""),
  },
  "/messages/count_tokens": { request: { messages }, answer: { input_tokens: 7 }, notes: {} },
  "/embeddings": {
    request: { input: ["Hello."] },
    answer: { data: [{ embedding: [0.25, -1e-7] }], usage: { prompt_tokens: 7, total_tokens: 7 } },
    notes: { prompt_tokens: 7, completion_tokens: 0 },
  },
};

const sse = (events) => events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join("");
let streamed;
const provider = await server((reply, { url, body }) => {
  const { answer, events } = ROUTES[url.replace("/v1", "")] ?? { answer: { choices: [] } };
  reply.end(JSON.parse(body).stream ? sse(streamed?.(events) ?? events) : JSON.stringify(answer));
  streamed = undefined;
});
const chatOnly = await server((reply) => reply.writeHead(404).end('{"error":{"message":"File Not Found"}}'));
const broke = await server((reply) => reply.writeHead(402).end());

const url = `${provider.url}/v1`;
const hub = await Device.serving({ models: { far: { url, clearance: "secret" }, old: { url: chatOnly.url } } });
const device = await Device.create({
  labels: [{ path: `${work}/customers`, level: "confidential" }],
  models: {
    cloud: { url: `${url}/chat/completions`, model: "big-1", secret: "key" },
    local: { url, clearance: "secret" },
    chat: { url: chatOnly.url },
    backed: { url: broke.url, fallback: "local" },
    far: { peer: "hub", clearance: "secret" },
    old: { peer: "hub" },
  },
});
await device.run(["secret", "set", "key"], { input: KEY });
await device.serve();
await hub.pin("device", device.jwk);
await hub.ok("grant", "device", "--tools", "model_query", "--models", "*", "--clearance", "confidential");
await device.pin("hub", hub.jwk, "--url", hub.url);

const GRANT = ["--tools", "model_query,file_read", "--read", work, "--models", "*", "--clearance", "confidential"];
const [caller, tainted] = [await device.caller(...GRANT, "--hosts", "*,example.com"), await device.caller(...GRANT)];
await tainted.ok("file_read", { path: "customers/q3.csv" });

async function post(route, request, { from = caller, headers } = {}) {
  const base = ROUTES[route]?.request ?? { messages };
  const reply = await from.post(`/v1${route}`, { model: "cloud", ...base, ...request }, headers);
  const text = await reply.text();
  const events = [...text.matchAll(/^event: (.*)\ndata: (.*)/gm)].map(([, name, data]) => ({
    name,
    ...JSON.parse(data),
  }));
  return { status: reply.status, text, events, body: events.length > 0 ? events[0] : JSON.parse(text) };
}
const sent = () => JSON.parse(provider.seen.at(-1).body);
const notesOf = async ({ postern }) =>
  (await device.journal()).find(({ id, kind }) => kind === "outcome" && id === postern.verdict.id).notes;

describe.each(Object.entries(ROUTES))("%s", (route, { request, answer, events, textOf, notes }) => {
  const journaled = { model: "cloud", route, ...(notes ?? { prompt_tokens: 7, completion_tokens: 5 }) };

  test("passes both ways with the device's key, without stored secrets, and is journaled", async () => {
    const { body } = await post(route, { novel: `a ${KEY}` }, { headers: { "x-api-key": "mine", cookie: "a=b" } });
    expect(body).toEqual({ ...answer, postern: expect.anything() });
    expect(sent()).toEqual({ ...request, model: "big-1", novel: "a [secret key]" });
    const { url, headers } = provider.seen.at(-1);
    expect([url, headers.authorization, headers.cookie]).toEqual([`/v1${route}`, `Bearer ${KEY}`, undefined]);
    expect(headers["x-api-key"]).toBe(route.startsWith("/messages") ? KEY : undefined);
    expect(headers["user-agent"]).toMatch(/^postern\/\d/);
    expect(await notesOf(body)).toEqual(journaled);
  });

  test("is closed to a caller who has read more than the model is cleared for", async () => {
    const before = provider.seen.length;
    expect((await post(route, {}, { from: tainted })).body.error.code).toBe("model_not_cleared");
    expect(provider.seen).toHaveLength(before);
    expect((await post(route, { model: "local" }, { from: tainted })).status).toBe(200);
  });

  test("goes to a fallback, and through a peer", async () => {
    for (const model of ["backed", "far"]) expect((await post(route, { model })).body).toMatchObject(answer);
  });

  test.each(["chat", "old"])("says so if the server of the model %s lacks it", async (model) => {
    const { status, body } = await post(route, { model });
    expect([status, body.error.code]).toEqual([400, "route_unsupported"]);
    expect(body.error.message).toContain(`does not serve /v1${route}`);
  });

  if (route !== "/embeddings")
    test("attaches only what the model is cleared for", async () => {
      const { body } = await post(route, { attachments: ["notes.txt", "customers/q3.csv"] });
      expect(body.postern.withheld).toMatchObject([{ path: "customers/q3.csv" }]);
      expect(provider.seen.at(-1).body).toMatch(/a plain note.*Hello\./);
      expect(provider.seen.at(-1).body).not.toMatch(/customer row|attachments/);
    });

  if (!events) return;
  test.each(["cloud", "far"])(
    "streams from %s, with a split secret redacted from text and tool calls",
    async (model) => {
      const got = await post(route, { model, stream: true });
      for (const block of [0, 1]) expect(textOf(got.events, block)).toBe("It is [secret key], or pro");
      expect(got.events.filter(({ name, type }) => name !== type)).toEqual([]);
      expect(got.events.at(-1).type).toBe(events.at(-1).type);
      expect(got.text).not.toMatch(/provider-|DONE/);
      expect(sent().stream_options).toBeUndefined();
      expect(await notesOf(got.body)).toMatchObject({ ...journaled, model });
    },
  );

  test.each([
    ["is cut short", [], "upstream_cut"],
    ["reports an error", [{ type: "error", error: { type: "rate_limit_error", message: KEY } }], "upstream_busy"],
    [
      "fails",
      [{ type: "response.failed", response: { error: { code: "context_length_exceeded" } } }],
      "context_length_exceeded",
    ],
  ])("a stream that %s ends in an error event", async (_, last, code) => {
    streamed = (all) => [...all.slice(0, -1), ...last];
    const got = await post(route, { stream: true });
    expect(got.events.at(-1)).toMatchObject({
      name: route === "/messages" ? "error" : "response.failed",
      error: { code },
    });
    expect(got.text).not.toContain(KEY);
  });

  test("counts against the day's tokens", async () => {
    const from = await device.caller(...GRANT, "--limits", "tokens_per_day=12");
    await post(route, { stream: true }, { from });
    expectDenied(await from.call("model_query", { prompt: "Hello." }), "scope", "tokens_spent");
  });
});

test("OpenAI's own client streams a response, and embeds", async () => {
  const client = new OpenAI({ baseURL: `${device.url}/v1`, apiKey: "unused", fetch: caller.fetch });
  const types = [];
  for await (const { type } of await client.responses.create({ input: "Hello.", stream: true })) types.push(type);
  expect(types.at(-1)).toBe("response.completed");
  const { data } = await client.embeddings.create({ input: "Hello.", encoding_format: "float" });
  expect(data).toEqual(ROUTES["/embeddings"].answer.data);
});

test("a token may come as x-api-key, and Anthropic's headers reach the server, also through a peer", async () => {
  const [token] = /\S*postern_\S+/.exec(await device.ok("token", "create", "claude", ...GRANT));
  const own = { "anthropic-version": "2031-01-01", "anthropic-beta": "one,two" };
  for (const model of ["local", "far"]) {
    const body = JSON.stringify({ model, messages });
    const reply = await fetch(`${device.url}/v1/messages?beta=true`, {
      method: "POST",
      headers: { ...own, "x-api-key": token },
      body,
    });
    expect([reply.status, provider.seen.at(-1).headers]).toMatchObject([200, own]);
  }
  expect(JSON.stringify(provider.seen)).not.toContain(token);
});

test("a secret file's credential reaches neither the model nor a stream", async () => {
  const app = folder({ ".env": "DB_PASSWORD=correct-horse-staple\n", "app.log": "pw correct-horse-staple" });
  const from = await device.caller("--role", "coder", "--write", app, "--models", "*", "--secret-files", ".env");
  const pieces = ["correct-ho", "rse-staple"].map((delta) => ({ type: "text.delta", output_index: 7, delta }));
  streamed = (all) => [...pieces, ...all];
  const { events } = await post("/responses", { attachments: ["app.log"], stream: true }, { from });
  expect.soft(sent().input).toContain("pw [secret DB_PASSWORD]");
  expect(ROUTES["/responses"].textOf(events, 7)).toBe("[secret DB_PASSWORD]");
});

test("an attachment follows the tool results in its message", async () => {
  await post("/messages", {
    messages: [{ role: "user", content: [{ type: "tool_result" }] }],
    attachments: ["notes.txt"],
  });
  expect(sent().messages[0].content.map(({ type }) => type)).toEqual(["tool_result", "text"]);
});

test.each([
  ["/embeddings", { attachments: ["notes.txt"] }, "attachments"],
  ["/embeddings", { stream: true }, "stream"],
  ["/responses", { background: true }, "background"],
  ["/responses", { input: [null] }, "input"],
  ["/messages", { messages: "Hello." }, "messages"],
  ["/chat/completions", { Model: "another" }, "Model"],
  ["/responses", { "bac\u212aground": true }, "ground"],
])("%s refuses %j", async (route, request, member) => {
  expect(await post(route, request)).toMatchObject({ status: 400, text: expect.stringContaining(`${member}:`) });
});

describe("ways out", () => {
  const LINK = "https://example.com/?data";
  const parts = (...content) => [{ role: "user", content }];
  const SEARCH = { tools: [{ type: "web_search" }] };

  test.each([
    ["/responses", SEARCH],
    ["/responses", { tools: [{ type: "namespace", tools: [{ type: "not_yet_invented" }] }] }],
    ["/responses", { tools: [{ type: "shell", environment: { type: "container_auto" } }] }],
    ["/responses", { input: [{ type: "additional_tools", tools: [{ type: "mcp" }] }] }],
    ["/responses", { store: true }],
    ["/responses", { input: [{ id: "msg_1" }] }],
    ["/chat/completions", { tools: [{ google_search: {} }] }],
    ["/chat/completions", { Store: true }],
    ["/responses", { tools: [{ type: "function", Type: "web_search" }] }],
    ["/chat/completions", { messages: parts({ image_url: { url: "data:,", URL: LINK } }) }],
    ["/responses", { toolſ: SEARCH.tools }],
    ["/responses", { previous_response_id: "resp_1" }],
    ["/responses", { conversation: "conv_1" }],
    ["/responses", { input: [{ type: "item_reference", id: "msg_1" }] }],
    ["/responses", { input: parts({ type: "input_file", file_url: LINK }) }],
    ["/responses", { input: [{ type: "function_call_output", output: [{ type: "input_image", image_url: LINK }] }] }],
    ["/messages", { tools: [{ type: "web_fetch_20250910", name: "web_fetch" }] }],
    ["/messages", { mcp_servers: [{ type: "url", url: LINK }] }],
    ["/messages", { thread: { type: "create" } }],
    ["/messages", { messages: parts({ type: "document", source: { type: "file", file_id: "file_1" } }) }],
    [
      "/messages/count_tokens",
      { messages: parts({ type: "tool_result", content: [{ source: { type: "url", url: LINK } }] }) },
    ],
    ["/embeddings", { messages: parts({ type: "image_url", image_url: { url: LINK } }) }],
    ["/chat/completions", { web_search_options: {} }],
    ["/chat/completions", { models: ["another"] }],
    ["/chat/completions", { messages: parts({ type: "file", file: { file_data: LINK } }) }],
  ])("%s with %j is open to a clean caller and closed to a tainted one", async (route, request) => {
    expect((await post(route, { model: "local", ...request })).status).toBe(200);
    await device.ok("posture", "reset", caller.name);
    const before = provider.seen.length;
    const { error } = (await post(route, { model: "local", ...request }, { from: tainted })).body;
    expect(error).toMatchObject({
      code: "network_closed",
      message: expect.stringMatching(/Send the query without an?/),
    });
    expect(provider.seen).toHaveLength(before);
  });

  test("the client's own tools, inline images and links in text are none", async () => {
    const schema = { properties: { image_url: { type: "string" }, tools: { type: "array" } } };
    const requests = {
      "/responses": {
        store: false,
        tools: [{ type: "namespace", tools: [{ type: "function", parameters: schema }] }, { type: "tool_search" }],
        input: parts(
          { type: "input_text", text: LINK },
          { type: "input_image", image_url: "data:image/png;base64,AA" },
        ),
      },
      "/messages": {
        tools: [{ name: "Fetch", input_schema: schema }, { type: "bash_20250124" }],
        messages: parts({ type: "tool_use", input: { page_url: LINK } }, { source: { type: "base64", data: "AA" } }),
      },
    };
    for (const [route, request] of Object.entries(requests))
      expect((await post(route, { model: "local", ...request }, { from: tainted })).status).toBe(200);
  });

  const image = (image_url) => ({ input: parts({ type: "input_image", image_url }) });
  const codeOf = async (from, request, route = "/responses") => (await post(route, request, { from })).body.error?.code;

  test("a link needs its host, and a provider's tool needs every host", async () => {
    const from = await device.caller(...GRANT, "--hosts", "example.com");
    const before = provider.seen.length;
    for (const request of [SEARCH, image("https://example.org/"), image("file:///etc/passwd"), image("example.com")])
      expect(await codeOf(from, request)).toBe("host_not_granted");
    expect(await codeOf(caller, image("http://10.0.0.1/"))).toBe("address_private");
    expect(provider.seen).toHaveLength(before);
    const { message } = (await post("/responses", SEARCH, { from })).body.error;
    expect(message).toContain(`postern grant ${from.name} --add --hosts '*'`);
    for (const request of [image(LINK), image(LINK), { store: true }])
      expect(await codeOf(from, request)).toBeUndefined();
  });

  test.each([
    ["/responses", { type: "response.output_item.added", item: { type: "web_search_call" } }],
    ["/messages", { type: "content_block_start", content_block: { type: "web_search_tool_result" } }],
  ])(
    "on %s, what a provider's tool has found is untrusted, and a tool that was not used is not",
    async (route, used) => {
      const from = await device.caller(...GRANT, "--hosts", "*");
      const search = () => codeOf(from, { ...SEARCH, stream: true }, route);
      streamed = (all) => [{ type: "response.output_item.added", item: { type: "function_call" } }, ...all];
      expect(await search()).toBeUndefined();
      streamed = (all) => [used, ...all];
      expect([await search(), await search()]).toEqual([undefined, "network_closed"]);
    },
  );

  test.each([
    ["/responses", image(LINK)],
    ["/chat/completions", { web_search_options: {} }],
  ])("%s with %j brings untrusted content", async (route, request) => {
    const from = await device.caller(...GRANT, "--hosts", "*");
    const ask = () => codeOf(from, request, route);
    expect([await ask(), await ask()]).toEqual([undefined, "network_closed"]);
  });

  test("a tainted caller's response is not stored by default", async () => {
    await post("/responses", { model: "local" }, { from: tainted });
    expect(sent().store).toBe(false);
  });

  test("they are closed to a query that taints by its own attachment, or that comes labelled", async () => {
    const before = provider.seen.length;
    const request = { model: "local", ...SEARCH };
    const attached = await post(
      "/responses",
      { ...request, attachments: ["customers/q3.csv"] },
      { from: await device.caller(...GRANT) },
    );
    const labelled = await post("/responses", request, { headers: { "postern-label": "confidential" } });
    expect([attached.body.error.code, labelled.body.error.code]).toEqual(["network_closed", "network_closed"]);
    expect(provider.seen).toHaveLength(before);
  });
});
