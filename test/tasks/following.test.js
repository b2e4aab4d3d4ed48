// Work that outlasts a call's wait. All of it starts at once, and then the clocks jump past that wait.
import { once } from "node:events";
import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { entry, packed } from "../packs/packed.js";
import { cableTo } from "../rig/cable.js";
import { Device, folder, until } from "../rig/index.js";
import { CALL_WAIT_MS, jobsHavePrinted } from "../sandbox/commands.js";

const work = folder();
const [gateway, far] = await Promise.all([Device.serving(), Device.serving()]);
const held = (code) => `echo early; until [ -e ${work}/go ]; do sleep 0.2; done; echo late; exit ${code}`;
await packed(gateway, { name: "lab", commands: { check: entry(["sh", "{pack}/check"]) } }, { check: held(1) });
const GRANT = ["--write", work, "--mode", "auto", "--tools", "shell_exec,job_*,tool_call,peer_send,lab_*"];
await Promise.all([gateway.pin("far", far.jwk, "--url", far.url), far.pin("gateway", gateway.jwk)]);
await far.ok("grant", "gateway", ...GRANT);
const [laptop, roamer] = await Promise.all(
  ["laptop", "roamer"].map((name) => gateway.paired(name, ...GRANT, "--peers", "far")),
);
const cable = await cableTo(gateway);
await roamer.ok("peer", "remove", "gateway");
await roamer.pin("gateway", gateway.jwk, "--url", cable.url);

function start(device, verb, tool, args, how = "start") {
  const child = device[how]([verb, "gateway", ...(verb === "send" ? ["--tool"] : []), tool, JSON.stringify(args)]);
  const run = { child, stdout: "", stderr: "", closed: once(child, "close") };
  for (const stream of ["stdout", "stderr"]) child[stream].on("data", (chunk) => (run[stream] += chunk));
  return run;
}
const ended = async (run) => ({ code: (await run.closed)[0], stdout: run.stdout, stderr: run.stderr });

const failing = { command: held(1) };
const WAYS = {
  "a command": [laptop, "shell_exec", failing],
  "a pack's command": [laptop, "lab_check", {}],
  "a command through tool_call": [laptop, "tool_call", { tool: "shell_exec", arguments: failing }],
  "a command at another peer, across a dropped connection": [
    roamer,
    "peer_send",
    { peer: "far", tool: "shell_exec", arguments: failing },
  ],
  "a command whose connection drops": [roamer, "shell_exec", failing],
  "a command with a long wait_s": [laptop, "shell_exec", { ...failing, wait_s: 600 }],
};
const cases = ["send", "call"].flatMap((verb) => Object.keys(WAYS).map((way) => [verb, way]));
const runs = {};
let tasksMeanwhile;

beforeAll(async () => {
  for (const [verb, way] of cases) runs[[verb, way]] = start(WAYS[way][0], verb, ...WAYS[way].slice(1));
  const [, id] = /as job (\w+)/.exec(
    await laptop.ok("call", "gateway", "shell_exec", JSON.stringify({ ...failing, wait_s: 0 })),
  );
  runs.reading = start(laptop, "call", "job_read", { id });
  runs.passing = start(laptop, "call", "shell_exec", { command: held(0) });
  runs.interrupted = start(laptop, "call", "shell_exec", { command: "sleep 601" }, "spawn");
  await Promise.all([jobsHavePrinted(gateway, "early", 12), jobsHavePrinted(far, "early", 2)]);
  await until(async () => (await gateway.json("work")).pieces.some(({ title }) => title === "sleep 601"));
  await until(async () => (await gateway.journal("--tool", "job_read")).length > 0);
  for (const { clock } of [far, gateway]) await clock.advance(CALL_WAIT_MS + 1000);
  const calls = Object.values(runs).filter(({ child }) => child.spawnargs.includes("call"));
  await Promise.all(
    calls.map(({ child, stderr }) => stderr || Promise.race([once(child.stderr, "data"), once(child, "close")])),
  );
  await until(() => /Running for (2[6-9]|[3-9]\d)/.test(runs["send,a command"].stderr));
  tasksMeanwhile = (await gateway.json("work")).pieces.filter(({ kind }) => kind === "task");
  cable.cut();
  fs.writeFileSync(`${work}/go`, "");
  await runs["call,a command"].closed;
  cable.mend();
});

test("a task works until its command ends", () => {
  expect(tasksMeanwhile.map(({ state }) => state)).toEqual(Object.keys(WAYS).map(() => "working"));
});

test.each(cases)("%s follows %s to its end, and fails with it", async (verb, way) => {
  expect(await ended(runs[[verb, way]])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/Exit code 1.*early\nlate\n$/s),
  });
});

test("call exits 0 when the command that it followed succeeds", async () => {
  expect(await ended(runs.passing)).toMatchObject({ code: 0, stdout: expect.stringContaining("early\nlate") });
});

test("call follows job_read too", async () => {
  expect(await ended(runs.reading)).toMatchObject({ code: 1, stdout: expect.stringContaining("Exit code 1") });
});

test("Ctrl-C ends the job that call follows", async () => {
  runs.interrupted.child.kill("SIGINT");
  expect((await ended(runs.interrupted)).code).toBe(130);
  expect((await gateway.json("work")).pieces.find(({ title }) => title === "sleep 601").state).toBe("stopped");
});

test("with wait_s, call returns the job, and the result says that it is pending", async () => {
  const { _meta } = await laptop.json("call", "gateway", "shell_exec", '{"command":"sleep 600","wait_s":0}');
  const { id } = _meta["postern/verdict"];
  expect(_meta["postern/pending"]).toMatchObject({ tool: "job_read", arguments: { id }, wait_s: 0 });
});
