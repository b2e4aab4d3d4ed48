// The errors and odd answers of real providers.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, server, until } from "../rig/index.js";

const work = folder();
/** Each request takes the next of these, and the last stays. */
let script;
const provider = await server((response, request) =>
  (script.length > 1 ? script.shift() : script[0])(response, request),
);
const device = await Device.create({ models: { m: { url: provider.url } } });
await device.run(["secret", "set", "key"], { input: "a-stored-secret" });
await device.serve();
const GRANT = ["--role", "coder", "--write", work, "--models", "m"];
const [caller, laptop] = [await device.caller(...GRANT), await device.paired("laptop", ...GRANT)];

const json =
  (body, status = 200, headers = {}) =>
  (response) =>
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
const says = (message) => json({ choices: [{ message, finish_reason: "stop" }] });
const streams =
  (...deltas) =>
  (response) =>
    response.end(
      `${deltas.map((delta) => `data: ${JSON.stringify({ choices: [{ delta }] })}\n\n`).join("")}data:\n\ndata: [DONE]\n\n`,
    );
const FINE = says({ content: "Fine." });

async function relay(request = {}) {
  const before = provider.seen.length;
  const response = await caller.post("/v1/chat/completions", {
    messages: [{ role: "user", content: "Hi." }],
    ...request,
  });
  const [{ status, headers }, { error }] = [response, await response.json()];
  return { status, ...error, ...Object.fromEntries(headers), tries: provider.seen.length - before };
}

test.each([500, 408, 529])("one %s is tried again", async (status) => {
  script = [json({ error: "Oops." }, status), FINE];
  expect(await relay()).toMatchObject({ status: 200, tries: 2 });
});

test.each([
  ["a status in error.code", json({ error: { code: 400, message: "Its own words." } }), { status: 400 }],
  [
    "a status as text",
    json({ error: { code: "429", message: "Its own words." } }, 200, { "retry-after": "60" }),
    { status: 429 },
  ],
  [
    "a kind",
    json({ type: "error", error: { type: "invalid_request_error", message: "Its own words." } }),
    { status: 400 },
  ],
  [
    "the provider's words apart",
    json({ error: { code: 400, message: "Error", metadata: { raw: "Its own words." } } }),
    { status: 400 },
  ],
  [
    "no credit",
    json({ error: { code: "insufficient_quota", message: "Its own words." } }, 429),
    { code: "insufficient_quota", "x-should-retry": "false" },
  ],
  ["a wrong key", json({ error: { message: "Its own words." } }, 401), { status: 502, "x-should-retry": "false" }],
  ["advice not to retry", json({ error: "Its own words." }, 503, { "x-should-retry": "false" }), { status: 502 }],
  [
    "a wait in milliseconds",
    json({ error: "Its own words." }, 429, { "retry-after-ms": "59500" }),
    { "retry-after": "60" },
  ],
  [
    "a wait in an array's details",
    json([{ error: { message: "Its own words.", details: [{}, { retryDelay: "60s" }] } }], 429),
    { "retry-after": "60" },
  ],
  ["an object for a message", json({ object: "error", message: { detail: ["Its own words."] } }, 422), { status: 400 }],
])("an error with %s keeps its meaning and its words, and is sent once", async (_, behaviour, expected) => {
  script = [behaviour];
  for (const stream of [false, true])
    expect(await relay({ stream })).toMatchObject({
      ...expected,
      message: expect.stringContaining("Its own words."),
      tries: 1,
    });
});

test("content in parts is read as its text, without the thinking, and a secret across parts is redacted", async () => {
  const content = [
    { type: "thinking", thinking: [{ type: "text", text: "Hm." }] },
    { type: "text", text: "It is " },
    { type: "text", text: "so." },
  ];
  script = [says({ content })];
  expect(await caller.ok("model_query", { prompt: "Hi." })).toBe("It is so.");
  expect(await laptop.ok("send", "gateway", "Do it.")).toContain("It is so.");
  script = [
    streams({ content }, null, ...["a-stored", "-secret"].map((text) => ({ content: [{ type: "text", text }] }))),
  ];
  expect(await device.ok("ask", "Hi.")).toBe("It is so.[secret key]\n");
});

test("a server that ignores stream still answers a stream", async () => {
  script = [FINE];
  expect(await device.ok("ask", "Hi.")).toBe("Fine.\n");
});

test("a server that refuses stream_options streams, and is not sent them again", async () => {
  const refusal = json({ message: { detail: [{ type: "extra_forbidden", loc: ["body", "stream_options"] }] } }, 422);
  script = [
    (response, { body }) => (body.includes("stream_options") ? refusal : streams({ content: "Fine." }))(response),
  ];
  const before = provider.seen.length;
  for (const _ of [1, 2]) expect(await device.ok("ask", "Hi.")).toBe("Fine.\n");
  expect(provider.seen.length - before).toBe(3);
});

test("a coding run takes a tool call with no id and an object for arguments", async () => {
  script = [
    says({ tool_calls: [{ function: { name: "file_write", arguments: { path: "odd", content: "x" } } }] }),
    FINE,
  ];
  await laptop.ok("send", "gateway", "Do it.");
  expect(fs.readFileSync(`${work}/odd`, "utf8")).toBe("x");
  const [called, result] = JSON.parse(provider.seen.at(-1).body).messages.slice(-2);
  expect([called.tool_calls[0].id, result.tool_call_id]).toEqual([expect.any(String), called.tool_calls[0].id]);
});

test("a coding run waits out a Retry-After and goes on, unless that would outlast it", async () => {
  script = [json({ error: "Slow down." }, 429, { "retry-after": "600" }), FINE];
  const [, id] = /"id":"([^"]+)"/.exec(await caller.ok("coding_submit", { goal: "Do it." }));
  await until(async () => (await caller.ok("coding_status", { id, wait_s: 0 })).includes("Asking again in 600 s"));
  await device.clock.advance(600_000);
  expect(await caller.ok("coding_status", { id })).toContain("Fine.");

  script = [json({ error: "Slow down." }, 429, { "retry-after": "86400" })];
  const { code, stdout, stderr } = await laptop.run(["send", "gateway", "Do it."]);
  expect([code, stdout + stderr]).toEqual([1, expect.stringContaining("Try again in 86400 s")]);
});

test.each([
  ["/v1?api-version=1", "/v1/models?api-version=1", "/v1/chat/completions?api-version=1"],
  [
    "/openai/deployments/mine/chat/completions?api-version=1",
    "/openai/models?api-version=1",
    "/openai/deployments/mine/chat/completions?api-version=1",
  ],
  ["/v1/messages/", "/v1/models", "/v1/chat/completions"],
])("a url that ends in %s suits doctor and queries", { tags: "slow" }, async (end, list, chat) => {
  const routes = { [list]: json({ data: [{ id: "big" }] }), [chat]: FINE };
  script = [(response, { url }) => (routes[url] ?? json({}, 404))(response)];
  device.configure({ models: { m: { url: provider.url + end, model: "big", secret: "key" } } });
  expect((await device.run(["doctor"])).stdout).toContain("m answers");
  expect(await caller.ok("model_query", { prompt: "Hi." })).toBe("Fine.");
  expect(provider.seen.at(-1).headers["api-key"]).toBe(end.includes("api-version") ? "a-stored-secret" : undefined);
});
