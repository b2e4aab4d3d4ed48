// Limits on processes, memory and disk where no cgroup is delegated. ../vm/cgroup.test.js has the other way.
import fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { encodeChain, extendChain } from "../../src/trust/subgrant.ts";
import { Caller, Device, folder, keyPair, subgrantHolder, until } from "../rig/index.js";
import { coderOn, sleeper, waitFor } from "./commands.js";

let device;
let small;

beforeAll(async () => {
  device = await Device.serving();
  small = await coderOn(device, {}, "--mode", "auto", "--limits", "memory_mb=64,processes=40,disk_mb=8");
});

const python = (...lines) => `python3 -c '${["import ctypes, mmap, os, threading, time", ...lines].join("\n")}'`;
const FILL = "for at in range(0, len(m), 4096): m[at] = 1";
const STAY = "time.sleep(20)";

test("doctor names the way in which limits are kept, and whoami gives them", async () => {
  expect((await device.run(["doctor"])).stdout).toMatch(/limits are kept by polling.* memory_mb=\d+/);
  expect((await small.call("whoami")).text).toMatch("64 MB of memory, 40 processes and threads, 8 MB in $HOME");
});

describe("memory", () => {
  test.each([
    ["the heap", python('m = b"x" * (200 << 20)', STAY)],
    ["several processes", `for n in 1 2 3 4; do ${python('m = b"x" * (30 << 20)', STAY)} & done; wait`],
    ["/dev/shm", "head -c 200M /dev/zero >/dev/shm/x"],
    ["a shared mapping", python("m = mmap.mmap(-1, 200 << 20)", FILL, STAY)],
    ["a memfd", python('fd = os.memfd_create("x")', "for _ in range(200): os.write(fd, bytes(1 << 20))", STAY)],
    [
      "System V segments that nothing has attached",
      python(
        "c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p",
        "for _ in range(20): at = c.shmat(c.shmget(0, 10 << 20, 0o600), None, 0); ctypes.memset(at, 1, 10 << 20); c.shmdt(ctypes.c_void_p(at))",
        STAY,
      ),
    ],
  ])("in %s ends the lease, and names the limit", async (_, line) => {
    const { text, isError } = await small.sh(line);
    expect(text).toMatch(/^Ended .* your limit of 64 MB of memory.* --limits memory_mb=128/);
    expect(isError).toBe(true);
    expect(await small.out("ls /dev/shm")).toBe("");
  });

  test("the command that fills /dev/shm is ended, also while other programs free as much memory", async () => {
    // The service sees a machine whose total use of memory never changes.
    const preload = folder({
      "steady.cjs": `const fs = require("node:fs"), read = fs.readFileSync, info = read("/proc/meminfo", "latin1");
        fs.readFileSync = (file, ...rest) => (file === "/proc/meminfo" ? info : read(file, ...rest));`,
    });
    const steady = await (await Device.create()).serve({ NODE_OPTIONS: `--require ${preload}/steady.cjs` });
    const { sh, out } = await coderOn(steady, {}, "--mode", "auto", "--limits", "memory_mb=64");
    for (const line of ["head -c 200M /dev/zero >/dev/shm/x; echo done", "fallocate -l 64M /dev/shm/x"]) {
      expect((await sh(line)).text).toMatch(/^Ended .* your limit of 64 MB of memory/);
      expect(await out("ls /dev/shm")).toBe("");
    }
    await out("head -c 40M /dev/zero >/dev/shm/x");
    expect(await out("ls /dev/shm")).toBe("x");
  });

  test("/dev takes no files", async () => {
    expect((await small.sh("echo x >/dev/file")).text).toMatch(/Read-only file system/);
  });

  test("a program may reserve much and use little", async () => {
    fs.writeFileSync(`${small.work}/a.c`, '#include <stdio.h>\nint main(void) { puts("ran"); }\n');
    expect(await small.out("gcc -fsanitize=address a.c && ./a.out")).toBe("ran");
  });

  test("pages that processes share count once", async () => {
    const forks = python('m = b"x" * (30 << 20)', "os.fork(); os.fork()", "time.sleep(0.5)");
    expect(await small.out(`${forks}; echo ran`)).toBe("ran");
  });

  test("the remedy works", async () => {
    const coder = await coderOn(device, {}, "--mode", "auto", "--limits", "memory_mb=64");
    const line = "head -c 80M /dev/zero >/dev/shm/x";
    await device.ok(.../run postern (.*) to raise/.exec((await coder.sh(line)).text)[1].split(" "));
    expect(await coder.out(line)).toBe("");
  });

  test("the next command tells why background processes ended", async () => {
    const { line, count } = sleeper();
    await small.out(`${line} & (${waitFor("go")}; head -c 200M /dev/zero >/dev/shm/x) &`);
    await until(() => count() === 1);
    fs.writeFileSync(`${small.work}/go`, "");
    await until(() => count() === 0);
    expect((await small.sh("true")).text).toMatch(/background processes were ended.* 64 MB of memory/);
  });
});

describe("processes", () => {
  test("5,000 sleeping processes are stopped by default", async () => {
    const coder = await coderOn(device, {}, "--mode", "auto");
    const { line, count } = sleeper();
    const [, limit] = /(\d+) processes and threads/.exec((await coder.call("whoami")).text);
    const { text } = await coder.sh(`for n in $(seq 5000); do ${line} & done; wait`);
    expect(text).toMatch(`your limit of ${limit} processes`);
    expect(count()).toBe(0);
  });

  test("threads count", async () => {
    const line = python("for _ in range(50): threading.Thread(target=time.sleep, args=[20]).start()");
    expect((await small.sh(line)).text).toMatch(/^Ended .* your limit of 40 processes and threads/);
  });

  test("those that a command leaves behind count before it is reported", async () => {
    expect((await small.sh("for n in $(seq 45); do sleep 20 & done")).text).toMatch(/^Ended .* 40 processes/);
  });
});

describe("disk", () => {
  test("a home that is over its limit can be looked at and emptied, and cannot be filled further", async () => {
    const { text } = await small.sh("head -c 5M /dev/zero >/tmp/a; head -c 5M /dev/zero >~/b");
    expect(text).toMatch(/^Ended .* your limit of 8 MB in \$HOME and \/tmp.* --limits disk_mb=16/);
    expect((await small.sh("ls ~")).text).toMatch(/^Exit code 0.*\n.* while you are over .*\nb/);
    expect((await small.sh("head -c 50M /dev/zero >~/c")).isError).toBe(true);
    expect(Number(await small.out("stat -c %s ~/c"))).toBeLessThanOrEqual(1 << 20);
    await small.out("rm /tmp/a ~/b ~/c");
    expect((await small.sh("head -c 5M /dev/zero >~/d && rm ~/d")).text).toMatch(/^Exit code 0[^\n]*$/);
  });

  test.each([
    ["a deleted file that is open", "exec 3>/tmp/x; rm /tmp/x; head -c 20M /dev/zero >&3; sleep 20"],
    ["a closed folder", "mkdir ~/x; exec 3>~/x/a; chmod 0 ~/x; head -c 20M /dev/zero >&3"],
    ["empty files", "mkdir ~/x; cd ~/x; seq 5000 | xargs touch"],
  ])("%s counts", async (_, line) => {
    expect((await small.sh(line)).text).toMatch(/^Ended .* your limit of 8 MB/);
    await small.out("chmod -f 700 ~/x; rm -rf ~/x");
  });

  test("a limit that is lowered below what the home holds lets it be emptied", async () => {
    const coder = await coderOn(device, {}, "--mode", "auto");
    await coder.out("head -c 5M /dev/zero >~/a; sleep 99 &");
    await device.ok("grant", coder.name, "--add", "--limits", "disk_mb=2");
    expect((await coder.sh("ls ~")).text).toMatch(/^Exit code 0.*\n.* over your limit of 2 MB/);
    await coder.out("rm ~/a");
  });

  test("granted folders do not count", async () => {
    expect(await small.out("head -c 20M /dev/zero >big")).toBe("");
  });
});

describe("a key and its sub-grants", () => {
  const run = (caller, command, more) => caller.call("shell_exec", { command, ...more });

  test("share the key's limits", async () => {
    const parent = await coderOn(device, {}, "--mode", "auto", "--limits", "memory_mb=64,processes=40,disk_mb=8");
    const child = await subgrantHolder(parent, "--limits", "memory_mb=9999,processes=9999,disk_mb=9999");
    await parent.out(
      "head -c 25M /dev/zero >/dev/shm/a; head -c 5M /dev/zero >~/a; for n in {1..15}; do sleep 99 & done",
    );
    const shared = `which covers all the commands of ${parent.name}`;
    expect((await run(child, "head -c 45M /dev/zero >/dev/shm/a")).text).toMatch(`64 MB of memory, ${shared}`);
    expect((await run(child, "for n in {1..30}; do sleep 99 & done")).text).toMatch(
      `40 processes and threads, ${shared}`,
    );
    expect(await parent.out("ls /dev/shm")).toBe("a");
    expect((await run(child, "head -c 5M /dev/zero >~/a")).text).toMatch(`8 MB in $HOME and /tmp, ${shared}`);
  });

  test("a sub-grant's lower limit holds", async () => {
    const child = await subgrantHolder(small, "--limits", "disk_mb=1");
    expect((await run(child, "head -c 2M /dev/zero >~/a")).text).toMatch(
      /limit of 1 MB.* sub-grant with a higher disk_mb/,
    );
    expect((await small.sh("true")).text).not.toMatch("limit");
  });
});

describe("on a 24 MB disk, for a user who is not root", () => {
  let tight;
  let busy;
  let other;
  let unused;

  // The service gets a tmpfs as its sandboxes' and jobs' disk, in namespaces of its own.
  beforeAll(async () => {
    tight = await Device.create();
    [busy, other] = [await coderOn(tight, {}, "--mode", "auto"), await coderOn(tight, {}, "--mode", "auto")];
    unused = await coderOn(tight, {});
    const mount =
      'cp -a "$POSTERN_HOME/." "$0" && mount -t tmpfs -o size=24m,mode=700 none "$POSTERN_HOME" && cp -a "$0/." "$POSTERN_HOME"';
    const line = `${mount} && exec unshare --map-user=1000 --map-group=1000 "$@"`;
    await tight.serve({}, { wrapper: ["unshare", "--map-root-user", "--mount", "sh", "-c", line, folder()] });
  });

  test("only the command that fills it fails", async () => {
    const { text } = await busy.sh("head -c 30M /dev/zero >~/cache");
    expect(text).toMatch(/^Ended .* your limit of 6 MB in \$HOME and \/tmp/);
    expect((await busy.sh("head -c 30M /dev/zero >~/more")).isError).toBe(true);
    expect(await other.out("head -c 1M /dev/zero >~/own && rm ~/own && seq 9000 | tail -1")).toBe("9000");
    expect(await busy.out("ls ~; rm ~/cache ~/more")).toBe("cache\nmore");
    expect(await busy.out("head -c 4M /dev/zero >~/cache; rm ~/cache")).toBe("");
  });

  test("when something else has filled it, a new sandbox can look and delete", async () => {
    const filler = `/proc/${tight.process.pid}/root${tight.home}/filler`;
    await other.out("head -c 2M /dev/zero >~/own");
    expect(() => fs.writeFileSync(filler, Buffer.alloc(30 << 20))).toThrow("ENOSPC");
    expect(await other.out("ls ~")).toBe("own");
    expect(await unused.out("echo new")).toBe("new");
    await other.out("rm ~/own");
    fs.rmSync(filler);
  });

  test("a closed folder counts", async () => {
    const { text } = await busy.sh("mkdir ~/x; exec 3>~/x/a; chmod 0 ~/x; head -c 8M /dev/zero >&3");
    expect(text).toMatch(/^Ended .* your limit of 6 MB/);
    await busy.out("chmod 700 ~/x; rm -r ~/x");
  });

  test("output does not fill it, and a busy caller pushes out only its own jobs", async () => {
    const [, id] = /"id":"(\w+)"/.exec((await other.sh("seq 9000")).text);
    expect((await busy.sh("yes")).text).toMatch(/^Ended .* passed 6 MB, which is their share of the disk/);
    for (let count = 0; count < 8; count++) await busy.sh("yes | head -c 1M");
    expect((await other.call("job_read", { id, tail: 1 })).text).toMatch(/9000\t9000/);
    expect((await busy.call("job_read")).text.match(/yes/g)).toHaveLength(2);
  });
});

test("where bubblewrap is too old to forbid or size them, a command's own tmpfs and /dev/shm count", async () => {
  const bin = folder({
    bwrap: `#!/bin/bash\nfile=$(mktemp); cat <&4 >$file; exec 4<$file; ! grep -qa disable-userns $file; old=$?; rm $file
      [ $old = 0 ] && exec /usr/bin/bwrap "$@"`,
  });
  fs.chmodSync(`${bin}/bwrap`, 0o755);
  const wrapper = ["unshare", "--map-user=1000", "--map-group=1000"];
  const old = await (await Device.create()).serve({ PATH: `${bin}:${process.env.PATH}` }, { wrapper });
  const { sh } = await coderOn(old, {}, "--mode", "auto", "--limits", "memory_mb=64");
  const own = "unshare -rm sh -c 'mount -t tmpfs none /tmp && head -c 200M /dev/zero >/tmp/x && sleep 20'";
  for (const line of [own, "head -c 200M /dev/zero >/dev/shm/x"]) {
    expect((await sh(line)).text).toMatch(/^Ended .* your limit of 64 MB of memory/);
  }
});

test("a key gets a sandbox although others are busy in all of them", async () => {
  const crowded = await Device.serving();
  const [late, ...early] = await Promise.all(Array.from({ length: 5 }, () => coderOn(crowded, {})));
  const start = (parent) => {
    const key = keyPair();
    const chain = extendChain(parent.key, crowded.jwk.kid, undefined, key.jwk, { mode: "plan" });
    const holder = new Caller(crowded, parent.name, key, { "postern-grant": encodeChain(chain) });
    return holder.ok("shell_exec", { command: "sleep 600", wait_s: 0 });
  };
  for (const parent of early) await Promise.all(Array.from({ length: 16 }, () => start(parent)));
  expect(await late.out("echo room")).toBe("room");
  await crowded.stop();
});
