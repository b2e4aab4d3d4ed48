import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, expectStopped, folder, server, subgrantHolder, until } from "../rig/index.js";

const work = folder({ "a.txt": "text" });
const silent = await server(() => {});
const device = await Device.spawned();
const coder = (...flags) => device.caller("--role", "coder", "--write", work, "--hosts", silent.host, ...flags);
const read = (caller) => caller.call("file_read", { path: "a.txt" });

test("a rate limit counts one key's calls of its tools, at once, through sub-grants and across a crash", {
  tags: "slow",
}, async () => {
  const [caller, other] = [await coder(), await coder()];
  device.configure({ policy: { rateLimits: [{ tools: ["file_*"], calls: 3, per: "1h" }] } });
  const results = await Promise.all(Array.from({ length: 6 }, () => read(caller)));
  expect(results.filter(({ isError }) => !isError)).toHaveLength(3);
  await device.stop("SIGKILL");
  await device.serve();
  const denied = await read(await subgrantHolder(caller));
  expectDenied(denied, "policy", "rate_limited");
  expect(denied.text).toMatch(/Try again in 3\d{3} s/);
  await caller.ok("whoami");
  expect((await read(other)).text).toContain("text");

  device.configure({ policy: { rateLimits: [{ callers: [other.name], calls: 1, per: "0.2s" }] } });
  await until(async () => (await read(other)).isError);
  await until(async () => !(await read(other)).isError);
  device.configure({});
});

test.each(["all", "the caller", "the tools"])(
  "switching off %s ends running work, and holds across a restart",
  { tags: "slow" },
  async (what) => {
    const caller = await coder();
    const targets = { all: ["all"], "the caller": [caller.name], "the tools": ["web_fetch", "shell_exec"] }[what];
    const seen = silent.seen.length;
    const fetching = caller.call("web_fetch", { url: silent.url });
    const job = await caller.ok("shell_exec", { command: "sleep 600", wait_s: 0 });
    await until(() => silent.seen.length > seen);
    for (const target of targets) await device.ok("switch", "off", target);
    expectStopped(await fetching, "policy", "switched_off");
    for (const target of targets) await device.ok("switch", "on", target);
    const id = /[0-9a-f]{12}/.exec(job)[0];
    expect((await caller.call("job_read", { id })).text).toContain("switched off");

    await device.ok("switch", "off", targets[0]);
    await device.stop();
    await device.serve();
    expectDenied(await caller.call("web_fetch", { url: silent.url }), "policy", "switched_off");
    await device.ok("switch", "on", targets[0]);
  },
);

test("a mistyped switch is refused, and a damaged switch file means that all is off", async () => {
  expect(await device.run(["switch", "off", "shell-exec"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("shell_exec?"),
  });
  const caller = await coder();
  await device.stop();
  fs.writeFileSync(`${device.home}/state/switches.json`, "{");
  await device.serve();
  expectDenied(await read(caller), "policy", "switched_off");
  await device.ok("switch", "on", "all");
});

test("a before-hook may deny and never allow, and one that fails or hangs denies", async () => {
  const caller = await coder();
  const hook = (more) => device.configure({ hooks: [{ on: "before", tools: ["file_*"], ...more }] });
  hook({ command: "if grep -q forbidden; then echo not that word; exit 1; fi" });
  const denied = await caller.call("file_write", { path: "b.txt", content: "forbidden" });
  expectDenied(denied, "policy", "hook_denied");
  expect([denied.text.includes("not that word"), fs.existsSync(`${work}/b.txt`)]).toEqual([true, false]);
  await caller.ok("file_write", { path: "b.txt", content: "fine" });
  expectDenied(await caller.call("file_read", { path: "/etc/hostname" }), "scope");
  for (const broken of [{ command: ["/no/such/program"] }, { command: "sleep 600", timeout: "0.1s" }]) {
    hook(broken);
    expectDenied(await read(caller), "policy", "hook_denied");
    await caller.ok("whoami");
  }
});

test("hooks hear of calls that ran, were denied or wait", async () => {
  const heard = folder();
  device.configure({
    hooks: ["after", "denied", "waiting"].map((on) => ({
      on,
      command: `cat > ${heard}/part-${on} && mv ${heard}/part-${on} ${heard}/${on}`,
    })),
  });
  const caller = await coder("--mode", "ask");
  const calls = {
    after: await read(caller),
    denied: await caller.call("file_read", { path: "/etc/hostname" }),
    waiting: await caller.call("file_write", { path: "c.txt", content: "" }),
  };
  for (const [event, { verdict }] of Object.entries(calls)) {
    await until(() => fs.existsSync(`${heard}/${event}`));
    expect(JSON.parse(fs.readFileSync(`${heard}/${event}`))).toMatchObject({
      event,
      id: verdict.id,
      caller: caller.name,
      verdict,
    });
  }
  device.configure({});
});

test("tool_search finds only what is held, and tool_call passes the same gate", async () => {
  const caller = await device.caller("--tools", "tool_*,file_read,file_write", "--write", work, "--mode", "ask");
  expect(await caller.ok("tool_search", { query: "read a file" })).toMatch(/^file_read: .*Arguments: \{.*"path"/s);
  expect(await caller.ok("tool_search", { query: "" })).not.toContain("shell_exec");
  const through = (tool, args) => caller.call("tool_call", { tool, arguments: args });
  expect((await through("file_read", { path: "a.txt" })).text).toContain("text");
  expectDenied(await through("shell_exec", { command: "true" }), "scope", "tool_not_granted");
  const write = () => through("file_write", { path: "d.txt", content: "" });
  await device.ok("approve", (await write()).verdict.id);
  expect((await write()).verdict).toMatchObject({ decision: "allow", risk: "R1" });
});
