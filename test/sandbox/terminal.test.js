import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, expectDenied, folder, until } from "../rig/index.js";
import { coderOn } from "./commands.js";
import { serialDevice } from "./serial.js";

let device;
let coder;
beforeAll(async () => {
  device = await Device.serving();
  coder = await coderOn(device, {});
});

/** Starts a command that asks for input. `type` gives the reply to some. */
async function session(command, caller = coder) {
  const { text } = await caller.sh(command, { tty: true });
  expect(text).toMatch(/^Waiting for input/);
  const id = /as job (\w+)/.exec(text)[1];
  return { id, text, type: (input, more) => caller.call("job_write", { id, input, ...more }) };
}

test("a prompt is answered, and the exit code comes back", async () => {
  const { id, text, type } = await session(
    `[ -t 1 ] && read -p "Go on, it's late? [y/n] " answer; echo "got $answer"; exit 7`,
  );
  expect(text).toMatch(/\nGo on, it's late\? \[y\/n\] $/);
  expect(await coder.ok("job_read")).toMatch(new RegExp(`^${id} +waiting for input`));
  expect((await device.json("work")).pieces[0]).toMatchObject({ id, state: "waiting for input", open: true });
  expect(await type("y\n")).toMatchObject({
    isError: true,
    text: expect.stringMatching(/^Exit code 7.*\ny\ngot y\n$/),
  });
  expect((await type("y\n")).text).toMatch(/has ended, and nothing was typed. Exit code 7/);
});

test("a pause after something that looks like a prompt is not a wait for input", async () => {
  const { text } = await coder.sh("printf 'Working: '; sleep 2; printf '\\033[1m10%%\\b\\b\\b100%%\\033[0m\\n'", {
    tty: true,
  });
  expect(text).toMatch(/^Exit code 0.*\nWorking: 100%\n$/);
});

test("python3 keeps its state, Ctrl-C interrupts it, and close ends it", async () => {
  const { type } = await session("python3 -q");
  await type("import time; x = 6\n");
  expect((await type("open('asleep', 'w'); time.sleep(600)\n", { wait_s: 0 })).text).toMatch(/^Still running/);
  await until(() => fs.existsSync(`${coder.work}/asleep`));
  expect((await type("\x03")).text).toMatch(/^Waiting.*KeyboardInterrupt\n>>> $/s);
  expect((await type("x * 7\n")).text).toMatch(/^Waiting.*\nx \* 7\n42\n>>> $/);
  expect((await type(undefined, { close: true })).text).toMatch(/^Exit code 0/);
});

test("gdb runs a program, and comes back when that has stopped", async () => {
  const { type } = await session(`gdb -q -nx --args sh -c 'sleep 2; kill -SEGV $$'`);
  expect((await type("run\n")).text).toMatch(/^Waiting.*received signal SIGSEGV.*\(gdb\) $/s);
  expect((await type("quit\n")).text).toMatch(/^Waiting.*Quit anyway\? \(y or n\) $/s);
  expect((await type("y\n")).text).toMatch(/^Exit code 0/);
});

test("a program with an event loop is seen to wait, and an unfinished line is pointed out", async () => {
  const { type } = await session(
    `node -e 'process.stdout.write("> "); process.stdin.on("data", (d) => console.log("[" + d + "]"))'`,
  );
  expect((await type("abc")).text).toMatch(/^Waiting.*no line end/);
  expect((await type("d", { close: true })).text).toMatch(/^Exit code 0.*\[abcd\]/s);
});

test("a password is not echoed, and not journaled", async () => {
  const { type } = await session(`python3 -c 'import getpass; print(len(getpass.getpass()))'`);
  expect((await type("hunter2-secret\n")).text).toMatch(/^Exit code 0.*\n\n14\n$/);
  const journal = await device.journal();
  expect(journal.filter(({ tool }) => tool === "job_write")).not.toEqual([]);
  expect(JSON.stringify(journal)).not.toContain("hunter2");
});

test("input is scored as a command line, also if it comes in pieces", async () => {
  const caller = await coderOn(device, {});
  const { id, type } = await session("bash --norc", caller);
  await type("git pu");
  const held = await type("sh --force origin main; touch ran\n");
  expect(held.text).toMatch(/^Held for approval.*R2/);
  const [approval] = await device.json("approvals");
  expect(approval.preview).toMatch(/^Type "git push --force origin main; touch ran" into:\n\$ bash --norc\n/);
  expect(fs.existsSync(`${caller.work}/ran`)).toBe(false);
  await device.ok("approve", approval.id);
  await type("sh --force origin main; touch ran\n");
  expect(fs.existsSync(`${caller.work}/ran`)).toBe(true);
  await caller.ok("job_cancel", { id });
});

test("all input falls under shell_exec's setting for the unjudged, and an approval is for one question", async () => {
  const strict = await Device.serving({ policy: { unjudged: { shell_exec: "ask", job_write: "R1" } } });
  const caller = await coderOn(strict, {});
  const { type } = await session("cat", caller);
  const approve = async (input) => {
    expect((await type(input, { wait_s: 0 })).text).toMatch(/^Held for approval.*cannot be scored/);
    await strict.ok("approve", (await strict.json("approvals")).at(-1).id);
  };
  await approve("ls\n");
  await approve("yes\n");
  expect((await type("yes\n", { wait_s: 0 })).isError).toBeFalsy();
  expect((await type("ls\n")).text).toMatch(/^Held for approval/);
});

test("no other command can write to a terminal's input by its name", async () => {
  const { id, text } = await session("readlink /proc/$PPID/fd/0; read -p '> '");
  expect(text).toMatch(/pipe-\d+ \(deleted\)\n/);
  expect(await coder.ok("job_cancel", { id })).toMatch(/cancelled/);
});

test("both are refused under a list of commands", async () => {
  const listed = await coderOn(device, {}, "--commands", "cat");
  expectDenied(await listed.sh("cat", { tty: true }), "scope", "command_not_granted");
  expectDenied(await listed.call("job_write", { id: "any", input: "cat\n" }), "scope", "command_not_granted");
});

test("input that would be lost is refused", async () => {
  const { id, type } = await session(
    "read -r _ _ _ relay _ </proc/$PPID/stat; read -p '> '; kill -STOP $relay $PPID; sleep 600",
  );
  expect((await type(`${"x".repeat(5000)}\n`)).text).toMatch(/lines of up to 4095 bytes/);
  expect((await type("")).text).toMatch(/give "input" or "close"/);
  const other = await coderOn(device, coder.work);
  expect((await other.call("job_write", { id, input: "x" })).text).toMatch(/no job/);
  const lines = `#${"x".repeat(998)}\n`.repeat(90);
  await until(async () => /has not read your earlier input/.test((await type(lines, { wait_s: 0 })).text));
  const plain = await coder.job("sleep 600");
  expect((await coder.call("job_write", { id: plain, input: "y\n" })).text).toMatch(/has no terminal/);
  for (const each of [id, plain]) await coder.ok("job_cancel", { id: each });
});

test("a prompt still works after its sandbox was paused for a mask", async () => {
  const { type } = await session("python3 -q");
  fs.writeFileSync(`${coder.work}/.env`, "TOKEN=abcdefgh\n");
  await until(async () => (await coder.sh("cat .env")).isError);
  expect((await type("6 * 7\n")).text).toMatch(/^Waiting.*\n42\n/s);
  await type("exit()\n");
});

test("postern call returns at a prompt", async () => {
  const laptop = await device.paired("laptop", "--role", "coder", "--write", folder());
  const args = JSON.stringify({ command: "read -p 'Sure? '", tty: true });
  expect(await laptop.ok("call", "gateway", "shell_exec", args)).toMatch(/^Waiting for input.*\nSure\?/);
});

test("a serial console answers, and job_read waits for what it prints later", async () => {
  const modem = await serialDevice();
  const caller = await coderOn(device, {}, "--devices", modem.path);
  const { id, type } = await session(`socat -,rawer ${modem.path},rawer`, caller);
  expect((await type("AT\r")).text).toMatch(/^Waiting.*\nOK\n> $/);
  const later = caller.ok("job_read", { id, wait_s: 20 });
  modem.print("RING\r\n> ");
  expect(await later).toMatch(/^Waiting.*\nRING\n> $/);
  await caller.ok("job_cancel", { id });
});

test("a secret of several lines is redacted as a terminal spells it", async () => {
  const work = folder({ ".env": 'API_SECRET="aB3dE\nfG7hJ\nkL9mN"\n' });
  const caller = await coderOn(device, work, "--secret-files", `${work}/.env`);
  const { text } = await caller.sh("cat .env", { tty: true });
  expect(text).toContain("[secret API_SECRET]");
  expect(text).not.toContain("fG7hJ");
});
