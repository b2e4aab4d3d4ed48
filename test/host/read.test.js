import { execFileSync, spawn } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { atEnd, Device, expectDenied, folder, page, until } from "../rig/index.js";

const device = await Device.serving({ labels: [{ unit: "billing", level: "confidential" }] });
const caller = await device.caller("--tools", "host_*", "--units", "app,db.service,billing");

test("processes show a name, and neither arguments nor variables", async () => {
  const program = `${folder()}/a) b\nc`;
  fs.copyFileSync("/bin/sh", program);
  const child = spawn(program, ["-c", "while :; do :; done", "in-argument"], { env: { A: "in-variable" } });
  atEnd(() => child.kill("SIGKILL"));
  const shown = await until(async () => {
    const table = await caller.ok("host_read", { topic: "processes" });
    return table.includes("a) b") && table;
  }).finally(() => child.kill("SIGKILL"));
  expect(shown).toMatch(new RegExp(`^${child.pid} +${process.pid} +\\S+ +R +\\d+% +\\d+ MiB +a\\) b\\\\nc`, "m"));
  expect(shown).not.toMatch(/in-argument|in-variable/);
  expect(Buffer.byteLength(shown)).toBeLessThanOrEqual(12_000);
});

test("ports, disk and memory are the host's", async () => {
  const { host, close } = await page("");
  expect(await caller.ok("host_read", { topic: "ports" })).toMatch(new RegExp(`^tcp +${host} `, "m"));
  close();
  expect(await caller.ok("host_read", { topic: "ports" })).not.toContain(`${host} `);
  const { blocks, bsize } = fs.statfsSync("/");
  expect(await caller.ok("host_read", { topic: "disk" })).toContain(`${Math.round((blocks * bsize) / 2 ** 20)} MiB`);
  expect(await caller.ok("host_read", { topic: "memory" })).toMatch(/[1-9]\d* MiB available of [1-9]/);
});

test("network shows interfaces and routes", async () => {
  const shown = await caller.ok("host_read", { topic: "network" });
  expect(shown).toMatch(/^interface +lo +\w+ 127\.0\.0\.1\/8 /m);
  const routes = execFileSync("ip", ["route"], { encoding: "utf8" }).match(/^\S+/gm) ?? [];
  for (const to of routes) expect(shown).toMatch(new RegExp(`^route +${to} `, "m"));
});

test("packages shows what is installed, and match narrows it", async () => {
  const version = execFileSync("dpkg-query", ["--show", "bash"], { encoding: "utf8" }).trim().split("\t")[1];
  const shown = await caller.ok("host_read", { topic: "packages", match: "BASH" });
  expect(shown.split("\n").map((line) => line.split(/ +/))).toContainEqual(["bash", version]);
  expect(shown).toMatch(/^PACKAGE +VERSION(\n.*bash.*)+$/);
  expect(Buffer.byteLength(await caller.ok("host_read", { topic: "packages" }))).toBeLessThanOrEqual(12_000);
  expect(await caller.ok("host_read", { topic: "packages", match: "no such thing" })).toBe("No row holds that text.");
});

test.each([
  ["--all", "as a flag does"],
  ["app*", "without a pattern"],
  ["ap[p]", "without a pattern"],
  ["/dev/sda", "expected a unit's name"],
  ["app other", "expected a unit's name"],
  ["app\n", "expected a unit's name"],
  ["", "expected a unit's name"],
  ["system.slice", "only a service"],
  ["reboot.target", "only a service"],
])("the name %j is refused in a call and in a grant", async (unit, why) => {
  const result = await caller.call("host_read", { topic: "log", unit });
  expectDenied(result, "scope", "arguments_invalid");
  expect(result.text).toContain(why);
  if (unit.trim() === unit && unit) {
    const granted = await device.run(["grant", caller.name, "--add", `--units=${unit}`]);
    expect(granted).toMatchObject({ code: 2, stderr: expect.stringContaining(why) });
  }
});

test("app and app.service are one unit, in grants, labels, calls and advice", async () => {
  for (const unit of ["app", "app.service", "db"]) {
    expect((await caller.call("host_read", { topic: "log", unit })).verdict.decision).toBe("allow");
  }
  expectDenied(await caller.call("host_read", { topic: "log", unit: "billing.service" }), "scope", "not_cleared");
  expectDenied(await caller.call("host_read", { topic: "units", unit: "app.timer" }), "scope", "unit_not_granted");
  const denied = await caller.call("host_read", { topic: "log", unit: "other" });
  expectDenied(denied, "scope", "unit_not_granted");
  await device.ok(.../postern (grant .*)/.exec(denied.text)[1].split(" "));
  expect((await caller.call("host_read", { topic: "log", unit: "other" })).verdict.decision).toBe("allow");
});

test.each([
  [{ topic: "log" }, "needs a unit. Yours: app.service"],
  [{ topic: "disk", unit: "app" }, "unit is for"],
  [{ topic: "ports", since: "1h" }, "since and until are for"],
  [{ topic: "kernel", since: "yesterday" }, "such as 10m"],
  [{ topic: "kernel", since: "1h", until: "2h" }, "later than"],
])("%j says what is wrong", async (args, why) => {
  expect((await caller.call("host_read", args)).text).toContain(why);
});

test("the host is internal, so a caller that is cleared for public only sees none of it", async () => {
  const outsider = await device.caller("--tools", "host_read", "--clearance", "public");
  expectDenied(await outsider.call("host_read", { topic: "processes" }), "scope", "not_cleared");
});

test("a label names a path or a unit", async () => {
  const other = await Device.create({ labels: [{ level: "secret" }] });
  expect((await other.run(["status"])).stderr).toContain('either "path" or "unit"');
});

test("a key's reads of one topic take turns, so that it cannot fill the host with programs", async () => {
  const bin = folder({ getent: '#!/bin/sh\necho start >> "$0.log"; sleep 0.1; echo end >> "$0.log"\n' });
  fs.chmodSync(`${bin}/getent`, 0o755);
  const slow = await Device.serving(undefined, { PATH: `${bin}:${process.env.PATH}` });
  const reader = await slow.caller("--tools", "host_read");
  await Promise.all([1, 2, 3, 4].map(() => reader.ok("host_read", { topic: "ports" })));
  expect(fs.readFileSync(`${bin}/getent.log`, "utf8")).toBe("start\nend\n".repeat(4));
});
