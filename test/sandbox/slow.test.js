import fs from "node:fs";
import { expect, test } from "vitest";
import { Device } from "../rig/index.js";
import { CALL_WAIT_MS, coderOn, jobsHavePrinted, waitFor } from "./commands.js";

test("a command becomes a job unasked, before an editor would give up", async () => {
  const device = await Device.serving();
  const coder = await coderOn(device, {});
  const call = coder.sh(`echo testing; ${waitFor("go")}; echo passed`);
  await jobsHavePrinted(device, "testing", 1);
  await device.clock.advance(CALL_WAIT_MS);
  const { text } = await call;
  expect(text).toMatch(/^Still running.* as job \w+.*\ntesting\n$/);
  fs.writeFileSync(`${coder.work}/go`, "");
  expect((await coder.result(/as job (\w+)/.exec(text)[1])).text).toMatch(/^Exit code 0.*\ntesting\npassed\n$/);
});
