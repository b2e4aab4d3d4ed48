import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { entry, packed } from "./packed.js";

const marks = folder();
const device = await Device.serving();
const flash = `touch ${marks}/begun; until [ -e ${marks}/go ]; do sleep 0.05; done; echo flashed`;
const commands = { flash: entry(["sh", "{pack}/flash", "{image}"], { arguments: { image: { type: "read" } } }) };
await packed(device, { name: "lab", commands }, { flash }, "--host", "flash");
const TOOLS = ["--tools", "lab_*,job_*"];
const caller = await device.caller(...TOOLS, "--read", folder({ image: "" }));

/** Starts a flash, drops the connection, and returns the job. */
async function dropped() {
  for (const mark of ["begun", "go"]) fs.rmSync(`${marks}/${mark}`, { force: true });
  const approval = (await caller.call("lab_flash", { image: "image" })).verdict.id;
  await device.ok("approve", approval);
  const drop = new AbortController();
  const running = caller.call("lab_flash", { image: "image" }, { signal: drop.signal }).catch(() => {});
  await until(() => fs.existsSync(`${marks}/begun`));
  drop.abort();
  await running;
  return until(async () => {
    const records = await device.journal();
    const { id } = records.find((record) => record.decision === "allow" && record.approval === approval);
    return records.some((record) => record.id === id && record.kind === "outcome") && { id };
  });
}

test("a host command whose connection drops goes on as a job", async () => {
  const job = await dropped();
  fs.writeFileSync(`${marks}/go`, "");
  await until(async () => !(await caller.call("job_read", job)).text.includes("Still running"));
  expect((await caller.call("job_read", job)).text).toMatch(/^Exit code 0/);
});

test("it ends once its caller has lost the folder of a path that it was given", async () => {
  const job = await dropped();
  await device.ok("grant", caller.name, ...TOOLS, "--read", folder());
  expect((await caller.call("job_read", { ...job, wait_s: 0 })).text).toMatch(/^Ended .* outside your readable/);
});
