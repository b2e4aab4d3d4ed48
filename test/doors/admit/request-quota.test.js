// The soak floods a whole device. These are the rules by which it shares.
import http from "node:http";
import { expect, test } from "vitest";
import { FairLru } from "../../../src/doors/http/fair-lru.ts";
import { FairScheduler } from "../../../src/doors/http/fair-scheduler.ts";
import { Device, folder, until } from "../../rig/index.js";
import { signed } from "../../rig/signer.js";

test("whoever holds the most gives way, with the idle member that was used longest ago", () => {
  const crowd = new FairLru(4, (member) => member === "busy");
  crowd.add("lone", "good");
  for (const member of ["busy", "used again", "idle", "used again"]) expect(crowd.add(member, "flood")).toBeUndefined();
  expect(crowd.add("new", "other")).toBe("idle");
  expect(crowd.has("lone")).toBe(true);
});

test("a long line starts a few in each turn, in order, and holds up no other", async () => {
  const [lines, started] = [new FairScheduler(), []];
  for (const member of [1, 2, 3, 4, 5, 6]) lines.join("flood", 2, member, () => started.push(member));
  lines.join("good", 2, "good", () => started.push("good"));
  lines.leave(3);
  for (const expected of [[1, 2, "good"], [4, 5], [6]]) {
    expect(started.splice(0)).toEqual(expected);
    await new Promise(setImmediate);
  }
});

test("a batch runs in turn, so that it is one call under way", async () => {
  const caller = await (await Device.serving()).caller("--role", "coder", "--write", folder());
  const batch = [
    { name: "shell_exec", arguments: { command: "echo first > made.txt" } },
    { name: "file_read", arguments: { path: "made.txt" } },
  ].map((params, id) => ({ jsonrpc: "2.0", id, method: "tools/call", params }));
  const [, { result }] = await (await caller.post("/mcp", batch)).json();
  expect(result.content[0].text).toContain("first");
});

test("keys share one bound on their bytes, past which each can still make small calls", { tags: "slow" }, async () => {
  const [device, MIB] = [await Device.serving(), 2 ** 20];
  const callers = [];
  while (callers.length < 5) callers.push(await device.caller("--role", "reader"));
  const other = callers.pop();
  const ping = (bytes) => JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" }).padEnd(bytes);
  const status = async (bytes) => (await other.post("/mcp", ping(bytes))).status;
  expect(await status(4 * MIB)).toBe(200);

  const message = { url: `${device.url}/mcp`, headers: { "content-length": `${8 * MIB}` } };
  const unfinished = [];
  const begin = async ({ key }) => {
    const { method, headers } = await signed(key, message, { audience: device.jwk.kid, epoch: device.epoch });
    const request = http.request(message.url, { method, headers }).on("error", () => {});
    request.write("{");
    unfinished.push(request);
  };
  await until(async () => {
    await Promise.all(callers.map(begin));
    return (await status(4 * MIB)) === 429;
  });
  expect(await status(MIB)).toBe(200);
  for (const request of unfinished) request.destroy();
  await until(async () => (await status(4 * MIB)) === 200);
});
