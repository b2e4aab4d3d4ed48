// No caller can hold more than its share of the service, and every wait ends.
// @module-tag slow
import { once } from "node:events";
import http from "node:http";
import { expect, test } from "vitest";
import { encodeChain, extendChain } from "../../src/trust/subgrant.ts";
import { atEnd, Caller, Device, keyPair } from "../rig/index.js";
import { coderOn } from "../sandbox/commands.js";

const collecting = "--expose-gc --import=data:text/javascript,setInterval(gc,500).unref()";
const device = await Device.serving(undefined, { NODE_OPTIONS: collecting });

test("a wait ends on time although garbage is collected meanwhile, and takes any fraction of a second", async () => {
  const approver = await device.caller("--role", "approver");
  for (const wait_s of [2, 0.0005])
    expect(await approver.ok("approval_list", { wait_s }, { timeout: 20_000 })).toBe("No call is waiting.");
});

test("one key has a share of the sandboxes, whatever number of sub-grants it signs", async () => {
  const [parent, other] = [await coderOn(device, {}), await coderOn(device, {})];
  const start = () => {
    const key = keyPair();
    const chain = extendChain(parent.key, device.jwk.kid, undefined, key.jwk, { mode: "plan" });
    const holder = new Caller(device, parent.name, key, { "postern-grant": encodeChain(chain) });
    return holder.call("shell_exec", { command: "sleep 600", wait_s: 0 });
  };
  const results = await Promise.all(Array.from({ length: 17 }, start));
  expect(results.filter(({ isError }) => isError).map(({ text }) => text)).toEqual([
    expect.stringContaining("16 sandboxes"),
  ]);
  expect(await other.out("echo room")).toBe("room");
  await device.ok("revoke", parent.name);
}, 180_000);

test("a caller runs only a few searches of job output at once", async () => {
  const caller = await coderOn(device, { "a.txt": `${"a".repeat(60)}b\n`.repeat(200) });
  const [, id] = /"id":"(\w+)"/.exec((await caller.sh("cat a.txt")).text);
  const stop = new AbortController();
  const search = () => caller.call("job_read", { id, pattern: "(a+)+$" }, { signal: stop.signal });
  const searches = [1, 2, 3, 4, 5].map(search);
  expect((await Promise.race(searches)).text).toContain("searches of job output");
  stop.abort();
  await Promise.allSettled(searches);
});

test("refusals at the perimeter are counted", async () => {
  const post = (headers) => {
    const request = http.request(`${device.url}/mcp`, { method: "POST", headers, agent: false }).on("error", () => {});
    atEnd(() => request.destroy());
    request.write("{");
    return once(request, "response").then(([{ statusCode }]) => statusCode);
  };
  expect(await post({ host: "elsewhere.example" })).toBe(403);
  expect(await post({ origin: "http://elsewhere.example" })).toBe(403);
  expect(await post({ "content-length": 9 << 20 })).toBe(413);
  await device.stop();
  const counted = (await device.journal()).filter(({ kind }) => kind === "refusals").map(({ codes }) => codes);
  expect(Object.assign({}, ...counted)).toMatchObject({ host_foreign: 1, origin_foreign: 1, body_too_large: 1 });
});
