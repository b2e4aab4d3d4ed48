import fs from "node:fs";
import { expect, test } from "vitest";
import { Device } from "../rig/index.js";
import { coderOn, waitFor } from "./commands.js";

test("a command becomes a job unasked, before an editor would give up", async () => {
  const coder = await coderOn(await Device.serving(), {});
  const { text } = await coder.sh(`echo testing; ${waitFor("go")}; echo passed`, {}, { timeout: 45_000 });
  expect(text).toMatch(/^Still running.* as job \w+.*\ntesting\n$/);
  fs.writeFileSync(`${coder.work}/go`, "");
  expect((await coder.result(/as job (\w+)/.exec(text)[1])).text).toMatch(/^Exit code 0.*\ntesting\npassed\n$/);
});
