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
