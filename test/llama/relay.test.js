import OpenAI from "openai";
import { expect, test } from "vitest";
import { atEnd, Device, folder } from "../rig/index.js";
import { llamaServer } from "./server.js";

const llama = await llamaServer(folder());
atEnd(llama.stop);
const device = await Device.serving({ models: { local: { url: llama.url } } });
const caller = await device.caller(
  "--tools",
  "model_query",
  "--models",
  "local",
  "--read",
  folder({ "notes.txt": "a note ".repeat(20) }),
);
const { completions } = new OpenAI({
  baseURL: `${device.url}/v1`,
  apiKey: "unused",
  fetch: caller.fetch,
  maxRetries: 0,
}).chat;
const query = { model: "local", max_tokens: 5, temperature: 0, messages: [{ role: "user", content: "Hello." }] };

test("a completion comes through, and an attachment reaches the model", async () => {
  const [plain, attached] = [
    await completions.create(query),
    await completions.create({ ...query, attachments: ["notes.txt"] }),
  ];
  expect(plain.choices[0].message.content).toBe("zzzzz");
  expect(attached.usage.prompt_tokens).toBeGreaterThan(plain.usage.prompt_tokens + 100);
});

test("a stream comes through with no empty chunk, and the server's own count is journaled", async () => {
  const chunks = [];
  for await (const chunk of await completions.create({ ...query, stream: true })) chunks.push(chunk);
  expect(chunks.map(({ choices }) => choices[0].delta.content ?? "").join("")).toBe("zzzzz");
  const { notes } = (await device.journal()).find(
    ({ id, kind }) => kind === "outcome" && id === chunks[0].postern.verdict.id,
  );
  expect(notes).toEqual({ model: "local", prompt_tokens: expect.any(Number), completion_tokens: 5 });
});

test.each([false, true])("context overflow is named (streaming: %s)", async (stream) => {
  const messages = [{ role: "user", content: "long ".repeat(2000) }];
  await expect(completions.create({ ...query, messages, stream })).rejects.toMatchObject({
    status: 400,
    code: "context_length_exceeded",
  });
});

test.each([
  ["/v1/responses", { input: "Hello.", max_output_tokens: 5 }, "response.completed"],
  ["/v1/messages", { messages: query.messages, max_tokens: 5 }, "message_stop"],
])("%s comes through, streamed or not, with the server's own count", async (route, request, last) => {
  for (const stream of [false, true]) {
    const text = await (await caller.post(route, { ...request, temperature: 0, stream })).text();
    expect(text).toMatch(stream ? new RegExp(`"z".*event: ${last}\\n[^\\n]+\\n\\n$`, "s") : "zzzzz");
    const { notes } = (await device.journal()).findLast(({ kind }) => kind === "outcome");
    expect([notes.completion_tokens, notes.usage]).toEqual([5, undefined]);
  }
});

test("tokens are counted, and a server that was started without embeddings is said to lack them", async () => {
  const counted = await caller.post("/v1/messages/count_tokens", { messages: query.messages });
  expect((await counted.json()).input_tokens).toBeGreaterThan(5);
  expect((await (await caller.post("/v1/embeddings", { input: "Hello." })).json()).error.code).toBe(
    "route_unsupported",
  );
});
