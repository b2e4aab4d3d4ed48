import fs from "node:fs";
import path from "node:path";
import { beforeAll, expect, test } from "vitest";
import { identityOf } from "../../src/trust/keys.ts";
import { encodeChain, extendChain } from "../../src/trust/subgrant.ts";
import { Caller } from "../rig/caller.js";
import { Device, expectDenied, folder, until } from "../rig/index.js";
import { keyPair } from "../rig/signer.js";
import { coderOn, sleeper } from "./commands.js";

let device;
let coder;
beforeAll(async () => {
  device = await Device.create({});
  const wrapper = ["bash", "-c", 'exec "$@" 77</', "-"];
  await device.serve({ SERVICE_VARIABLE: "SERVICE-ONLY" }, { wrapper });
  coder = await coderOn(device, { "notes.txt": "plain\n" });
});

test("the exit code comes first, then both outputs in their order", async () => {
  const { text, isError, verdict } = await coder.sh("cat notes.txt; echo wrong >&2; echo -n last; exit 3");
  expect(text).toMatch(/^Exit code 3.*\nplain\nwrong\nlast$/);
  expect(isError).toBe(true);
  const outcome = async () => (await device.journal()).find(({ id, kind }) => id === verdict.id && kind === "outcome");
  expect((await until(outcome)).notes).toEqual({ exit: 3 });
});

test("a line reaches bash as it was typed", async () => {
  expect(await coder.out("cat <<'END'\nit's $HOME `x` \\ é ! %s\r\x01\x7f\nEND")).toBe(
    "it's $HOME `x` \\ é ! %s\r\x01\x7f",
  );
  expect((await coder.sh("echo 'open")).text).toMatch(/^Exit code 2.*unexpected EOF/s);
  expect((await coder.sh("--version")).text).toMatch(/^Exit code 127/);
  expect((await coder.sh("echo a\0b")).text).toMatch(/cannot hold a NUL/);
  expectDenied(await coder.sh(`: ${"x".repeat(100_000)}`), "scope", "arguments_invalid");
  expect(await coder.out("cat; echo no input")).toBe("no input");
});

test("commands that come together each get their own output", async () => {
  const numbers = Array.from({ length: 12 }, (_, index) => `${index}`);
  expect(await Promise.all(numbers.map((number) => coder.out(`echo ${number}`)))).toEqual(numbers);
});

test("a background process does not hold up the answer, and is there for the next command", async () => {
  const { line, count } = sleeper();
  expect(await coder.out(`${line} & echo $! >/tmp/pid; echo started`)).toBe("started");
  await until(() => count() === 1);
  await coder.out("kill $(cat /tmp/pid)");
  await until(() => count() === 0);
});

test("a timeout ends the whole tree, detached processes too, and no other command's", async () => {
  const [doomed, spared] = [sleeper(), sleeper()];
  await coder.out(`${spared.line} &`);
  const detached = `(env -i setsid sh -c 'trap "" TERM; ${doomed.line}' >/dev/null 2>&1 &)`;
  const { text, isError } = await coder.sh(`${detached}; echo so far; ${doomed.line} | cat`, { timeout_s: 1 });
  expect(text).toMatch(/^Ended after .* because its timeout of 1 s passed.\nso far/);
  expect([isError, doomed.count(), spared.count()]).toEqual([true, 0, 1]);
});

test("a cancel ends the whole tree, after a chance to tidy up", async () => {
  const { line, count } = sleeper();
  const cancel = new AbortController();
  const command = `trap 'touch tidied' TERM; ${line} | ${line} & wait`;
  const call = coder.sh(command, {}, { signal: cancel.signal }).catch(() => "cancelled");
  await until(() => count() === 2);
  cancel.abort();
  expect(await call).toBe("cancelled");
  await until(() => count() === 0 && fs.existsSync(`${coder.work}/tidied`));
});

test("signals work as in a terminal, and none of them breaks the lease", async () => {
  expect(await coder.out("grep SigIgn /proc/self/status")).toMatch(/\s0+$/);
  expect((await coder.sh("kill 0")).text).toMatch(/^Exit code 143/);
  expect((await coder.sh("kill -9 -1; kill -9 1; kill -9 $$")).text).toMatch(/^Exit code 137/);
  expect(await coder.out("echo alive")).toBe("alive");
});

test("a grant's limits hold for time, output and file size", async () => {
  const { sh, work } = await coderOn(device, {}, "--limits", "output_mb=1,file_mb=1");
  expect((await sh("yes")).text).toMatch(/^Ended .* its output passed your limit of 1 MB/);
  expect((await sh("ulimit -f unlimited; head -c 2M /dev/zero >big")).text).toMatch(/limit for one file is 1 MB/);
  expect(fs.statSync(`${work}/big`).size).toBe(1024 * 1024);
  const brief = await coderOn(device, {}, "--limits", "time_s=0.3");
  expect((await brief.sh("sleep 99 | cat", { timeout_s: 90 })).text).toMatch(/reached your limit of 0.3 s/);
});

test("a command has nothing of the service: no variable, descriptor, capability or file", async () => {
  const outside = folder({ "other.txt": "OUTSIDE" });
  const { text } = await coder.sh(`env; cat /proc/*/environ ${outside}/other.txt ${device.home}/certs/device.key`);
  expect(text).not.toMatch(/SERVICE-ONLY|POSTERN_HOME|OUTSIDE|PRIVATE KEY/);
  expect(await coder.out("env")).not.toMatch(/NODE_CHANNEL/);
  expect(await coder.out("ls /proc/self/fd")).toBe("0\n1\n2\n3");
  expect(await coder.out("grep -E 'CapEff|CapBnd' /proc/self/status")).toMatch(/^CapEff:\s0+\nCapBnd:\s0+$/);
  expect(
    await coder.out("ls -d /etc/shadow /etc/ssh /etc/ssl/private /var/{lib,log} /opt/* /sys/* 2>/dev/null; :"),
  ).toBe("");
  expect(await coder.out("for d in / /etc /usr /run/postern/lease; do [ -w $d ] && echo $d; done; :")).toBe("");
});

test("ordinary work works", async () => {
  const { out } = await coderOn(device, {
    "package.json": JSON.stringify({ scripts: { test: "node -p process.version" } }),
    Makefile: "all:\n\t@python3 -c 'import getpass, multiprocessing as m; m.Lock(); print(bool(getpass.getuser()))'\n",
  });
  expect(await out("npm test --silent && make")).toBe(`${process.version}\nTrue`);
  expect(await out("echo a | awk '{ print $1 }' >/dev/stdout; cat <(echo b); echo c >/dev/stderr")).toBe("a\nb\nc");
});

test("a version manager's Node works, and postern's home stays hidden under a folder that is shown", async () => {
  const prefix = folder({ "bin/private": "OUTSIDE", "lib/shown": "" });
  fs.symlinkSync(process.execPath, `${prefix}/bin/node`);
  fs.writeFileSync(`${prefix}/as.cjs`, `process.execPath = "${prefix}/bin/node";`);
  const nested = await Device.create({}, `${prefix}/lib/home`);
  const { out } = await coderOn(await nested.serve({ NODE_OPTIONS: `--require ${prefix}/as.cjs` }), {});
  const seen = await out(`cd ${prefix}; find . -mindepth 2 | sort; readlink $(command -v node)`);
  expect(seen.split("\n")).toEqual(["./bin/node", "./lib/home", "./lib/shown", `${prefix}/bin/node`]);
});

test("a link that a command leaves in /tmp does not misplace the next lease's folders", async () => {
  const { out, work, name } = await coderOn(device, { "notes.txt": "plain" });
  const above = path.dirname(work);
  const next = folder({ "in/more.txt": "more" });
  expect(await out(`mv ${above} /tmp/aside 2>&1; ln -s /run/home ${next}`)).toMatch(/busy/);
  await device.ok("grant", name, "--add", "--read", `${next}/in`);
  expect(await out(`cat notes.txt ${next}/in/more.txt; ls ~`)).toBe("plainmore");
});

test("home and temp last between commands, and are each caller's own", async () => {
  await coder.out("echo mine | tee ~/kept /tmp/kept");
  expect(await coder.out("cat ~/kept /tmp/kept")).toBe("mine\nmine");
  expect((await (await coderOn(device, coder.work)).sh("cat ~/kept /tmp/kept")).text).not.toMatch(/mine/);
});

test("a grant adds tool folders, variables and devices", async () => {
  const tools = folder({ "bin/greet": '#!/bin/sh\necho "hello $WHO"\n', ".env": "SECRET-VALUE" });
  fs.chmodSync(`${tools}/bin/greet`, 0o755);
  const flags = ["--tool-folders", tools, "--env", "WHO=it's me", "--devices", "/dev/zer*"];
  const { out, sh } = await coderOn(device, {}, ...flags);
  expect(await out("greet")).toBe("hello it's me");
  expect((await sh(`cat ${tools}/.env; touch ${tools}/new`)).text).toMatch(/Permission denied.*Read-only/s);
  expect(await out("grep -c ' /dev/zero ' /proc/self/mountinfo; [ -d /sys/class ] && [ ! -w /sys ]")).toBe("2");
  expect(await out("cat /proc/[0-9]*/cmdline")).not.toMatch(/it's me/);
});

test("a silent command sends progress", async () => {
  const heard = [];
  const onprogress = ({ message }) => heard.push(message) && fs.writeFileSync(`${coder.work}/heard`, "");
  await coder.sh("echo step one; until [ -e heard ]; do sleep 0.02; done", {}, { onprogress });
  expect(heard[0]).toMatch(/^Running for [\d.]+ s/);
});

test.each([
  ["missing", {}, /not installed.*apt install bubblewrap/],
  [
    "blocked",
    { bwrap: "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n" },
    /No permissions to create new namespace.*The operator can allow them/,
  ],
])("with bubblewrap %s there is no shell, the remedy is given, and the rest serves", async (_, files, remedy) => {
  const bin = folder(files);
  for (const name of Object.keys(files)) fs.chmodSync(path.join(bin, name), 0o755);
  const bare = await Device.serving({}, { PATH: bin });
  const caller = await coderOn(bare, { "notes.txt": "plain" });
  expect(await caller.tools()).not.toContain("shell_exec");
  const refusal = await caller.sh("true");
  expectDenied(refusal, "scope", "tool_unavailable");
  expect(refusal.text).toMatch(remedy);
  expect(await caller.ok("file_read", { path: "notes.txt" })).toMatch(/plain/);
  await until(() => remedy.test(bare.log));
});

test("NULs in a sub-grant's folder do not turn the next command's text into an order", async () => {
  const { work, key } = await coderOn(device, {}, "--commands", "echo");
  const [signer, held] = [identityOf(key.privateKey.export({ type: "pkcs8", format: "pem" })), keyPair()];
  const chain = extendChain(signer, device.jwk.kid, undefined, held.jwk, {
    write: [`${work}/${"\0".repeat(1200)}`, work],
  });
  const holder = new Caller(device, "", held, { "postern-grant": encodeChain(chain) });
  for (const words of ["one", `${"x".repeat(2000)}; touch ${work}/marker #`, "y".repeat(6000)])
    expect(await holder.ok("shell_exec", { command: `echo "${words}"`, wait_s: 10 })).toContain(`\n${words}`);
  expect(fs.readdirSync(work)).toEqual([]);
});
