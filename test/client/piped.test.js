// What `postern mcp` does when its input ends.
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { Device, folder, server, until } from "../rig/index.js";

let held;
const site = await server((response) => (held = response));
const device = await Device.serving();
const work = folder({ "notes.txt": "a plain note" });
const laptop = await device.paired("laptop", "--role", "coder", "--read", work, "--hosts", site.host);

const clientInfo = { name: "pipe", version: "1" };
const START = [
  { id: 1, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo } },
  { method: "notifications/initialized" },
];
const call = (id, name, args) => ({ id, method: "tools/call", params: { name, arguments: args } });
const FETCH = call("slow", "web_fetch", { url: site.url, timeout_s: 120 });

/** The last line has no line feed. */
function pipe(...messages) {
  held = undefined;
  const bridge = laptop.spawn(["mcp", "gateway"]);
  bridge.stdin.end(messages.map((message) => JSON.stringify({ jsonrpc: "2.0", ...message })).join("\n"));
  return [bridge, once(bridge, "exit")];
}

test("every request is answered first, but for one that was cancelled", async () => {
  const cancel = { method: "notifications/cancelled", params: { requestId: 2 } };
  const [bridge, exited] = pipe(
    ...START,
    call(2, "whoami"),
    cancel,
    FETCH,
    call(3, "file_read", { path: "notes.txt" }),
  );
  const output = text(bridge.stdout);
  (await until(() => held)).end("a slow page");
  const answers = (await output)
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const textOf = (wanted) => answers.find(({ id }) => id === wanted).result.content[0].text;
  expect([textOf("slow"), textOf(3)]).toEqual([
    expect.stringContaining("a slow page"),
    expect.stringContaining("a plain note"),
  ]);
  expect(await exited).toEqual([0, null]);
});

test("with no request it just ends", async () => {
  expect(await pipe()[1]).toEqual([0, null]);
});

test("if nobody reads the answers either, it ends and its calls are cancelled", async () => {
  const [bridge, exited] = pipe(...START, FETCH);
  const cancelled = once(await until(() => held), "close");
  bridge.stdout.destroy();
  expect((await Promise.all([exited, cancelled]))[0]).toEqual([0, null]);
});
