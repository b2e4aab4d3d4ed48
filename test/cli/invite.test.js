import { expect, test } from "vitest";
import { Machine, withSystemd } from "../rig/machine.js";

/** Types an answer at the question, and ends the command once it waits for a join. */
const TYPIST = `
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0: os.execvp("postern", ["postern", *sys.argv[1:]])
screen = b""
def until(words):
    global screen
    while words not in screen: screen += os.read(terminal, 4096)
until(b"[Y/n]")
os.write(terminal, b"\\n")
until(b"Waiting for")
os.write(terminal, b"\\x03")
os.waitpid(pid, 0)
print(screen.decode())`;

withSystemd(() => {
  test("at a terminal, invite installs and starts the service, and its invitation works", async () => {
    const machine = await Machine.boot();
    await machine.write("/srv/app/notes.txt", "a plain note\n");
    const screen = await machine.ok("python3 - invite laptop --listen 0.0.0.0 --role reader --read /srv/app", {
      input: TYPIST,
    });
    expect(screen).toContain("is serving");
    await machine.ok(/postern join \S+/.exec(screen)[0], { user: "pi" });
    const read = `postern call gateway file_read '{"path":"notes.txt"}'`;
    expect(await machine.ok(read, { user: "pi" })).toContain("a plain note");
  });
});
