import fs from "node:fs";
import { Client as NewClient } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OldStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as OldHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import { describe, expect, test } from "vitest";
import { atEnd, BUNDLE, Device, expectDenied, folder, handy, server, until } from "../../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n", ".env": "TOKEN=hidden\n" });
const device = await Device.serving();
// Only since 2026-07-28 may a tool's structured result be other than an object.
const rows = createMcpHandler(() => {
  const mcp = new Server({ name: "rows", version: "1" }, { capabilities: { tools: {} } });
  mcp.setRequestHandler("tools/list", () => ({ tools: [{ name: "get", inputSchema: { type: "object" } }] }));
  mcp.setRequestHandler("tools/call", ({ params }) => ({ content: [], structuredContent: params.arguments.value }));
  return mcp;
});
const served = await server(async (response, seen) => {
  const answer = await rows.fetch(new Request(served.url, { ...seen, body: seen.body || undefined }));
  response.writeHead(answer.status, Object.fromEntries(answer.headers));
  for await (const chunk of answer.body ?? []) response.write(chunk);
  response.end();
});
await device.ok("connector", "add", "rows", "--url", served.url, "--risk", "R0");
await device.ok("connector", "approve", "rows");
const GRANT = ["--tools", "file_read,file_write,rows_*", "--write", work];
const caller = await device.caller(...GRANT);
const laptop = await device.paired("laptop", ...GRANT);

const info = { name: "editor", version: "1" };
const bridge = { command: process.execPath, args: [BUNDLE, "mcp", "gateway", "--home", laptop.home] };

async function connected(client, transport) {
  await client.connect(transport);
  atEnd(() => client.close());
  return client;
}

describe.each(
  Object.entries({
    "the current client over HTTP": () => caller.mcp(),
    "the old client over HTTP": () =>
      connected(new OldClient(info), new OldHttp(new URL("/mcp", device.url), { fetch: caller.fetch })),
    "the current client through the bridge": () =>
      connected(
        new NewClient(info, { versionNegotiation: { mode: { pin: "2026-07-28" } } }),
        new StdioClientTransport(bridge),
      ),
    "the old client through the bridge": () => connected(new OldClient(info), new OldStdio(bridge)),
  }),
)("%s", (name, connect) => {
  test("lists what it holds, reads, writes and is denied", { tags: "slow" }, async () => {
    const client = await connect();
    const call = async (tool, args) => handy(await client.callTool({ name: tool, arguments: args }));
    expect(client.getInstructions()).toContain(work);
    expect((await client.listTools()).tools.map((tool) => tool.name).sort()).toEqual([
      "file_changes",
      "file_read",
      "file_undo",
      "file_write",
      "rows_get",
      "whoami",
    ]);

    const read = await call("file_read", { path: "notes.txt" });
    expect(read.text).toContain("a plain note");
    expect(read.verdict).toEqual({ id: expect.any(String), decision: "allow", risk: "R0" });
    await call("file_write", { path: name, content: "é\n" });
    expect(fs.readFileSync(`${work}/${name}`, "utf8")).toBe("é\n");

    expectDenied(await call("file_read", { path: ".env" }), "scope", "not_cleared");
    expectDenied(await call("file_read", { path: "notes.txt", colour: 1 }), "scope", "arguments_invalid");
    expectDenied(await call("shell_exec", { command: "true" }), "scope", "tool_not_granted");
    expectDenied(await call("no_such_tool", {}), "scope", "tool_not_granted");

    for (const value of [[1, 2], null]) {
      const { text, structuredContent } = await call("rows_get", { value });
      expect([text, structuredContent]).toEqual([JSON.stringify(value), /old/.test(name) ? { result: value } : value]);
    }
  });
});

const oldCall = (id, path) => ({
  jsonrpc: "2.0",
  id,
  method: "tools/call",
  params: { name: "file_read", arguments: { path } },
});

test("each call of an old batch is judged from its body", async () => {
  const response = await caller.post("/mcp", [oldCall(1, "notes.txt"), oldCall(2, ".env")], { "mcp-name": "whoami" });
  const decisions = (await response.json()).map(({ id, result }) => [id, handy(result).verdict.decision]);
  expect(decisions).toEqual([
    [1, "allow"],
    [2, "deny"],
  ]);
});

test("callers that use the same request id at once each get their own answer", async () => {
  const other = await device.caller("--tools", "file_read", "--read", folder({ "notes.txt": "another note\n" }));
  const ask = async (who) => handy((await (await who.post("/mcp", oldCall(1, "notes.txt"))).json()).result).text;
  const answers = await Promise.all(Array.from({ length: 40 }, (_, index) => ask(index % 2 ? other : caller)));
  for (const [index, answer] of answers.entries())
    expect(answer).toContain(index % 2 ? "another note" : "a plain note");
});

test("an answer is plain JSON even if the client accepts a stream", async () => {
  const response = await caller.post("/mcp", oldCall(1, "notes.txt"), {
    accept: "application/json, text/event-stream",
  });
  expect(response.headers.get("content-type")).toBe("application/json");
});

test.each([
  ["{ not json", /malformed/],
  [`${"[".repeat(65)}${"]".repeat(65)}`, /nested past 64/],
  ["[".repeat(200_000) + "]".repeat(200_000), /nested past 64/],
  ['{"hello": 1}', /not a valid JSON-RPC/],
])("bad body %# is named, and the service goes on", async (body, cause) => {
  const response = await caller.post("/mcp", body);
  expect([response.status, (await response.json()).error.message]).toEqual([400, expect.stringMatching(cause)]);
  expect(await caller.ok("whoami")).toContain(caller.name);
});

test("a call whose headers or envelope are wrong is refused, and nothing runs", async () => {
  const version = "2026-07-28";
  const envelope = {
    "io.modelcontextprotocol/protocolVersion": version,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const status = async (headers, _meta = envelope) => {
    const params = { name: "file_write", arguments: { path: "envelope.txt", content: "" }, _meta };
    const right = { "mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": "file_write" };
    return (
      await caller.post("/mcp", { jsonrpc: "2.0", id: 1, method: "tools/call", params }, { ...right, ...headers })
    ).status;
  };
  for (const wrong of [{ "mcp-name": "whoami" }, { "mcp-method": "ping" }, { "mcp-protocol-version": "2025-06-18" }]) {
    expect(await status(wrong)).toBe(400);
  }
  expect(await status({}, { ...envelope, "io.modelcontextprotocol/clientCapabilities": 1 })).toBe(400);
  expect((await caller.post("/mcp", { ...oldCall(1, "notes.txt"), jsonrpc: "1.0" })).status).toBe(400);
  expect(fs.existsSync(`${work}/envelope.txt`)).toBe(false);
  expect(await status({})).toBe(200);
});

test.each(["2025-06-18", "2026-07-28"])(
  "in %s, a call's answer is the same with the SDK and without",
  async (version) => {
    const envelope = version === "2026-07-28" && {
      "io.modelcontextprotocol/protocolVersion": version,
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const headers = { "mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": "file_read" };
    const answer = async (path, more) => {
      const params = { name: "file_read", arguments: { path }, _meta: { ...envelope }, ...more };
      const response = await caller.post("/mcp", { jsonrpc: "2.0", id: "a", method: "tools/call", params }, headers);
      return [response.status, JSON.parse((await response.text()).replace(/\b[0-9a-f]{12}\b/g, "ID"))];
    };
    for (const path of ["notes.txt", "missing.txt", ".env", 7]) {
      // An unknown parameter is left to the SDK, which ignores it.
      expect(await answer(path)).toEqual(await answer(path, { unknown: true }));
    }
  },
);

test("an old client's cancel ends its own call, and not another session's with the same id", async () => {
  const silent = await server(() => {});
  const fetcher = await device.caller("--tools", "web_fetch", "--hosts", silent.host);
  const send = (session, message) =>
    fetcher.post("/mcp", { jsonrpc: "2.0", ...message }, { "mcp-session-id": session });
  const call = { id: 7, method: "tools/call", params: { name: "web_fetch", arguments: { url: silent.url } } };
  const [first, second] = [send("a", call), send("b", call)];
  await until(() => silent.seen.length === 2);
  await send("a", { method: "notifications/cancelled", params: { requestId: 7 } });
  expect(await (await first).json()).toMatchObject({ id: 7, error: { code: -32800 } });
  silent.close();
  expect((await (await second).json()).result.isError).toBe(true);
});

test("an old client's call ends with its stream, as its share of the key's quota does", { tags: "slow" }, async () => {
  const coder = await device.caller("--role", "coder", "--write", work, "--mode", "auto");
  const params = { name: "shell_exec", arguments: { command: "sleep 600" }, _meta: { progressToken: 1 } };
  const dropped = new AbortController();
  const message = { jsonrpc: "2.0", id: 1, method: "tools/call", params };
  const { headers } = await coder.post("/mcp", message, {}, dropped.signal);
  expect(headers.get("content-type")).toBe("text/event-stream");
  dropped.abort();
  const { id } = (await device.journal()).find((one) => one.kind === "call" && one.caller === coder.name);
  const outcome = async () => (await device.journal()).find((one) => one.kind === "outcome" && one.id === id);
  expect((await until(outcome)).status).toBe("cancelled");
});
