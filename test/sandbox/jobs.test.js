import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Caller, Device, expectDenied, folder, until } from "../rig/index.js";
import { coderOn, sleeper, waitFor } from "./commands.js";

const sales = folder({ "customers/q3.csv": "CONFIDENTIAL-ROW\n" });
let device;
let coder;
beforeAll(async () => {
  device = await Device.spawned({ labels: [{ path: `${sales}/customers/**`, level: "confidential" }] });
  coder = await coderOn(device, {});
});

const touch = (name) => fs.writeFileSync(`${coder.work}/${name}`, "");
const idIn = (text) => /"id":"(\w+)"/.exec(text)[1];

test("a failing build of 400 KB shows its head and tail, and the rest can be read and searched", async () => {
  const { text, isError } = await coder.sh("seq -f 'compiling unit %g of many' 15000; echo FAILED; exit 2");
  expect(text).toMatch(
    /^Exit code 2.*\ncompiling unit 1 of many\n.*many\n\[… \d+ bytes left out.*\]\ncompiling.*FAILED\n$/s,
  );
  expect([isError, text.length < 12_000]).toEqual([true, true]);
  const read = async (more) => (await coder.ok("job_read", { id: idIn(text), ...more })).split("\n").slice(1);
  expect(await read({ pattern: "unit 12\\d45 " })).toHaveLength(10);
  expect(await read({ pattern: "^FAIL" })).toEqual(["15001\tFAILED"]);
  expect(await read({ offset: 7000, limit: 1 })).toEqual([
    "7000\tcompiling unit 7000 of many",
    '[There is more. Go on with "offset": 7001.]',
  ]);
  expect(await read({ tail: 2 })).toEqual(["15000\tcompiling unit 15000 of many", "15001\tFAILED"]);
  expect(await read({ pattern: "absent" })).toEqual(["[No match. The output has 15001 lines.]"]);
  expectDenied(await coder.call("job_read", { id: idIn(text), pattern: "(" }), "scope", "arguments_invalid");
});

test("one long line is cut between characters, and can be paged through whole", async () => {
  const { text } = await coder.sh(`node -e 'process.stdout.write("a" + "€😀".repeat(3000))'`);
  expect(text).not.toContain("\uFFFD");
  let whole = "";
  for (let offset = 1; offset; ) {
    const page = await coder.ok("job_read", { id: idIn(text), offset });
    expect(Buffer.byteLength(page)).toBeLessThan(12_000);
    whole += [...page.matchAll(/^\d+\t(.*)$/gm)].map(([, line]) => line).join("");
    offset = Number(/"offset": (\d+)/.exec(page)?.[1]);
  }
  expect(whole).toBe(`a${"€😀".repeat(3000)}`);
});

test("a slow pattern stalls nobody", async () => {
  const id = idIn((await coder.sh("yes aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa! | head -500")).text);
  const cancel = new AbortController();
  const search = coder.call("job_read", { id, pattern: "^(a+)+$" }, { signal: cancel.signal }).catch(() => "cancelled");
  await until(async () => (await device.journal()).at(-1).tool === "job_read");
  expect(await coder.out("echo served")).toBe("served");
  cancel.abort();
  expect(await search).toBe("cancelled");
});

test("a job outlives its connection, and job_read waits for more", async () => {
  const first = new Caller(device, coder.name, coder.key);
  const command = `${waitFor("one")}; echo early; ${waitFor("two")}; echo passed`;
  const id = idIn(await first.ok("shell_exec", { command, wait_s: 0 }));
  const dropped = first.call("job_read", { id }).catch(() => "dropped");
  await (await first.mcp()).close();
  expect(await dropped).toBe("dropped");
  expect(await coder.ok("job_read")).toMatch(new RegExp(`^${id} +running`));
  const more = coder.ok("job_read", { id });
  touch("one");
  expect(await more).toMatch(/^Still running.*\nearly\n$/);
  expect(await coder.ok("job_read", { id, wait_s: 0 })).not.toMatch(/early/);
  touch("two");
  expect((await coder.result(id)).text).toMatch(/^Exit code 0.*\n.*It made.*\nearly\npassed\n$/);
});

test("job_cancel ends the whole tree, for its own caller only", async () => {
  const { line, count } = sleeper();
  const id = await coder.job(`echo begun; setsid ${line} & ${line} | cat`);
  await until(() => count() === 2);
  const other = await coderOn(device, coder.work);
  for (const tool of ["job_read", "job_cancel"]) expect((await other.call(tool, { id })).text).toMatch(/no job/);
  expect(await other.ok("job_read")).toBe("You have no jobs.");
  expect(await coder.ok("job_cancel", { id })).toMatch(/because it was cancelled/);
  expect(count()).toBe(0);
  expect((await coder.result(id)).text).toMatch(/cancelled.\nbegun/);
  expect(await coder.ok("job_cancel", { id })).toMatch(/already ended/);
});

test("output carries the label of the posture that it ran under", async () => {
  const cleared = await coderOn(device, sales, "--clearance", "confidential");
  await cleared.ok("file_read", { path: "customers/q3.csv" });
  const id = idIn((await cleared.sh("cat customers/q3.csv; seq 9999 # QUOTED")).text);
  await device.ok("posture", "reset", cleared.name);
  expect(await cleared.ok("job_read")).not.toMatch(/QUOTED/);
  await cleared.out("touch free");
  expect(await cleared.ok("job_read", { id })).toMatch(/CONFIDENTIAL-ROW/);
  expect((await cleared.sh("touch free")).text).toMatch(/Read-only/);
  await device.ok("grant", cleared.name, "--role", "coder", "--write", sales);
  expectDenied(await cleared.call("job_read", { id }), "scope", "not_cleared");
});

test("a caller's running commands and kept jobs are bounded", async () => {
  const busy = await coderOn(device, {});
  const ids = [];
  for (let n = 0; n < 16; n++) ids.push(await busy.job("sleep 600"));
  expect((await busy.sh("true")).text).toMatch(/16 commands running/);
  await Promise.all(ids.map((id) => busy.ok("job_cancel", { id })));
  for (let n = 0; n < 36; n++) await busy.out("seq 3000");
  expect((await busy.ok("job_read")).split("\n")).toHaveLength(50);
  await until(() => !fs.existsSync(`${device.home}/state/jobs/${ids[0]}.log`));
});

test.each(["SIGTERM", "SIGKILL"])("after %s and a restart, a job is interrupted, with its output", async (signal) => {
  const { line, count } = sleeper();
  const id = await coder.job(`echo so far; ${line}`);
  await until(async () => count() === 1 && /so far/.test(await coder.ok("job_read", { id, tail: 1 })));
  await device.stop(signal);
  await until(() => count() === 0);
  fs.writeFileSync(`${device.home}/state/jobs/damaged.json`, "{");
  await device.serve();
  const { text, isError } = await coder.call("job_read", { id });
  expect([text, isError]).toEqual([expect.stringMatching(/^Interrupted.*\nso far\n$/), true]);
});
