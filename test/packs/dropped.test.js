import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { entry, packed } from "./packed.js";

const marks = folder();
const device = await Device.serving();
const flash = `touch ${marks}/begun; until [ -e ${marks}/go ]; do sleep 0.05; done; echo flashed`;
const commands = { flash: entry(["sh", "{pack}/flash"]) };
await packed(device, { name: "lab", commands }, { flash }, "--host", "flash");
const caller = await device.caller("--tools", "lab_*,job_*", "--read", marks);

test("a host command whose connection drops goes on as a job", async () => {
  await device.ok("approve", (await caller.call("lab_flash")).verdict.id);
  const drop = new AbortController();
  const running = caller.call("lab_flash", {}, { signal: drop.signal }).catch(() => {});
  await until(() => fs.existsSync(`${marks}/begun`));
  drop.abort();
  await running;
  const { id } = await until(async () => (await device.journal()).find(({ status }) => status === "cancelled"));
  fs.writeFileSync(`${marks}/go`, "");
  await until(async () => !(await caller.call("job_read", { id })).text.includes("Still running"));
  expect((await caller.call("job_read", { id })).text).toMatch(/^Exit code 0/);
});
