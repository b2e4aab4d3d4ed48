// Serial lines and logs.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { expect, test } from "vitest";
import { attempt } from "../../src/lib/errors.ts";
import { numbersOf } from "../../src/streams/summary.ts";
import { atEnd, Device, expectDenied, folder, until } from "../rig/index.js";
import { arrived, cursorIn, endOf, messagesIn } from "./rig.js";

const logs = folder({ "app.log": "started\n", "hr.log": "ada\n", "low.log": "", "real.log": "linked\n" });
const work = folder({ "own.log": "" });
const port = `${folder()}/port`;
fs.symlinkSync("real.log", `${logs}/current`);
const streams = {
  console: { serial: port, baud: 9600 },
  app: { file: `${logs}/app.log` },
  hr: { file: `${logs}/hr.log` },
  current: { file: `${logs}/current` },
  own: { file: `${work}/own.log` },
};
const labels = [{ path: `${logs}/hr.log`, level: "confidential" }];
const device = await Device.serving({ streams, labels });
const caller = await device.caller("--tools", "stream_*", "--streams", "*", "--mode", "auto", "--write", work);
const since = async (stream, after) => messagesIn(await caller.ok("stream_read", { stream, after }));
const says = (stream, words) => until(async () => (await caller.call("stream_read", { stream })).text.includes(words));

/** One end of a pty pair is the port, in its default cooked mode. The test is at the other. */
async function plugIn() {
  const socat = spawn("socat", [`pty,link=${port}`, "-"]);
  atEnd(() => socat.kill());
  const modem = {
    heard: "",
    print: (text) => socat.stdin.write(text),
    unplug: () => socat.kill() && once(socat, "exit"),
  };
  socat.stdout.on("data", (data) => {
    modem.heard += data;
  });
  return modem;
}

test("a serial line is read by lines, takes exact bytes, and is found again after it was unplugged", async () => {
  await says("console", "console is not connected");
  const modem = await plugIn();
  await endOf(caller, "console");
  const after = cursorIn(await caller.ok("stream_write", { stream: "console", data: "AT\r\n" }));
  await until(() => modem.heard);
  modem.print("\x1b[32mOK\x1b[0m\r\nt=1\rt=2\nlogin: ");
  await arrived(caller, "console", "login");
  expect(await since("console", after)).toEqual(["OK", "t=1", "t=2", "login: "]);
  expect(modem.heard).toBe("AT\r\n");

  const terminal = fs.realpathSync(port);
  await modem.unplug();
  await says("console", "console is not connected");
  const open = fs.readdirSync("/proc/self/fd").map((fd) => attempt(() => fs.readlinkSync(`/proc/self/fd/${fd}`)));
  expect(open).not.toContain(`${terminal} (deleted)`);
  const again = await plugIn();
  await endOf(caller, "console");
  again.print("back\n");
  await arrived(caller, "console", "back");
});

test("a log is followed through half lines, rotation and truncation", async () => {
  const file = `${logs}/app.log`;
  fs.appendFileSync(file, "one\ntw");
  await arrived(caller, "app", "one");
  fs.renameSync(file, `${file}.1`);
  fs.appendFileSync(`${file}.1`, "o\n");
  fs.writeFileSync(file, "three\n");
  await arrived(caller, "app", "three");
  fs.writeFileSync(file, "four, which is longer\n");
  await arrived(caller, "app", "four");
  expect(await since("app", "0")).toEqual(["started", "one", "two", "three", "four, which is longer"]);
  expectDenied(await caller.call("stream_write", { stream: "app", data: "x" }), "scope", "arguments_invalid");
});

test("a log has its file's label, and no caller's link is followed", async () => {
  expectDenied(await caller.call("stream_read", { stream: "hr" }), "scope", "not_cleared");
  await arrived(caller, "current", "linked");
  fs.rmSync(`${work}/own.log`);
  fs.symlinkSync(`${logs}/real.log`, `${work}/own.log`);
  await says("own", "leads through a link that a caller can change");
  expect((await caller.call("stream_read", { stream: "own" })).text).not.toContain("linked");

  // The buffer keeps the label of a file that the link once led to.
  const point = (name) => [fs.symlinkSync(name, `${logs}/next`), fs.renameSync(`${logs}/next`, `${logs}/current`)];
  point("hr.log");
  await says("current", "is labelled confidential");
  fs.writeFileSync(`${logs}/low.log`, "plain\n");
  point("low.log");
  const cleared = await device.caller("--role", "reader", "--streams", "current", "--clearance", "confidential");
  await arrived(cleared, "current", "plain");
  expectDenied(await caller.call("stream_read", { stream: "current" }), "scope", "not_cleared");
});

test("no stream opens postern's own home", async () => {
  device.configure({ labels, streams: { ...streams, home: { file: `${device.home}/config/postern.jsonc` } } });
  const cleared = await device.caller("--role", "reader", "--streams", "home", "--clearance", "secret");
  expect((await cleared.call("stream_read", { stream: "home" })).text).toContain("is in postern's own home");
});

test.each([
  ["21.5", undefined, [["", 21.5]]],
  ["-3 °C", undefined, [["", -3]]],
  [
    '{"a":{"b":"2"},"c":[1],"d":true}',
    undefined,
    [
      ["a.b", 2],
      ["c.0", 1],
    ],
  ],
  [
    "2026-01-02T03:04:05Z t=1.5V rh: 40% ip=10.0.0.1 code=0x1F",
    undefined,
    [
      ["t", 1.5],
      ["rh", 40],
    ],
  ],
  ["GET 200 took 12 ms", undefined, []],
  ["GET 200 took 12 ms", /took (\d+)/, [["", 12]]],
  [
    "GET 200 took 12 ms",
    /(?<status>\d+) took (?<ms>\d+)/,
    [
      ["status", 200],
      ["ms", 12],
    ],
  ],
])("the numbers in %s, with the pattern %s", (text, pattern, fields) => {
  expect(numbersOf(text, pattern?.exec(text))).toEqual(fields);
});
