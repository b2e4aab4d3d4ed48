// A model's answer counts as a success only if it is whole, and arrives as it was sent.
import fs from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { Device, expectDenied, folder, server } from "../rig/index.js";

const BIG = "1234567890123456789";
const work = folder();
let behave;
const upstream = await server((response, { body }) => behave(response, JSON.parse(body)));
const device = await Device.serving({ models: { m: { url: upstream.url } } });
const GRANT = ["--role", "coder", "--write", work, "--models", "m"];
const [caller, laptop] = [await device.caller(...GRANT), await device.paired("laptop", ...GRANT)];

const messages = [{ role: "user", content: "Hello." }];
const event = (chunk) => `data: ${JSON.stringify(chunk)}\n\n`;
const DONE = "data: [DONE]\n\n";
const relay = async (request = {}, from = caller) =>
  (await from.post("/v1/chat/completions", { messages, ...request })).text();
const contentOf = (stream) =>
  [...stream.matchAll(/^data: (\{.*)/gm)].map(([, data]) => JSON.parse(data).choices[0].delta.content);

function answers(message, finish_reason = "stop", usage = undefined) {
  behave = (response, { stream }) => {
    const choices = [{ index: 0, [stream ? "delta" : "message"]: message, finish_reason }];
    response.end(stream ? event({ choices, usage }) + DONE : JSON.stringify({ choices, usage }));
  };
}
const writes = (args) => ({ tool_calls: [{ id: "c", function: { name: "file_write", arguments: args } }] });

describe.each([
  ["length", { content: "The first half" }, "length"],
  ["content_filter", { content: null }, "content_filter"],
  ["error", { content: "" }, "error"],
  ["insufficient_system_resource", { content: "The first half" }, "insufficient_system_resource"],
  ["refusal: I will not", { content: null, refusal: "I will not." }, "stop"],
  ["no text", { content: "" }, "stop"],
])("an answer that ends with %s", (said, message, reason) => {
  test("fails model_query, a plain-text task and ask, which say so", async () => {
    answers(message, reason);
    const result = await caller.call("model_query", { prompt: "Hello." });
    expect([result.isError, result.text]).toEqual([true, expect.stringContaining(said)]);
    expect(result.text).toContain(message.content ?? "");
    for (const { code, stdout, stderr } of await Promise.all([
      laptop.run(["send", "gateway", "Do it."]),
      laptop.run(["ask", "Hello.", "--peer", "gateway"]),
      device.run(["ask", "Hello."]),
    ]))
      expect([code, stdout + stderr]).toEqual([1, expect.stringContaining(said)]);
  });

  test("passes through the relay as the provider said it", async () => {
    answers(message, reason);
    expect(JSON.parse(await relay()).choices).toEqual([{ index: 0, message, finish_reason: reason }]);
    expect(await relay({ stream: true })).toContain(
      JSON.stringify({ index: 0, delta: message, finish_reason: reason }),
    );
  });
});

test("a coding run makes no tool call of an answer that was cut short", async () => {
  answers(writes('{"path":"cut.txt","content":"half"}'), "length");
  expect((await laptop.run(["send", "gateway", "Do it."])).code).toBe(1);
  expect(fs.existsSync(`${work}/cut.txt`)).toBe(false);
});

test("a model's tool call with a number that would be rounded is refused, and the model is told", async () => {
  behave = (response, request) => {
    const message = request.messages.length > 2 ? { content: "Done." } : writes(`{"path":"a","content":${BIG}}`);
    response.end(JSON.stringify({ choices: [{ message }] }));
  };
  await laptop.ok("send", "gateway", "Do it.");
  expect(JSON.parse(upstream.seen.at(-1).body).messages.at(-1).content).toContain(`${BIG} cannot be passed on`);
});

test("a stream is cut short if any of its choices has not ended, or it has none", async () => {
  const choices = [0, 1].map((index) => ({ index, delta: { content: "a" }, finish_reason: index ? null : "stop" }));
  for (const body of [event({ choices }), DONE]) {
    behave = (response) => response.end(body);
    expect(await relay({ stream: true })).toContain("upstream_cut");
  }
});

describe("tokens_per_day", () => {
  const long = { content: "word ".repeat(1000) };
  const early = { choices: [{ delta: {} }], usage: { prompt_tokens: 5, completion_tokens: 1, total_tokens: 6 } };
  const short = (usage) => () => answers({ content: "Yes." }, "stop", usage);
  test.each([
    ["thinking only in the total", short({ prompt_tokens: 5, completion_tokens: 5, total_tokens: 251_000 })],
    ["only a total", short({ total_tokens: 251_000 })],
    [
      "thinking only in the details",
      short({ prompt_tokens: 5, completion_tokens: 5, completion_tokens_details: { reasoning_tokens: 9000 } }),
    ],
    ["no usage", () => answers(long)],
    ["a usage of zeros", () => answers(long, "stop", { prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 })],
    [
      "a stream that is cut after an early count",
      () => (behave = (response) => response.end(event(early) + event({ choices: [{ delta: long }] }))),
    ],
    [
      "an error that reports its usage",
      () => (behave = (response) => response.end(event({ error: "Failed.", usage: { total_tokens: 9000 } }))),
    ],
  ])("counts %s", async (_, arrange) => {
    const capped = await device.caller(...GRANT, "--limits", "tokens_per_day=1000");
    arrange();
    await relay({ stream: true }, capped);
    expectDenied(await capped.call("model_query", { prompt: "Hello." }), "scope", "tokens_spent");
  });
});

test.each([false, true])("the relay passes numbers and lone surrogates both ways (streaming: %s)", async (stream) => {
  const members = `"seed":${BIG},"odd":[0.1,1e999,{"maximum":9223372036854775807},"\\ud83d"]`;
  const answer = `{"choices":[{"finish_reason":"stop",${members}}]}`;
  behave = (response) => response.end(stream ? `data: ${answer}\n\n` : answer);
  const response = await caller.post("/v1/chat/completions", `{"messages":[{}],"stream":${stream},${members}}`);
  expect(await response.text()).toContain(members);
  expect(upstream.seen.at(-1).body).toContain(members);
});

test("a character that a stream splits, in bytes or between chunks, arrives whole", async () => {
  const chunks = ["表\ud83d", "\ude00"].map((content) => event({ choices: [{ delta: { content } }] }));
  behave = async (response) => {
    for (const byte of Buffer.from(chunks.join("") + DONE)) await nextTurn(response.write(Buffer.of(byte)));
    response.end();
  };
  expect(contentOf(await relay({ stream: true }))).toEqual(["表", "😀"]);
  expect(await device.ok("ask", "Hello.")).toBe("表😀\n");
});

test.each([
  ["not UTF-8", Buffer.from('{"choices":[{"message":{"content":"café"}}]}', "latin1")],
  ["over 500000 values", `{"choices":[${Array(600_000).fill("{}")}]}`],
  ["nested past 64", "[".repeat(6_000_000)],
])("an answer that is %s is an error", async (said, body) => {
  behave = (response) => response.end(body);
  const result = await caller.call("model_query", { prompt: "Hello." });
  expect([result.isError, result.text]).toEqual([true, expect.stringContaining(said)]);
});
