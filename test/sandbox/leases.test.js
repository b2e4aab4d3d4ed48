import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { coderOn, repository, sleeper, waitFor } from "./commands.js";

const CONFIG = { labels: [{ path: "/**/customers/**", level: "confidential" }] };
const SALES = { "customers/q3.csv": "ROW" };
let device;
beforeAll(async () => {
  device = await Device.serving(CONFIG);
});

test("a job goes on when the grant is widened, and the next command has the wider one", async () => {
  const coder = await coderOn(device, {});
  const left = sleeper();
  const id = await coder.job(`${left.line} & ${waitFor("go")}; echo finished`);
  const more = folder({ "more.txt": "more" });
  await device.ok("grant", coder.name, "--add", "--write", more, "--clearance", "secret", "--hosts", "127.0.0.1:9");
  expect((await coder.sh(`cat ${more}/more.txt; touch go`)).text).toMatch(/new sandbox.*\n.*It made go.*\nmore$/);
  expect((await coder.result(id)).text).toMatch(/^Exit code 0.*\n(\[postern.*\n)?finished/);
  await until(() => left.count() === 0);
});

const regrant =
  (...flags) =>
  ({ name, work }) =>
    device.ok("grant", name, "--role", "coder", ...flags.map((flag) => (flag === "WORK" ? work : flag)));

test.each([
  ["a taint", (coder) => coder.ok("file_read", { path: "customers/q3.csv" }), /data that taints/],
  ["losing the right to write", regrant("--read", "WORK", "--clearance", "confidential"), /narrowed/],
  ["a lower clearance", regrant("--write", "WORK"), /narrowed/],
  ["plan mode", ({ name }) => device.ok("grant", name, "--add", "--mode", "plan"), /plan mode/],
  ["losing the tool", regrant("--write", "WORK", "--clearance", "confidential", "--tools", "job_read"), /no tool/],
  ["a posture reset", ({ name }) => device.ok("posture", "reset", name), /posture was reset/],
])("%s ends running commands before it is answered", async (_, change, reason) => {
  const coder = await coderOn(device, SALES, "--clearance", "confidential");
  const { line, count } = sleeper();
  await coder.out(`setsid ${line} &`);
  const id = await coder.job(line);
  await until(() => count() === 2);
  await change(coder);
  expect(count()).toBe(0);
  expect((await coder.result(id)).text).toMatch(reason);
});

test("a shorter list of commands ends a background process, however many commands came after it", async () => {
  const coder = await coderOn(device, {});
  const { line, count } = sleeper();
  await coder.out(`${line} &`);
  for (let done = 0; done < 65; done++) await coder.out("ls");
  expect(count()).toBe(1);
  await regrant("--write", "WORK", "--commands", "ls")(coder);
  expect(count()).toBe(0);
});

test("revoking, and denying the tool in the policy, end what runs in the background", async () => {
  const [revoked, denied] = [await coderOn(device, {}), await coderOn(device, {})];
  const { line, count } = sleeper();
  for (const { out } of [revoked, denied]) await out(`${line} &`);
  await until(() => count() === 2);
  await device.ok("revoke", revoked.name);
  expect(count()).toBe(1);
  device.configure({ ...CONFIG, policy: { deny: ["shell_exec"] } });
  await until(() => count() === 0);
  device.configure(CONFIG);
});

test("a tainted caller has read-only folders and no network or device, until a reset empties its home", async () => {
  const coder = await coderOn(device, SALES, "--clearance", "confidential", "--devices", "/dev/zero");
  await coder.ok("file_read", { path: "customers/q3.csv" });
  expect((await coder.sh("cp customers/q3.csv copy")).text).toMatch(/data that taints.*Read-only/s);
  expect(await coder.out("env | grep -ci proxy; grep -c ' /dev/zero ' /proc/self/mountinfo")).toBe("0\n1");
  await coder.out("for d in ~ /tmp; do mkdir $d/d; cp customers/q3.csv $d/d; chmod 500 $d/d; done");
  await device.ok("posture", "reset", coder.name);
  expect(await coder.out("touch writable; ls -d ~/d /tmp/d 2>/dev/null; :")).toBe("");
  expect(execFileSync("find", [`${device.home}/state/sandbox`, "-name", "q3.csv"], { encoding: "utf8" })).toBe("");
});

/** A device whose bubblewrap, once `hold` has named one of its arguments, waits until the test lets it go on. */
async function withPausedStart(afterMounts = ":") {
  const real = execFileSync("sh", ["-c", "command -v bwrap"], { encoding: "utf8" }).trim();
  const bin = folder({ held: "nothing" });
  const script = `#!/bin/sh
    PATH=/usr/bin:/bin
    case "$*" in *"$(cat ${bin}/held)"*) : >${bin}/waiting; ${waitFor(`${bin}/go`)};; esac
    case "$*" in *--norc*) set -- "$1" "$2" "$3" "$4" -- sh -c '${afterMounts}; exec bash --norc -s';; esac
    exec ${real} "$@"`;
  fs.writeFileSync(`${bin}/bwrap`, script, { mode: 0o755 });
  return {
    paused: await Device.serving(CONFIG, { PATH: `${bin}:${process.env.PATH}` }),
    hold: (argument) => fs.writeFileSync(`${bin}/held`, argument),
    waiting: () => until(() => fs.existsSync(`${bin}/waiting`)),
    go: () => fs.writeFileSync(`${bin}/go`, ""),
  };
}

test.each([
  ["its folders are checked", "du -sk"],
  ["its lease starts", "--norc"],
])("a taint that comes while %s holds for a command", async (_, argument) => {
  const { paused, hold, waiting, go } = await withPausedStart();
  const coder = await coderOn(paused, repository({ "a.txt": "" }, SALES), "--clearance", "confidential");
  hold(argument);
  const command = coder.sh("touch made");
  await waiting();
  const read = coder.ok("file_read", { path: "customers/q3.csv" });
  await until(async () => (await paused.journal()).some(({ kind }) => kind === "posture"));
  go();
  await read;
  expect((await command).text).toMatch(/Read-only/);
  expect(fs.existsSync(`${coder.work}/made`)).toBe(false);
});

function orFalse(check) {
  try {
    return check();
  } catch {
    return false;
  }
}

test("a granted folder that is a link just while it is mounted leads nowhere", async () => {
  const [work, outside] = [folder({ "a.txt": "inside" }), folder({ "a.txt": "OUTSIDE" })];
  const { paused, hold, waiting, go } = await withPausedStart(waitFor("/tmp/on"));
  hold("--norc");
  const command = (await coderOn(paused, work)).out("cat a.txt");
  await waiting();
  fs.renameSync(work, `${work}.real`);
  fs.symlinkSync(outside, work);
  go();
  const hasMounted = (pid) =>
    fs.existsSync(`/proc/${pid}/root/run/postern/lease/hosts`) &&
    fs.readFileSync(`/proc/${pid}/mountinfo`, "utf8").includes(outside);
  const pid = await until(() =>
    fs
      .readdirSync("/proc")
      .filter(Number)
      .find((each) => orFalse(() => hasMounted(each))),
  );
  fs.unlinkSync(work);
  fs.renameSync(`${work}.real`, work);
  fs.writeFileSync(`/proc/${pid}/root/tmp/on`, "");
  expect(await command).toBe("inside");
});
