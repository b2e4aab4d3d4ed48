import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";

test("status shows what needs the operator, on one screen however many callers there are", async () => {
  const device = await Device.create({ name: "gateway" });
  expect(await device.ok("status")).toMatch(/gateway.*not running.*No caller holds a grant/s);
  await device.serve({}, { ownProcess: true });
  await Promise.all(Array.from({ length: 7 }, () => device.caller("--role", "reader")));
  const caller = await device.caller("--role", "coder", "--write", folder(), "--mode", "ask");
  await caller.call("file_write", { path: "a", content: "" });
  await device.ok("switch", "off", "web_fetch");
  device.configure("{ broken");
  const shown = await device.ok("status");
  expect(shown).toContain(device.url);
  expect(shown).toMatch(/Waiting +1 for approval.*Off .*web_fetch.*Faults .*line 1/s);
  expect(shown).toMatch(new RegExp(`LAST CALL\n${caller.name} +ask.*2 more: postern roster`, "s"));
  expect(shown.split("\n").length).toBeLessThan(24);
  expect(await device.json("status")).toMatchObject({ service: { pid: device.process.pid }, callers: { length: 8 } });
});

test("SIGTERM lets a call that is under way finish", async () => {
  const device = await Device.serving();
  const caller = await device.caller("--role", "coder", "--write", folder(), "--mode", "auto");
  let started = false;
  const onprogress = () => {
    started = true;
  };
  const call = caller.ok("shell_exec", { command: "echo begun; sleep 2; echo $((6 * 7))" }, { onprogress });
  await until(() => started);
  expect(await device.stop()).toBe(0);
  expect(await call).toContain("42");
  await device.ok("journal", "verify");
});
