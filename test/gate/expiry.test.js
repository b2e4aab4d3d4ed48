import { expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";

test("a call waits for approval for as long as the policy says, and no longer", async () => {
  const device = await Device.serving({ policy: { approvalsExpire: "1h" } });
  const caller = await device.caller("--role", "coder", "--write", folder(), "--mode", "ask");
  await caller.call("file_write", { path: "a.txt", content: "new" });
  await device.clock.advance(3_000_000);
  expect(await device.json("approvals")).toHaveLength(1);
  await device.clock.advance(600_000);
  expect(await device.json("approvals")).toEqual([]);
});

test("a grant ends when the wall clock passes its end, and setting the clock back does not revive it", async () => {
  const device = await Device.serving();
  const work = folder({ "a.txt": "text" });
  const caller = await device.caller("--role", "reader", "--read", work, "--expires", "1d");
  const reads = () => caller.call("file_read", { path: "a.txt" }).then(({ isError }) => !isError, String);
  expect(await reads()).toBe(true);
  const ahead = Date.now() + 2 * 86_400_000;
  device.clock.set(ahead);
  expect(await reads()).toMatch(/expired/);
  device.clock.set(Date.now());
  expect((await device.json("clock")).device > new Date(ahead).toISOString()).toBe(true);
  expect(await reads()).not.toBe(true);
});
