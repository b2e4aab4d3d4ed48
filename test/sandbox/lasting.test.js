import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { coderOn, sleeper, waitFor } from "./commands.js";

const sales = folder({ "customers/q3.csv": "CONFIDENTIAL-ROW\n" });
let device;
beforeAll(async () => {
  device = await Device.serving({ labels: [{ path: `${sales}/customers/**`, level: "confidential" }] });
});

const SERVER = "python3 -m http.server 8000 --bind 127.0.0.1";
const GET = "curl -sf localhost:8000/page.txt";
const start = (caller, name, command) => caller.sh(command, { name, wait_s: 0 });
const hasEnded = (caller) =>
  until(async () => !(await device.json("work")).pieces.some((each) => each.caller === caller.name && each.open));

test("a named server is listed, and goes on answering after the operator adds a folder", async () => {
  const coder = await coderOn(device, { "page.txt": "hello" });
  const started = await coder.sh(SERVER, { name: "dev" });
  expect(started.text).toMatch(/^Still running .* \(dev\)/);
  expect(started._meta["postern/pending"]).toBeUndefined();
  await until(async () => !(await coder.sh(GET)).isError);
  expect((await start(coder, "dev", SERVER)).text).toMatch(/your job dev is still running/);

  for (const more of [folder({ "a.txt": "more" }), folder({ "a.txt": "more" })]) {
    await device.ok("grant", coder.name, "--add", "--read", more);
    expect(await coder.out(`cat ${more}/a.txt; ${GET}`)).toBe("morehello");
  }
  expect(await coder.ok("job_read")).toMatch(/ running .* dev: python3 -m http.server/);
  expect(await device.ok("work")).toMatch(/ running .* dev: python3 -m http.server/);
  await until(async () => /GET \/page.txt/.test(await coder.ok("job_read", { id: "dev", tail: 1 })));

  // Its port is free again once it has ended.
  await coder.ok("job_cancel", { id: "dev" });
  expect((await start(coder, "dev", SERVER)).text).not.toMatch(/no longer running/);
  await until(async () => (await coder.sh(GET)).text.endsWith("hello"));
  await coder.ok("job_cancel", { id: "dev" });
});

test("it outlasts the default time limit, but not one that was set", async () => {
  const own = await Device.serving();
  const [free, bound] = [await coderOn(own, {}), await coderOn(own, {}, "--limits", "time_s=100")];
  const plain = await free.job("sleep 600");
  for (const caller of [free, bound]) await start(caller, "dev", "sleep 600");
  await own.clock.advance(3_700_000);
  const states = async () => (await own.json("work")).pieces.map(({ state }) => state).sort();
  await until(async () => `${await states()}` === "running,stopped,stopped");
  expect((await free.call("job_read", { id: plain })).text).toMatch(/limit of 3600 s/);
  expect((await bound.sh("true")).text).toMatch(/Your job dev .* because it reached your limit of 100 s/);
});

test("it keeps its latest output, however much it prints", async () => {
  const coder = await coderOn(device, {}, "--limits", "output_mb=1");
  await start(coder, "loud", `seq 600000; ${waitFor("go")}`);
  await until(async () => /\t600000$/.test(await coder.ok("job_read", { id: "loud", tail: 1 })));
  expect(await coder.ok("job_read", { id: "loud", limit: 1 })).toMatch(/^Still.*\n.*was dropped.*\n1\t5\d{5}\n/);
  fs.writeFileSync(`${coder.work}/go`, "");
  await hasEnded(coder);
  expect(await coder.ok("job_read", { id: "loud", tail: 1 })).toMatch(/^Exit code 0.*\t600000$/s);
  expect(Number(/(\d+) bytes/.exec(await coder.ok("job_read"))[1])).toBeLessThanOrEqual(512 * 1024);
});

test("one that puts itself in the background is still a job", async () => {
  const coder = await coderOn(device, {});
  const { line, count } = sleeper();
  await start(coder, "daemon", `setsid ${line} >/dev/null 2>&1 &`);
  await until(() => count() === 1);
  expect(await coder.ok("job_read", { id: "daemon", wait_s: 0.3 })).toMatch(/^Still running/);
  await coder.ok("job_cancel", { id: "daemon" });
  expect(count()).toBe(0);
});

test.each([
  ["your grant was narrowed", (coder) => device.ok("grant", coder.name, "--role", "coder", "--write", coder.work)],
  ["you read data that taints", (coder) => coder.ok("file_read", { path: `${sales}/customers/q3.csv` })],
  ["the operator cancelled it", (_, id) => device.ok("work", "cancel", id)],
  ["the service stopped", () => device.stop().then(() => device.serve())],
])("its owner's next command is told, once, that %s", async (why, end) => {
  const coder = await coderOn(device, {}, "--read", sales, "--clearance", "confidential");
  const [, id] = /as job (\w+)/.exec((await start(coder, "dev", "sleep 600")).text);
  await end(coder, id);
  await hasEnded(coder);
  expect((await coder.sh("echo next")).text).toMatch(new RegExp(`^Exit code 0.*\n.postern. Your job dev .*${why}`));
  expect((await coder.sh("echo next")).text).not.toMatch(/dev/);
});

test("after a reset, a tainted job's name is not told", async () => {
  const coder = await coderOn(device, {}, "--read", sales, "--clearance", "confidential");
  await coder.ok("file_read", { path: `${sales}/customers/q3.csv` });
  await start(coder, "CONFIDENTIAL-ROW", "sleep 600");
  await device.ok("posture", "reset", coder.name);
  await hasEnded(coder);
  const { text } = await coder.sh("touch free");
  expect(text).toMatch(/^Exit code 0.*\n.*has ended.*labelled confidential/);
  expect(text).not.toContain("ROW");
});

test("names are checked and counted", async () => {
  const coder = await coderOn(device, {});
  expect((await start(coder, "two words", "true")).text).toMatch(/up to 40 letters/);
  const twice = await Promise.all([1, 2].map(() => start(coder, "job0", "sleep 600")));
  expect(twice.filter(({ isError }) => isError)).toHaveLength(1);
  for (let n = 1; n < 8; n++) await start(coder, `job${n}`, "sleep 600");
  expect((await start(coder, "job8", "sleep 600")).text).toMatch(/8 named jobs running/);
  await device.ok("revoke", coder.name);
});
