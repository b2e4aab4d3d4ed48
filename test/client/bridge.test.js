import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import readline from "node:readline";
import { Client as NewClient } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OldStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import { createSigner, httpbis } from "http-message-signatures";
import { describe, expect, test } from "vitest";
import { atEnd, BUNDLE, Device, digestOf, folder, handy, keyPair, server, until } from "../rig/index.js";

const info = { name: "editor", version: "1" };
const ERAS = {
  current: [() => new NewClient(info, { versionNegotiation: { mode: { pin: "2026-07-28" } } }), StdioClientTransport],
  old: [() => new OldClient(info), OldStdio],
};

async function editorOn(laptop, era = "old") {
  const [make, Transport] = ERAS[era];
  const client = make();
  const heard = [];
  client.fallbackNotificationHandler = async ({ method }) => void heard.push(method);
  const args = [BUNDLE, "mcp", "gateway", "--home", laptop.home];
  await client.connect(new Transport({ command: process.execPath, args, stderr: "ignore" }));
  atEnd(() => client.close());
  if (era === "current") await client.listen({ toolsListChanged: true });
  return {
    client,
    tools: async () => (await client.listTools()).tools.map(({ name }) => name).sort(),
    call: async (name, args = {}, options = {}) =>
      handy(await client.callTool({ name, arguments: args }, ...(era === "old" ? [undefined, options] : [options]))),
    async toldOf(change) {
      heard.length = 0;
      await change();
      await until(() => heard.includes("notifications/tools/list_changed"), 20_000);
    },
  };
}

async function setUp(tools = "file_read") {
  const work = folder({ "notes.txt": "a plain note\n" });
  const device = await Device.spawned();
  return { work, device, laptop: await device.paired("laptop", "--tools", tools, "--write", work) };
}

const resultWith = (value) => (id) =>
  `{"jsonrpc":"2.0","id":${id},\ndata: "result":{"resultType":"complete","content":[],"structuredContent":{"v":${value}}}}`;
/** The stand-in's tools that answer with a stream. */
const STREAMED = {
  fine: resultWith("12"),
  inexact: resultWith("1234567890123456789"),
  deep: resultWith(`${"[".repeat(100)}${"]".repeat(100)}`),
  wide: resultWith(`[${"{},".repeat(600_000)}{}]`),
};

/** A laptop whose gateway is a stand-in with a prompt, and a tool whose answer no editor could take. */
async function laptopOfOddPeer() {
  const { jwk, privateKey } = keyPair();
  const mcp = createMcpHandler(() => {
    const odd = new Server(info, { capabilities: { tools: {}, prompts: {} } });
    odd.setRequestHandler("tools/list", () => ({ tools: [] }));
    odd.setRequestHandler("tools/call", ({ params }) =>
      params.name === "id"
        ? { content: [], structuredContent: { id: "BIG" } }
        : { content: [{ type: "text", text: "x".repeat(11 << 20) }] },
    );
    odd.setRequestHandler("prompts/list", () => ({ prompts: [{ name: "triage" }] }));
    odd.setRequestHandler("prompts/get", ({ params }) => ({
      messages: [{ role: "user", content: { type: "text", text: `Look at ${params.arguments.unit}.` } }],
    }));
    return odd;
  });
  const peer = await server(async (response, seen) => {
    if (seen.headers["mcp-method"] === "subscriptions/listen") return response.writeHead(404).end();
    const request = { ...seen, url: peer.url + seen.url };
    const answer = await mcp.fetch(new Request(request.url, request));
    const json = (await answer.text()).replace('"BIG"', "1234567890123456789");
    const streamed = STREAMED[seen.headers["mcp-name"]]?.(JSON.parse(seen.body).id);
    const body = streamed ? `: a comment\n\ndata: ${streamed}\n\n` : json;
    const headers = {
      "content-type": streamed ? "text/event-stream" : answer.headers.get("content-type"),
      ...(!streamed && { "content-digest": digestOf(body) }),
      "postern-epoch": "1",
    };
    const signing = {
      key: createSigner(privateKey, "ed25519", jwk.kid),
      name: "postern",
      fields: ["@status", "signature-input;req", "postern-epoch", ...(streamed ? [] : ["content-digest"])],
      params: ["created", "keyid", "tag"],
      paramValues: { tag: "postern-1" },
    };
    const head = await httpbis.signMessage(signing, { status: answer.status, headers }, request);
    response.writeHead(head.status, head.headers).end(body);
  });
  const laptop = await Device.create();
  await laptop.pin("gateway", jwk, "--url", peer.url);
  return laptop;
}

const recordsOf = async (device, kind) => (await device.journal()).filter((record) => record.kind === kind);
const FOLLOW = { path: "notes.txt", offset: 2, follow_s: 20 };

test("a peer's streamed JSON is checked as a whole answer is, by the bridge and by call", async () => {
  const laptop = await laptopOfOddPeer();
  const { call } = await editorOn(laptop);
  expect((await call("fine")).structuredContent).toEqual({ v: 12 });
  for (const [tool, why] of Object.entries({ inexact: "would be rounded", deep: "nested past", wide: "over 500000" })) {
    expect(await call(tool)).toMatchObject({ isError: true, text: expect.stringContaining(why) });
    expect(await laptop.run(["call", "gateway", tool])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(why),
    });
  }
});

describe.each(Object.keys(ERAS))("an editor on the %s protocol", (era) => {
  test("starts while the device is down, and is told of each change", async () => {
    const { device, laptop } = await setUp();
    await device.stop();
    const { client, tools, call, toldOf } = await editorOn(laptop, era);
    expect(client.getInstructions()).toMatch(/gateway cannot be reached.*at the start of this session/s);
    expect(await tools()).toEqual(["whoami"]);
    expect([(await client.listResources()).resources, (await client.listPrompts()).prompts]).toEqual([[], []]);
    expect((await call("whoami")).text).toMatch(/cannot be reached.*Nothing was run/s);

    await toldOf(() => device.serve());
    expect(await tools()).toEqual(["file_read", "whoami"]);
    await device.stop("SIGKILL");
    expect(await tools()).toEqual(["file_read", "whoami"]);
    await device.serve();
    expect((await call("file_read", { path: "notes.txt" })).text).toContain("a plain note");

    await toldOf(() => device.ok("grant", "laptop", "--add", "--tools", "file_list"));
    expect(await tools()).toEqual(["file_list", "file_read", "whoami"]);
    await toldOf(() => device.ok("revoke", "laptop"));
    expect(await tools()).toEqual(["whoami"]);
    expect((await call("whoami")).text).toContain("postern grant laptop");
  });

  test("outlives a huge answer, and gets prompts", async () => {
    const { client, call } = await editorOn(await laptopOfOddPeer(), era);
    await expect(call("dump")).rejects.toThrow("carried out, but its answer is over 8 MiB");
    expect((await call("id")).text).toMatch(/carried out.*1234567890123456789/);
    expect((await client.listPrompts()).prompts).toEqual([{ name: "triage" }]);
    const { messages } = await client.getPrompt({ name: "triage", arguments: { unit: "pump" } });
    expect(messages[0].content.text).toBe("Look at pump.");
  });

  test("gets progress and resources, and its cancel reaches the device", async () => {
    const { device, laptop, work } = await setUp();
    const { client, call } = await editorOn(laptop, era);
    expect((await client.readResource({ uri: `file://${work}/notes.txt` })).contents[0].text).toBe("a plain note\n");
    const stop = new AbortController();
    const onprogress = ({ message }) => stop.abort(new Error(message));
    await expect(call("file_read", FOLLOW, { signal: stop.signal, onprogress })).rejects.toThrow(
      "Waiting for a new line",
    );
    await until(async () => (await recordsOf(device, "outcome")).some(({ status }) => status === "cancelled"));
  });
});

test("a write whose answer is lost is not sent again, and the editor is told so", async () => {
  const { device, laptop, work } = await setUp("file_write");
  const proxy = net.createServer((near) => {
    const far = net.connect(new URL(device.url).port, "127.0.0.1");
    let doomed = false;
    near.on("data", (bytes) => {
      doomed ||= bytes.includes("lost.txt");
      far.write(bytes);
    });
    far.on("data", (bytes) => (doomed ? near.destroy() : near.write(bytes)));
    for (const socket of [near, far]) socket.on("error", () => {}).on("close", () => [near.destroy(), far.destroy()]);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  atEnd(() => void proxy.close());
  await laptop.pin("gateway", device.jwk, "--url", `http://127.0.0.1:${proxy.address().port}`);

  const { call } = await editorOn(laptop);
  const lost = await call("file_write", { path: "lost.txt", content: "once" });
  expect([lost.isError, lost.text]).toEqual([true, expect.stringContaining("not known whether this call ran")]);
  expect((await call("whoami")).isError).toBeFalsy();
  expect(fs.readFileSync(`${work}/lost.txt`, "utf8")).toBe("once");
  expect((await recordsOf(device, "call")).filter(({ tool }) => tool === "file_write")).toHaveLength(1);

  const { code, stderr } = await laptop.run(["call", "gateway", "file_write", '{"path":"lost.txt","content":""}']);
  expect([code, stderr]).toEqual([3, expect.stringContaining("not known whether this call ran")]);
});

test("a call whose stream breaks off ends, and does not hang", async () => {
  const { device, laptop } = await setUp();
  const { call } = await editorOn(laptop);
  const result = await call("file_read", FOLLOW, { onprogress: () => device.process.kill("SIGKILL") });
  expect(result.text).toContain("not known whether this call ran");
});

test("a huge or broken message fails alone, wherever its id stands, and the bridge ends with its editor", async () => {
  const { laptop } = await setUp("file_write");
  const bridge = laptop.spawn(["mcp", "gateway"]);
  const answers = new Map();
  readline.createInterface(bridge.stdout).on("line", (line) => answers.set(JSON.parse(line).id, JSON.parse(line)));
  const params = { name: "file_write", arguments: { id: 9, path: "big", content: "x".repeat(11 << 20) } };
  const messages = [
    {
      jsonrpc: "2.0",
      id: 1,
      method: "initialize",
      params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: info },
    },
    { jsonrpc: "2.0", id: "first", method: "tools/call", params },
    { method: "tools/call", params, jsonrpc: "2.0", id: 3 },
    "not a message",
    { jsonrpc: "2.0", id: 4, method: "tools/call", params: { name: "whoami" } },
  ];
  for (const message of messages) bridge.stdin.write(`${JSON.stringify(message)}\r\n`);
  expect(handy((await until(() => answers.get(4))).result).text).toContain("laptop");
  for (const id of ["first", 3]) expect(answers.get(id).error.message).toContain("over 8 MiB, so it was not sent");
  bridge.stdin.end();
  expect(await once(bridge, "exit")).toEqual([0, null]);
});
