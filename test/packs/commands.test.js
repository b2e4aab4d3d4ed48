import fs from "node:fs";
import { expect, test } from "vitest";
import { processesWith } from "../connectors/connected.js";
import { Device, expectDenied, expectStopped, folder, until } from "../rig/index.js";
import { CALL_WAIT_MS, jobsHavePrinted } from "../sandbox/commands.js";
import { ARGS, entry, packed } from "./packed.js";

const outside = folder({ "secret.txt": "outside" });
const work = folder({ "a.txt": "a", "-v": "", "private/q3.csv": "numbers", "app/.env": "KEY=1" });
fs.symlinkSync(`${outside}/secret.txt`, `${work}/out`);
fs.symlinkSync(`${work}/a.txt`, `${work}/in`);
const device = await Device.serving({ labels: [{ path: `${work}/private/**`, level: "confidential" }] });
await device.run(["secret", "set", "token"], { input: "hunter2-hunter2" });

const typed = {
  text: { type: "string" },
  baud: { type: "integer", max: 100, optional: true },
  force: { type: "boolean" },
  board: { type: "string", choices: ["uno", "nano"], default: "uno" },
  tag: { type: "string", pattern: "v\\d+|latest", optional: true },
  from: { type: "read", optional: true },
  to: { type: "write", optional: true },
};
const words = ["{text}", ["--baud", "{baud}"], ["--force", "{force}"], "--board={board}", "{tag}", "{from}", "{to}"];
const echo = entry(["{pack}/args.sh", ...words], { arguments: typed });
const script = (more) =>
  entry(["sh", "{pack}/eval.sh", "{line}"], { arguments: { line: { type: "string" } }, ...more });
const commands = {
  ...{ echo, host_echo: { ...echo, risk: "R0" }, host_sh: script(), host_absent: entry(["no-such-program"]) },
  ...{ sh: script(), look: script({ risk: "R0" }), wipe: script({ risk: "R2" }), brief: script({ timeout: "1s" }) },
};
const files = { ...ARGS, "eval.sh": 'eval "$1"\n' };
const marks = ["--host", "host_echo,lab_host_sh,host_absent", "--secret", "TOKEN=token"];
const dir = await packed(device, { name: "lab", commands }, files, ...marks);
const granted = (...flags) => device.caller("--tools", "lab_*,file_read", "--write", work, ...flags);
const caller = await granted("--commands", "ls");

async function approved(who, tool, args, ...flags) {
  const { verdict, text } = await who.call(tool, args);
  expect(verdict, text).toMatchObject({ decision: "ask" });
  await device.ok("approve", verdict.id, ...flags);
  return who.call(tool, args);
}

test("each value is one word, exactly as it was given", async () => {
  const text = `a b; $(touch x) 'q' "{board}" $& *\n`;
  expect(await caller.ok("lab_echo", { text })).toContain(`\n[${text}][--board=uno]`);
  expect(await caller.ok("lab_echo", { text: "t", baud: 0, force: true, tag: "v1", from: "in", to: "-v" })).toContain(
    `[t][--baud][0][--force][--board=uno][v1][${work}/a.txt][${work}/-v]`,
  );
});

test.each([
  { text: "--help" },
  { text: "a\0b" },
  { baud: -1 },
  { baud: 101 },
  { baud: "9" },
  { board: "mega" },
  { tag: "v1 x" },
  { pack: "/" },
])("%j is refused", async (bad) => {
  expectDenied(await caller.call("lab_echo", { text: "t", ...bad }), "scope", "arguments_invalid");
});

test("a path is judged as a read or a write, in the sandbox and on the host", async () => {
  const reader = await device.caller("--tools", "lab_*", "--read", work);
  for (const tool of ["lab_echo", "lab_host_echo"]) {
    expectDenied(await caller.call(tool, { text: "t", from: "out" }), "scope", "path_outside");
    expectDenied(await caller.call(tool, { text: "t", from: "app/.env" }), "scope", "not_cleared");
    expectDenied(await reader.call(tool, { text: "t", to: "a.txt" }), "scope", "path_outside");
  }
});

test("a command is confined, cannot change its files, and leaves nothing running", async () => {
  const line = `cat ${outside}/secret.txt app/.env; chmod u+w /run/pack/eval.sh; echo "token=$TOKEN."; touch ~/left`;
  const { text } = await caller.call("lab_sh", { line: `${line}; setsid sleep 987001 & sleep 0.1` });
  expect(text).not.toMatch(/^outside|KEY=1/m);
  expect(text).toMatch(/Read-only file system[\s\S]*token=\./);
  expect(processesWith("sleep\u0000987001")).toEqual([]);
  expect(await caller.ok("lab_sh", { line: "ls ~" })).not.toContain("left");
  expect((await caller.call("lab_brief", { line: "sleep 60" })).text).toContain("its timeout of 1 s passed");
});

test("the tier is a floor, and what runs as R0 cannot write", async () => {
  expect((await caller.call("lab_wipe", { line: "true" })).verdict).toMatchObject({ decision: "ask", risk: "R2" });
  const { verdict, text } = await caller.call("lab_look", { line: "touch new" });
  expect(verdict).toMatchObject({ decision: "allow", risk: "R0" });
  expect(text).toContain("Read-only file system");
  expect((await caller.call("lab_echo", { text: "t", to: ".git/hooks/x" })).verdict.risk).toBe("R3");
});

test("a host command is R3, runs outside the sandbox, and its output holds no stored secret", async () => {
  const split = 'printf hunter2-; sleep 0.2; printf oops >&2; sleep 0.2; echo hunter2; echo "$TOKEN" >&2; printf hun';
  const { verdict, text, isError } = await approved(caller, "lab_host_sh", {
    line: `cat ${outside}/secret.txt; echo; ls; ${split}; exit 3`,
  });
  expect([verdict.risk, isError]).toEqual(["R3", true]);
  expect(text).toMatch(/^Exit code 3.*\noutside\neval\.sh\n/);
  expect(text.match(/\[secret token\]/g)).toHaveLength(2);
  expect(text).toMatch(/hun$/);
  expect(text).not.toContain("hunter2");
  expect((await approved(caller, "lab_host_absent", {})).text).toMatch(/Exit code 127[\s\S]*ENOENT/);
});

test("always allowing a host command covers those arguments and no others", async () => {
  await approved(caller, "lab_host_echo", { text: "one" }, "--always");
  expect(await caller.ok("lab_host_echo", { text: "one" })).toContain("[one]");
  expect((await caller.call("lab_host_echo", { text: "two" })).verdict).toMatchObject({ decision: "ask", risk: "R3" });
});

test("no approval outlives a change to the entry", async () => {
  const publish = (version, text) =>
    packed(device, { name: "up", version, commands: { go: entry(["sh", "{pack}/go"]) } }, { go: text }, "--host", "go");
  await publish("1.0.0", "echo one");
  const who = await granted("--tools", "up_*");
  expect((await approved(who, "up_go", {}, "--always")).text).toContain("one");
  await publish("1.0.1", "echo two");
  expect((await who.call("up_go")).verdict.decision).toBe("ask");
});

test("a caller has a bounded number of runs, and a cancel ends each", async () => {
  const cancel = new AbortController();
  const start = () => caller.call("lab_sh", { line: "exec sleep 987005" }, { signal: cancel.signal }).catch(() => {});
  const sleepers = () => processesWith("sleep\u0000987005").length;
  const calls = Array.from({ length: 8 }, start);
  await until(() => sleepers() === 8);
  expect((await caller.call("lab_sh", { line: "true" })).text).toContain("You have 8 entries of packs running");
  cancel.abort();
  await Promise.all(calls);
  await until(() => sleepers() === 0 && fs.readdirSync(`${device.home}/state/pack-runs`).length === 0);
});

test("a file that changes after its approval is asked about again", async () => {
  const args = { text: "t", from: "a.txt" };
  await device.ok("approve", (await caller.call("lab_host_echo", args)).verdict.id);
  fs.writeFileSync(`${work}/a.txt`, "another image");
  expect((await caller.call("lab_host_echo", args)).verdict.decision).toBe("ask");
});

test("a host command is given nothing that taints, and closes on taint", async () => {
  const cleared = await granted("--clearance", "confidential");
  for (const from of ["private/q3.csv", "app"])
    expectDenied(await cleared.call("lab_host_echo", { text: "t", from }), "scope", "label_on_host");
  await cleared.ok("file_read", { path: "private/q3.csv" });
  expectDenied(await cleared.call("lab_host_echo", { text: "t" }), "posture", "network_closed");
});

test("a switch ends a host command with all that it started, after a chance to tidy up", async () => {
  const args = { line: `trap 'echo > ${outside}/tidied; exit' TERM; sleep 987002 & wait` };
  const running = approved(caller, "lab_host_sh", args);
  await until(() => processesWith("sleep\u0000987002").length > 0);
  await device.ok("switch", "off", "lab");
  expectStopped(await running, "policy", "switched_off");
  await until(() => processesWith("sleep\u0000987002").length === 0);
  expect(fs.existsSync(`${outside}/tidied`)).toBe(true);
  await device.ok("switch", "on", "lab");
});

test("a long command becomes a job, in the sandbox and on the host, and ends with its pack", async () => {
  const patient = await granted("--tools", "lab_*,job_*");
  const line = "echo begun; sleep 987003";
  const calls = [patient.call("lab_sh", { line }), approved(patient, "lab_host_sh", { line })];
  await jobsHavePrinted(device, "begun", 2);
  await device.clock.advance(CALL_WAIT_MS);
  const started = await Promise.all(calls);
  for (const { text } of started) expect(text).toMatch(/^Still running[\s\S]*begun/);
  const [inside, onHost] = started.map(({ verdict: { id } }) => ({ id }));
  const { stderr } = await device.run(["pack", "add", dir]);
  expect(stderr).toContain("lab_host_sh was a host command");
  expect((await patient.call("job_read", onHost)).text).toContain("it is no longer a host command");
  await device.ok("pack", "remove", "lab");
  expect((await patient.call("job_read", inside)).text).toContain("the pack lab was removed");
  await until(() => processesWith("sleep\u0000987003").length === 0);
});

test("a host command ends with the service", async () => {
  await device.ok("pack", "add", dir, ...marks);
  const running = approved(caller, "lab_host_sh", { line: "sleep 987004" }).catch(() => {});
  await until(() => processesWith("sleep\u0000987004").length > 0);
  await device.stop();
  await running;
  await until(() => processesWith("sleep\u0000987004").length === 0);
});
