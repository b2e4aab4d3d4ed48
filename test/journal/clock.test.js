import { expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";
import { verify } from "./files.js";

const device = await Device.create();

test("device time goes on from the last record until the operator sets it", { tags: "slow" }, async () => {
  await device.ok("clock", "set", "2099-01-31 14:30Z");
  await device.serve({}, { ownProcess: true });
  expect((await device.json("clock")).device).toMatch(/^2099-01-31T14:3/);
  expect(await device.ok("clock")).toContain("postern clock set");
  const caller = await device.caller("--role", "reader", "--read", folder(), "--expires", "1h");
  expect(await device.journal("--since", "1h")).not.toEqual([]);

  expect((await device.json("clock", "set")).grants).toMatchObject([{ name: caller.name }]);
  await device.stop("SIGKILL");
  const shown = await device.json("clock");
  expect(Date.parse(shown.device) - Date.parse(shown.system)).toBeLessThan(60_000);
  expect((await verify(device)).code).toBe(0);
});

test.each([
  ["01/02/2099", /is not a time/],
  ["2099-02-30", /is not a time/],
  ["1971-01-01", /behind the system clock/],
])("%s is refused", async (time, why) => {
  expect(await device.run(["clock", "set", time])).toMatchObject({ code: 2, stderr: expect.stringMatching(why) });
});
