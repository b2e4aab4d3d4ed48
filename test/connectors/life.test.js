import { randomInt } from "node:crypto";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, until } from "../rig/index.js";
import { connected, processesWith, scripted, scriptedAtUrl, tool } from "./connected.js";

const device = await Device.spawned();
const [caller, other] = [await device.caller("--tools", "*", "--mode", "auto"), await device.caller("--tools", "*")];
const healthOf = async (name) => (await device.json("connector", "show", name)).health;
const namesOf = async (name) => (await device.json("connector", "show", name)).items.map((item) => item.name);
await connected(device, "s", { banner: "Starting up...\n{ not JSON\n[1]" });

async function atUrl(name) {
  const served = await scriptedAtUrl();
  await device.ok("connector", "add", name, "--url", served.url);
  await device.ok("connector", "approve", name);
  return served;
}

test("it starts on first use, and a banner before its JSON is logged and skipped", async () => {
  await caller.tools();
  expect((await healthOf("s")).state).toBe("idle");
  expect(await caller.ok("s_echo", { text: "héllo\u2028" })).toBe("héllo\u2028");
  expect(await healthOf("s")).toEqual({ state: "running", output: ["Starting up...", "{ not JSON", "[1]"] });
  expect(device.log).toContain("skipped: Starting up...");
});

test("all pages of a tool list are read, and a cursor that comes round stops", async () => {
  const page = (name, nextCursor) => ({ tools: [tool(name)], nextCursor });
  await connected(device, "paged", { pages: { first: page("a", "2"), 2: page("b", "3"), 3: page("c", "2") } });
  expect(await namesOf("paged")).toEqual(["paged_a", "paged_b", "paged_c"]);
});

test("two callers that both send id 1 each get their own answer", async () => {
  const send = async (who, text) => {
    const params = { name: "s_hold", arguments: { text } };
    return (await who.post("/mcp", { jsonrpc: "2.0", id: 1, method: "tools/call", params })).json();
  };
  const answers = Promise.all([send(caller, "first"), send(other, "second")]);
  await until(async () => (await caller.ok("s_held")) === "2");
  await caller.ok("s_release");
  expect((await answers).map(({ id, result }) => [id, result.content[0].text])).toEqual([
    [1, "first"],
    [1, "second"],
  ]);
});

test("one that is started through npx leaves no orphan when it is stopped", async () => {
  const { dir } = scripted(
    {},
    {
      "package.json": JSON.stringify({ name: "here", bin: { "scripted-server": "scripted.mjs" } }),
    },
  );
  fs.mkdirSync(`${dir}/node_modules/.bin`, { recursive: true });
  fs.writeFileSync(`${dir}/node_modules/.bin/served`, `#!/bin/sh\nnode ${dir}/scripted.mjs "$@"\n`, { mode: 0o755 });
  await device.ok("connector", "add", "viax", "--read", dir, "--", "npx", "--offline", "served", `${dir}/plan.json`);
  expect(processesWith(dir)).toEqual([]);
  await device.ok("connector", "approve", "viax");
  const mark = `${randomInt(1e8, 1e9)}`;
  await caller.ok("viax_daemon", { mark });
  await until(() => processesWith(mark).length > 0 && processesWith(dir).length > 1);
  await device.ok("switch", "off", "connector:viax");
  expect([...processesWith(dir), ...processesWith(mark)]).toEqual([]);
  expectDenied(await caller.call("viax_run"), "policy", "switched_off");
  await device.ok("switch", "on", "connector:viax");
  await caller.ok("viax_run");
});

test("one that dies comes back, and no tool went away meanwhile", async () => {
  const [tools, run] = [await caller.tools(), await caller.ok("s_run")];
  const died = await caller.call("s_die");
  expect([died.isError, died.text]).toEqual([true, expect.stringContaining("exited with code 7")]);
  expect(await caller.tools()).toEqual(tools);
  expect(await caller.ok("s_run")).not.toBe(run);
  expect((await healthOf("s")).fault).toBeUndefined();
});

test("one that keeps failing backs off, reports why, and is tried at once by --check", async () => {
  const { replan } = await connected(device, "frail");
  replan({ crash: "no database here" });
  await until(async () => /Try again in \d+ s/.test((await caller.call("frail_run")).text));
  expect(await healthOf("frail")).toEqual({
    state: "failing",
    fault: "It exited with code 3.",
    output: ["no database here"],
  });
  expect((await device.run(["connector", "show", "frail", "--check"])).code).toBe(1);
  replan({});
  await device.ok("connector", "show", "frail", "--check");
  await caller.ok("frail_run");
});

test("one that hangs as it starts delays neither the list nor other tools", async () => {
  const { replan } = await connected(device, "hung");
  replan({ silent: true });
  const hanging = caller.call("hung_run");
  await until(async () => (await healthOf("hung")).state === "starting");
  const stranger = await device.caller("--tools", "hung_run,s_echo");
  expect(await stranger.tools()).toEqual(["hung_run", "s_echo", "whoami"]);
  expect(await stranger.ok("s_echo", { text: "still here" })).toBe("still here");
  await device.ok("connector", "remove", "hung");
  expect((await hanging).isError).toBe(true);
});

test("it stops when idle, and a silent call ends at its timeout", async () => {
  const { dir } = await connected(device, "brief", {}, "--idle", "0.1s");
  await caller.ok("brief_run");
  await until(() => processesWith(dir).length === 0);
  await device.ok("connector", "set", "brief", "--timeout", "3s");
  await until(async () => !(await caller.call("brief_run")).isError);
  expect((await caller.call("brief_hold")).text).toContain("did not answer in time");
});

test.each(["exit", "ignore"])(
  "an old server that meets the probe for the current protocol with %s works",
  async (unknown) => {
    await connected(device, unknown, { unknown });
    expect(await caller.ok(`${unknown}_echo`, { text: "old" })).toBe("old");
  },
);

test.each([{}, { idLast: true }])("a result of 20 MB fails that call alone (%o)", async (plan) => {
  const name = plan.idLast ? "last" : "first";
  await connected(device, name, plan);
  const run = await caller.ok(`${name}_run`);
  const waiting = caller.ok(`${name}_hold`, { text: "unharmed" });
  await until(async () => (await caller.ok(`${name}_held`)) === "1");
  expect(await caller.call(`${name}_big`)).toMatchObject({
    isError: true,
    text: expect.stringContaining("over 8 MiB"),
  });
  await caller.ok(`${name}_release`);
  expect([await waiting, await caller.ok(`${name}_run`)]).toEqual(["unharmed", run]);
});

test("a URL that restarts and forgets its session comes back within the same call", async () => {
  const served = await atUrl("far");
  await caller.ok("far_run");
  served.forget();
  expect(await caller.ok("far_echo", { text: "again" })).toBe("again");
  expect((await caller.call("far_big")).text).toContain("over 8 MiB");
  expect((await caller.call("far_die")).text).toContain("broke off");
  await caller.ok("far_run");
  served.close();
  expect((await caller.call("far_run")).text).toMatch(/cannot be reached \(ECONN/);
  expect((await healthOf("far")).state).toBe("failing");
});

test("progress and cancellation pass through", async () => {
  const [seen, abort] = [[], new AbortController()];
  const call = caller
    .call("s_progress", {}, { signal: abort.signal, onprogress: (step) => seen.push(step) })
    .catch(() => {});
  await until(() => seen.length > 0);
  expect(seen).toMatchObject([{ progress: 1, total: 2 }]);
  abort.abort();
  await call;
  await until(async () => (await caller.ok("s_cancelled")) === "1");
});

test("a service that is killed leaves no connector behind", async () => {
  const { dir } = await connected(device, "bereft");
  await caller.ok("bereft_run");
  await device.stop("SIGKILL");
  await until(() => processesWith(dir).length === 0);
});
