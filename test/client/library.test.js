// The package's export, found by the package's name, with the three official clients.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { SendMessageRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { atEnd, Device, folder, handy, scriptedModel, server } from "../rig/index.js";

const root = fileURLToPath(new URL("../..", import.meta.url));
const project = folder({
  "right.mts": `import { signingFetch } from "postern";
    const gateway = signingFetch("gateway", { home: "x" });
    export const both: [typeof fetch, string] = [gateway, gateway.url];
    // @ts-expect-error: it needs a peer
    signingFetch();`,
});
fs.mkdirSync(`${project}/node_modules`);
fs.symlinkSync(root, `${project}/node_modules/postern`);
const { signingFetch } = await import(createRequire(`${project}/`).resolve("postern"));

const elsewhere = await server((response) => response.end());
const model = await scriptedModel("An answer in words.");
const device = await Device.serving({ publicUrl: elsewhere.url, models: { m: { url: model.url } } });
const work = folder({ "notes.txt": "a plain note\n" });
const laptop = await device.paired("laptop", "--tools", "file_read,model_query", "--read", work, "--models", "m");
const gateway = signingFetch("gateway", { home: laptop.home });

test("importing it runs nothing, and it has types", () => {
  const run = (program, ...args) => spawnSync(program, args, { cwd: project, encoding: "utf8" });
  const script = 'console.log(Object.keys(await import("postern")).join())';
  expect(run(process.execPath, "--input-type=module", "-e", script)).toMatchObject({
    status: 0,
    stdout: "signingFetch\n",
    stderr: "",
  });
  const checked = run(`${root}node_modules/.bin/tsc`, "--noEmit", "--strict", "--module", "nodenext", "right.mts");
  expect([checked.status, checked.stdout]).toEqual([0, ""]);
});

test("the MCP client", async () => {
  const client = new Client({ name: "program", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(`${gateway.url}/mcp`), { fetch: gateway }));
  atEnd(() => client.close());
  expect(handy(await client.callTool({ name: "file_read", arguments: { path: "notes.txt" } })).text).toContain(
    "a plain note",
  );
});

test("the A2A client, though the card names another address", async () => {
  const client = await new ClientFactory({
    cardResolver: new DefaultAgentCardResolver({ fetchImpl: gateway }),
    transports: [new JsonRpcTransportFactory({ fetchImpl: gateway })],
  }).createFromUrl(gateway.url);
  const parts = [{ data: { tool: "file_read", arguments: { path: "notes.txt" } } }];
  const task = await client.sendMessage(
    SendMessageRequest.fromJSON({ message: { messageId: "1", role: "ROLE_USER", parts } }),
  );
  expect(task.status.state).toBe(TaskState.TASK_STATE_COMPLETED);
  expect(elsewhere.seen).toEqual([]);
});

test("the OpenAI client, streaming", async () => {
  const openai = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "unused", fetch: gateway, maxRetries: 0 });
  const messages = [{ role: "user", content: "Hi" }];
  let answer = "";
  for await (const { choices } of await openai.chat.completions.create({ model: "m", messages, stream: true }))
    answer += choices[0]?.delta.content ?? "";
  expect(answer).toBe("An answer in words.");
});

test("it takes a Request, and a refusal has a code", async () => {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" });
  const ping = () =>
    gateway(
      new Request(`${gateway.url}/mcp`, { method: "POST", headers: { "content-type": "application/json" }, body }),
    );
  expect((await (await ping()).json()).result).toEqual({});
  await device.ok("revoke", "laptop");
  await expect(ping()).rejects.toMatchObject({ code: "grant_missing" });
  expect(() => signingFetch("gatewy", { home: laptop.home })).toThrow("pinned: gateway");
});
