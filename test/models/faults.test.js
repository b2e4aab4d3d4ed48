import { once } from "node:events";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, scriptedModel, server, until } from "../rig/index.js";

const SECRET = "sk-a-stored-secret";
const work = folder({ "customers/q3.csv": "a customer row" });
let behave;
const upstream = await server((response, request) => behave(response, JSON.parse(request.body)));
const [spare, gone] = [await scriptedModel("the spare answers"), await server(() => {})];
gone.close();
const device = await Device.create({
  labels: [{ path: `${work}/customers`, level: "confidential" }],
  models: {
    main: { url: upstream.url },
    slow: { url: upstream.url, timeout: "0.3s" },
    down: { url: gone.url },
    backed: { url: gone.url, clearance: "secret", fallback: "spare" },
    spare: { url: spare.url },
  },
});
await device.run(["secret", "set", "key"], { input: SECRET });
await device.serve({}, { ownProcess: true });
const GRANT = ["--tools", "model_query", "--read", work, "--models", "*", "--clearance", "confidential"];
const caller = await device.caller(...GRANT);
const { completions } = new OpenAI({
  baseURL: `${device.url}/v1`,
  apiKey: "unused",
  fetch: caller.fetch,
  maxRetries: 0,
}).chat;

const messages = [{ role: "user", content: "Hello." }];
const json = (response, body, status = 200, headers = {}) =>
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
const events = (response, ...chunks) =>
  response
    .setHeader("content-type", "text/event-stream")
    .write(chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join(""));
const delta = (fields, finish_reason = null) => ({ choices: [{ index: 0, delta: fields, finish_reason }] });
const ANSWER = { choices: [{ index: 0, message: { role: "assistant", content: "fine" }, finish_reason: "stop" }] };
const USAGE = { prompt_tokens: 7, completion_tokens: 5, total_tokens: 12 };

async function streamed(request = {}) {
  const chunks = [];
  for await (const chunk of await completions.create({ model: "main", messages, stream: true, ...request }))
    chunks.push(chunk);
  return chunks;
}
async function tries(work) {
  const before = upstream.seen.length;
  await work();
  return upstream.seen.length - before;
}

test("tool calls, images and unknown fields pass through unchanged", async () => {
  const request = {
    model: "main",
    messages: [
      { role: "user", content: [{ type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } }], odd: 1 },
    ],
    tools: [{ type: "function", function: { name: "f", parameters: {} } }],
    novel: { nested: [null, 1.5] },
  };
  const reply = {
    novel: true,
    choices: [{ index: 0, message: { tool_calls: [{ id: "1", function: { name: "f", arguments: "{}" } }] } }],
  };
  behave = (response) => json(response, reply);
  expect(await completions.create(request)).toEqual({ ...reply, postern: expect.anything() });
  expect(JSON.parse(upstream.seen.at(-1).body)).toEqual(request);
});

test("a stored secret is redacted from the prompt, and from an answer that splits it across chunks", async () => {
  const call = (text) => ({ tool_calls: [{ index: 0, function: { arguments: text } }] });
  behave = (response) => {
    events(
      response,
      ...["It is sk-a-", "stored", "-secret, or sk"].flatMap((text) => [delta({ content: text }), delta(call(text))]),
    );
    response.end("data: [DONE]\n\n");
  };
  const deltas = (await streamed({ messages: [{ role: "user", content: `Is it ${SECRET}?` }] })).map(
    ({ choices }) => choices[0].delta,
  );
  expect(upstream.seen.at(-1).body).toContain("Is it [secret key]?");
  expect(deltas.map(({ content }) => content ?? "").join("")).toBe("It is [secret key], or sk");
  expect(deltas.map(({ tool_calls }) => tool_calls?.[0].function.arguments ?? "").join("")).toBe(
    "It is [secret key], or sk",
  );
});

test.each([
  ["down", "down", undefined, { status: 502, code: "upstream_down" }],
  ["slow", "slow", () => {}, { status: 504, code: "upstream_slow" }],
  [
    "out of context",
    "main",
    (response) => json(response, { error: { code: 400, type: "exceed_context_size_error", message: "too big" } }, 400),
    { status: 400, code: "context_length_exceeded" },
  ],
  [
    "a web page",
    "main",
    (response) => response.end("<html>"),
    { status: 502, message: expect.stringContaining("not an OpenAI answer") },
  ],
])("an upstream that is %s is an error in OpenAI's shape", async (_, model, behaviour, error) => {
  behave = behaviour;
  await expect(completions.create({ model, messages })).rejects.toMatchObject(error);
});

test("a short Retry-After is waited out, and a long one is passed on", async () => {
  const busy = (seconds) => (response) =>
    json(response, { error: { message: "slow down" } }, 429, { "retry-after": seconds });
  behave = (response) => {
    behave = (next) => json(next, ANSWER);
    busy("0")(response);
  };
  expect(await tries(() => completions.create({ model: "main", messages }))).toBe(2);
  behave = busy("90");
  const error = await completions.create({ model: "main", messages }).catch((error) => error);
  expect([error.status, error.headers.get("retry-after")]).toEqual([429, "90"]);
});

test("a stream that is cut short ends in an error, and is not sent again", async () => {
  behave = (response) => {
    events(response, delta({ content: "half" }));
    response.end();
  };
  expect(await tries(() => expect(streamed()).rejects.toMatchObject({ code: "upstream_cut" }))).toBe(1);
});

test.each([true, false])("a caller that disconnects cancels the query upstream (streaming: %s)", async (stream) => {
  let closed;
  behave = (response) => {
    closed = once(response, "close");
    if (stream) events(response, delta({ content: "one" }));
  };
  const leaving = new AbortController();
  const answer = caller
    .post("/v1/chat/completions", { model: "main", messages, stream }, {}, leaving.signal)
    .catch(() => {});
  await (stream ? answer : until(() => closed !== undefined));
  leaving.abort();
  await expect(closed).resolves.toEqual([]);
});

test("a fallback is used only if it is cleared too", { tags: "slow" }, async () => {
  const own = await device.caller(...GRANT);
  expect(await own.ok("model_query", { prompt: "Hello.", model: "backed" })).toContain("the spare answers");
  const refused = await own.call("model_query", {
    prompt: "Hello.",
    model: "backed",
    attachments: ["customers/q3.csv"],
  });
  expect([refused.isError, refused.text]).toEqual([true, expect.stringContaining("fallback was not used")]);
  expect(spare.seen).toHaveLength(1);
});

test("usage is journaled, also of a stream, and a grant's daily cap holds across a crash", {
  tags: "slow",
}, async () => {
  behave = (response, { stream, stream_options }) => {
    if (!stream) return json(response, { ...ANSWER, usage: USAGE });
    events(
      response,
      delta({ content: "fine" }, "stop"),
      ...(stream_options.include_usage ? [{ choices: [], usage: USAGE }] : []),
    );
    response.end("data: [DONE]\n\n");
  };
  const [only, ...more] = await streamed();
  expect(more).toEqual([]);
  expect((await streamed({ stream_options: { include_usage: true } })).at(-1).usage).toEqual(USAGE);
  const outcome = (await device.journal()).find(({ id, kind }) => id === only.postern.verdict.id && kind === "outcome");
  expect(outcome.notes).toEqual({ model: "main", prompt_tokens: 7, completion_tokens: 5 });

  const capped = await device.caller(...GRANT, "--limits", "tokens_per_day=20");
  for (const _ of [12, 24]) await capped.ok("model_query", { prompt: "Hello." });
  await device.stop("SIGKILL");
  await device.serve();
  expectDenied(await capped.call("model_query", { prompt: "Hello." }), "scope", "tokens_spent");
});
