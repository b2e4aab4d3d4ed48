import OpenAI from "openai";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, scriptedModel, server } from "../rig/index.js";

const KEY = "provider-key-0123456789";
const work = folder({ "notes.txt": "a plain note", ".env": "TOKEN=hidden", "customers/q3.csv": "a customer row" });
const outside = folder({ "other.txt": "outside the grant" });
const [cloud, local] = [await scriptedModel("the cloud answers"), await scriptedModel("the local one answers")];
const echo = await server((response, { headers }) => response.writeHead(401).end(`bad key: ${headers.authorization}`));
const device = await Device.create({
  labels: [{ path: `${work}/customers/**`, level: "confidential" }],
  models: {
    cloud: { url: `${cloud.url}/v1`, model: "big-1", secret: "cloud-key" },
    local: { url: `${local.url}/v1`, clearance: "secret" },
    echo: { url: echo.url, secret: "cloud-key" },
  },
});
await device.run(["secret", "set", "cloud-key"], { input: `${KEY}\r\n` });
await device.serve();

const GRANT = ["--tools", "model_query", "--read", work, "--models", "cloud,local,echo", "--clearance", "confidential"];
const attachments = ["notes.txt", "customers/q3.csv", ".env", `${outside}/other.txt`];
const messages = [{ role: "user", content: "Summarise." }];
const openai = (caller) =>
  new OpenAI({ baseURL: `${device.url}/v1`, apiKey: "unused", fetch: caller.fetch, maxRetries: 0 });

function expectOnlyTheNoteSent() {
  const { body, headers } = cloud.seen.at(-1);
  expect(body).toContain("a plain note");
  expect(body).not.toMatch(/customer row|hidden|outside the grant|attachments/);
  expect([JSON.parse(body).model, headers.authorization]).toEqual(["big-1", `Bearer ${KEY}`]);
}

test("an attachment goes only if caller and model are both cleared, and a withheld one moves nothing", async () => {
  const caller = await device.caller(...GRANT);
  const answer = await caller.ok("model_query", { prompt: "Summarise.", model: "cloud", attachments });
  expect(answer).toContain("the cloud answers");
  expect(answer).toMatch(/q3\.csv: .*the model cloud is cleared for internal/);
  expect(answer).toMatch(/\.env: .*your clearance is confidential/);
  expect(answer).toMatch(/other\.txt: .*outside your readable folders/);
  expectOnlyTheNoteSent();
  expect(await caller.ok("whoami")).toContain("Posture: clean");
});

test("an answer carries the label of what went into it", async () => {
  const caller = await device.caller(...GRANT);
  await caller.ok("model_query", { prompt: "Summarise.", model: "local", attachments: ["customers/q3.csv"] });
  expect(local.seen.at(-1).body).toContain("a customer row");
  expectDenied(await caller.call("model_query", { prompt: "Again.", model: "cloud" }), "posture", "model_not_cleared");
  expect(await caller.ok("model_query", { prompt: "Again." })).toContain("the local one answers");
});

test("the official OpenAI client works, streamed or not", async () => {
  const client = openai(await device.caller(...GRANT));
  expect((await client.models.list()).data.map(({ id }) => id)).toEqual(["cloud", "local", "echo"]);
  const completion = await client.chat.completions.create({ model: "cloud", messages, attachments });
  expect(completion.choices[0].message.content).toBe("the cloud answers");
  expect(completion.postern.withheld.map(({ path }) => path)).toEqual(attachments.slice(1));

  const chunks = [];
  for await (const chunk of await client.chat.completions.create({
    model: "cloud",
    messages,
    attachments,
    stream: true,
  }))
    chunks.push(chunk);
  expect(chunks.map(({ choices }) => choices[0].delta.content ?? "").join("")).toBe("the cloud answers");
  expect(chunks.map(({ postern }) => postern?.verdict.decision).filter(Boolean)).toEqual(["allow"]);
  expectOnlyTheNoteSent();
});

test("a model that is not granted is a 403, and is never called", async () => {
  const client = openai(await device.caller("--tools", "model_query", "--models", "local"));
  const before = cloud.seen.length;
  await expect(client.chat.completions.create({ model: "cloud", messages })).rejects.toMatchObject({
    status: 403,
    code: "model_not_granted",
  });
  expect(cloud.seen).toHaveLength(before);
});

test("ask works on the device, where it keeps no posture, and through a peer", async () => {
  await device.ok("ask", "Summarise.", "--model", "local", "--attach", `${work}/customers/q3.csv`);
  const files = [`${work}/notes.txt`, `${work}/customers/q3.csv`, `${device.home}/config/postern.jsonc`].flatMap(
    (file) => ["--attach", file],
  );
  const laptop = await device.paired("laptop", ...GRANT);
  for (const [who, flags] of [
    [device, []],
    [laptop, ["--peer", "gateway"]],
  ]) {
    const { code, stdout, stderr } = await who.run(["ask", "Summarise.", "--model", "cloud", ...files, ...flags]);
    expect([code, stdout]).toEqual([0, "the cloud answers\n"]);
    expect(stderr).toMatch(/Withheld .*q3\.csv.*\nWithheld .*postern's own home/);
    expectOnlyTheNoteSent();
  }
});

test("the provider's key appears nowhere, even when the provider echoes it", async () => {
  const result = await (await device.caller(...GRANT)).call("model_query", { prompt: "Hello.", model: "echo" });
  expect([result.isError, result.text]).toEqual([true, expect.stringContaining("401")]);
  expect(JSON.stringify([result, await device.journal(), device.log])).not.toContain(KEY);
});

test("with no model named, a query goes to the first that is cleared for its attachments", async () => {
  const caller = await device.caller(...GRANT);
  expect(await caller.ok("model_query", { prompt: "Summarise.", attachments: ["notes.txt"] })).toBe(
    "the cloud answers",
  );
  const { text, verdict } = await caller.call("model_query", { prompt: "Summarise.", attachments: ["."] });
  expect(text).toMatch(/^Withheld \.: .*1 entry that you may not read.*the local one answers\n.*taints you/s);
  expect(local.seen.at(-1).body).toMatch(/a customer row.*a plain note/);
  const records = (await device.journal()).filter(({ id }) => id === verdict.id);
  expect(records[0].effects).toEqual([expect.objectContaining({ kind: "model", name: "local" })]);
  expect(JSON.stringify(records)).not.toContain("cloud");
});

test("check names the model that the attachments would choose, and reads and records nothing", async () => {
  const caller = await device.caller(...GRANT);
  const query = JSON.stringify({ prompt: "Summarise.", attachments });
  const checked = await device.ok("check", caller.name, "model_query", query, "--json");
  expect([checked.includes("local"), checked.includes("cloud")]).toEqual([true, false]);
  expect(await caller.ok("whoami")).toContain("Posture: clean");
  expect((await device.journal("--caller", caller.name)).filter(({ kind }) => kind === "effect")).toEqual([]);
});

test("a dry run shows what would be sent and withheld, sends nothing and taints nobody", async () => {
  const laptop = await device.paired("careful", ...GRANT);
  const before = cloud.seen.length + local.seen.length;
  const dry = (...flags) =>
    laptop.ok("ask", "Summarise.", "--peer", "gateway", "--dry-run", "--attach", work, ...flags);
  expect(await dry("--model", "cloud")).toMatch(
    /go to cloud.*Would send \S+notes\.txt \(internal, 12 bytes\).*Would withhold \S+q3\.csv/s,
  );
  expect(await dry()).toMatch(/go to local.*Would send \S+q3\.csv \(confidential/s);
  expect(await device.ok("ask", "Summarise.", "--dry-run", "--attach", `${work}/.env`)).toContain("(secret, 12 bytes)");
  expect(cloud.seen.length + local.seen.length).toBe(before);
  expect(await laptop.ok("call", "gateway", "whoami")).toContain("Posture: clean");
});

test("streams share one connection to the model, and one that stays open after its end is not waited for", async () => {
  const ports = new Set();
  let ends = true;
  const model = await server((response) => {
    ports.add(response.socket.remotePort);
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.write('data: {"choices":[{"delta":{"content":"hi"}}]}\n\ndata: [DONE]\n\n');
    if (ends) setTimeout(() => response.end(), 2);
  });
  const own = await Device.serving({ models: { one: { url: model.url } } });
  const caller = await own.caller("--tools", "model_query", "--models", "one");
  const ask = async () =>
    expect(await (await caller.post("/v1/chat/completions", { messages, stream: true })).text()).toMatch(/hi.*DONE/s);
  for (let count = 0; count < 6; count++) await ask();
  expect(ports.size).toBeLessThan(4);
  ends = false;
  await ask();
});
