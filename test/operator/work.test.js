import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";

test("the operator lists, reads and cancels a caller's job", async () => {
  const device = await Device.serving();
  expect(await device.ok("work")).toContain("There is no job");
  const caller = await device.caller("--role", "coder", "--write", folder());
  const call = caller.call("shell_exec", { command: "echo started; sleep 600" });
  const { id } = await until(async () => (await device.json("work")).pieces[0]);
  await until(async () => (await device.json("work", "show", id)).output === "started");
  expect(await device.ok("work", "cancel", id)).toBe(`Cancelled ${id}.\n`);
  expect((await call).text).toContain("the operator cancelled it");
  expect(await device.ok("work", "cancel", id)).toContain("had already ended");
  expect(await device.ok("work", "show", id)).toMatch(/job +caller\d+ +stopped.*\nstarted\n/);
  expect(await device.run(["work", "show", "none"])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("postern work"),
  });
});
