// The limits under postern's own units, where the kernel keeps them.
import { beforeAll, describe, expect, test } from "vitest";
import { quoted } from "../../src/lib/text.ts";
import { boot } from "./vm.js";

const SLOW = 600_000;
const ADDRESS = "127.0.0.1:7717";
const SERVING = `until curl -so /dev/null ${ADDRESS}; do sleep 2; done`;
let run;

beforeAll(async () => {
  run = await boot();
}, SLOW);

const USER = "setpriv --reuid pi --regid pi --init-groups env HOME=/home/pi XDG_RUNTIME_DIR=/run/user/1000";

describe.each([
  ["a system unit", "postern --home /var/lib/postern", "--run-as postern", "systemctl"],
  ["a user unit", `${USER} postern`, "", `${USER} systemctl --user`],
])("under %s", { timeout: SLOW }, (_, postern, flags, systemctl) => {
  let token;
  let cgroup;

  /** Follows a job to its end. */
  async function call(name, args) {
    const body = quoted(
      JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } }),
    );
    const headers = `-H 'authorization: Bearer ${token}' -H 'accept: application/json, text/event-stream'`;
    const { text } = JSON.parse(await run(`${SERVING}; curl -sS ${headers} --json ${body} ${ADDRESS}/mcp`)).result
      .content[0];
    const id = /^Still running.* as job (\w+)/.exec(text)?.[1];
    return id ? call("job_read", { id }) : text;
  }

  const sh = (command) => call("shell_exec", { command });

  beforeAll(async () => {
    if (!flags) await run("systemctl start user@1000");
    expect(await run(`${postern} service install ${flags}`)).toContain("postern.service");
    // Emulation can be slower than the install waits for.
    await run(SERVING);
    const grant = "--role coder --mode auto --limits memory_mb=64,processes=20";
    token = (await run(`${postern} token create agent ${grant} 2>/dev/null`)).trim();
    cgroup = `/sys/fs/cgroup${(await run(`${systemctl} show -P ControlGroup postern`)).trim()}`;
    return () => run(`${systemctl} stop postern`);
  }, SLOW);

  test("a lease has a cgroup below its key's, and doctor says so", async () => {
    expect(await sh("true")).toContain("Exit code 0");
    const settings = await run(`cd ${cgroup}/key-*; cat {.,lease-*}/{memory,pids}.max; wc -l <lease-*/cgroup.procs`);
    expect(settings.trim().split("\n")).toEqual(["67108864", "36", "67108864", "36", "1"]);
    expect(await run(`${postern} doctor`)).toMatch(/kept by cgroup v2.* memory_mb=4\d\d, processes=4\d\d/);
  });

  test.each([
    ["/dev/shm", "head -c 200M /dev/zero >/dev/shm/x"],
    [
      "a shared mapping",
      `/usr/bin/python3 -c 'import mmap; m = mmap.mmap(-1, 200 << 20)\nwhile True: m.write(bytes(1 << 20))'`,
    ],
  ])("the kernel ends a lease for memory in %s", async (_, line) => {
    expect(await sh(line)).toMatch(/Ended .* your limit of 64 MB of memory.* memory_mb=128/);
  });

  test("processes are stopped, and an ended lease leaves no cgroup", async () => {
    expect(await sh("for n in {1..5000}; do sleep 99 & done; wait")).toMatch(/Ended .* your limit of 20 processes/);
    expect(await run(`cd ${cgroup}; echo */`)).toBe("service/\n");
  });

  test("the service comes back from a kill, and takes its cgroup again", async () => {
    await sh("sleep 99 &");
    await run(`kill -9 $(${systemctl} show -P MainPID postern)`);
    expect(await sh("head -c 200M /dev/zero >/dev/shm/x")).toMatch(/your limit of 64 MB of memory/);
    expect(await run(`cd ${cgroup}; echo */; grep -c '^oom_kill [1-9]' memory.events`)).toBe("service/\n1\n");
  });
});
