import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { atEnd, Device, expectDenied, folder } from "../rig/index.js";
import { coderOn } from "./commands.js";
import { serialDevice } from "./serial.js";

/** Stand-ins for installed toolchains, each of which prints where it lies. */
const INSTALLED = [
  ".pyenv/versions/3.9.18/bin/python3",
  ".pyenv/versions/3.12.1/bin/python3",
  ".local/share/uv/python/cpython-3.13.2-linux/bin/python3",
  ".nvm/versions/node/v18.20.4/bin/node",
  ".nvm/versions/node/v22.3.0/bin/node",
  ".rustup/toolchains/nightly-x86_64/bin/cargo",
  ".rustup/toolchains/stable-x86_64/bin/cargo",
  ".asdf/installs/ruby/3.2.1/bin/ruby",
  ".local/bin/uv",
];
const home = folder(Object.fromEntries(INSTALLED.map((file) => [file, `#!/bin/sh\necho ${file}\n`])));
for (const file of INSTALLED) fs.chmodSync(`${home}/${file}`, 0o755);
fs.symlinkSync("cpython-3.13.2-linux", `${home}/.local/share/uv/python/cpython-3.13-linux`);

let device;
let coder;
beforeAll(async () => {
  // In the service's own mount namespace, the operator has put a password in one of Maven's files.
  const edited = `${folder({ "settings.xml": "<settings><!-- hunter2 --></settings>" })}/settings.xml`;
  const wrapper = ["unshare", "-rm", "sh", "-ec", 'mount --bind "$0" /etc/maven/settings.xml; exec "$@"', edited];
  const env = { HOME: home, PYENV_ROOT: "", RUSTUP_HOME: "", NVM_DIR: "" };
  device = await Device.create({});
  await device.serve(env, { ownProcess: true, wrapper });
  coder = await coderOn(device, {});
});

/** Runs the `postern grant` that a text gives. */
const follow = (text) => device.ok(.../postern (grant \S+ --add .*)/.exec(text)[1].split(" "));

function withVenv(python) {
  const project = folder({ ".venv/pyvenv.cfg": "", ".venv/bin/activate": "" });
  fs.symlinkSync(`${home}/${python}`, `${project}/.venv/bin/python`);
  return project;
}

describe("/etc", () => {
  test("Maven starts with its packaged files, and the one that the operator edited stays hidden", async () => {
    expect(await coder.out("mvn -v")).toMatch(/Apache Maven/);
    expect(await coder.out("grep -Rs hunter2 /etc /run/postern/etc; :")).toBe("");
  });

  test("a hint says what is hidden there, and following it works", async () => {
    const caller = await coderOn(device, {});
    const { text } = await caller.sh("cat /etc/maven/settings.xml");
    expect(text).toMatch(/only unchanged files of packages/);
    await follow(text);
    expect(await caller.out("cat /etc/maven/settings.xml /etc/maven/m2.conf")).toMatch(/hunter2.*main is/s);
  });
});

test("the user, the home and the temp folders are what programs expect", async () => {
  expect(await coder.out('getent passwd "$USER" | cut -d: -f6; [ "$(id -un)" = "$LOGNAME" ]')).toBe("/run/home");
  expect(await coder.out("java -XshowSettings:properties -version 2>&1 | grep user.home")).toMatch(/= \/run\/home$/);
  const file = await coder.out("mktemp -p /var/tmp");
  await coder.out(`test -f ${file}`);
  expect(fs.existsSync(file)).toBe(false);
  expect(await (await coderOn(device, {})).out("ls -A /var/tmp")).toBe("");
});

test("a folder in the device's /var/tmp can be granted", async () => {
  const outer = fs.mkdtempSync("/var/tmp/postern-test-");
  atEnd(() => fs.rmSync(outer, { recursive: true }));
  fs.mkdirSync(`${outer}/work`);
  const caller = await coderOn(device, `${outer}/work`);
  await caller.out(`touch made /var/tmp/own; ! mv ${outer} /var/tmp/aside`);
  expect(fs.readdirSync(`${outer}/work`)).toEqual(["made"]);
});

test.each([
  ["a venv on pyenv", () => withVenv(INSTALLED[0]), ".venv/bin/python", "3.9.18"],
  [
    "a venv on uv",
    () => withVenv(".local/share/uv/python/cpython-3.13-linux/bin/python3"),
    ".venv/bin/python",
    "3.13.2",
  ],
  [".python-version", () => folder({ ".python-version": "3.12\n" }), "python3 missing.py", "3.12.1"],
  [".nvmrc", () => folder({ ".nvmrc": "v18\n" }), "node missing.js", "v18.20.4"],
  [".tool-versions", () => folder({ ".tool-versions": "ruby 3.2.1\n" }), "ruby missing.rb", "3.2.1"],
  ["rust-toolchain.toml", () => folder({ "rust-toolchain.toml": 'channel = "nightly"\n' }), "cargo bad", "nightly"],
  ["uv.lock", () => folder({ "uv.lock": "" }), "uv sync", ".local/bin/uv"],
])("for %s, grant and a failed command give the flag, which works", async (_, make, command, printed) => {
  const caller = await coderOn(device, make());
  const { stdout, stderr } = await device.run(["grant", caller.name, "--role", "coder", "--write", caller.work]);
  const [flag] = /postern grant \S+ --add --tool-folders \S+/.exec(stdout + stderr);
  expect((await caller.sh(command)).text).toContain(`${flag}\n`);
  const after = await device.run(flag.split(" ").slice(1));
  expect(after.stdout + after.stderr).not.toMatch(/needs a toolchain/);
  expect(await caller.out(command)).toContain(printed);
});

test("a program that is installed elsewhere is found, by its name or its path", async () => {
  const caller = await coderOn(device, {});
  await follow((await caller.sh("uv --version | tail -1")).text);
  expect(await caller.out("uv")).toBe(".local/bin/uv");
  await follow((await caller.sh(`${home}/${INSTALLED[0]}`)).text);
  expect(await caller.out("python3")).toBe(INSTALLED[0]);
});

test("a project's own links and pipes do not steer the advice", async () => {
  const steered = await coderOn(device, withVenv(".asdf/installs/ruby/3.2.1/bin/ruby"));
  expect((await steered.sh(".venv/bin/python")).text).not.toMatch(/tool-folders/);
  const caller = await coderOn(device, {});
  fs.symlinkSync(`${folder({ other: "3.12" })}/other`, `${caller.work}/.python-version`);
  expect((await caller.sh("mkfifo .nvmrc; python3 missing.py")).text).not.toMatch(/tool-folders/);
});

test.each([
  ["cat /var/log/app/today.log", /--add --read \/var\/log\/app$/m],
  ["/opt/vendor/sdk/run.sh", /--add --tool-folders \/opt\/vendor$/m],
  ["cat /dev/ttyUSB7", /--add --devices \/dev\/ttyUSB7$/m],
  ["python3 -c 'input()'", /"tty": true/],
  ["sudo true", /no privileges/],
])("`%s` gets a hint", async (command, hint) => {
  expect((await coder.sh(command)).text).toMatch(hint);
});

test.each([
  "no-such-program",
  "printf 'cd a\\0b\\n/srv/\\0: No such file'; false",
  "cat missing.txt /tmp/missing /usr/bin/missing ~/missing",
  "cat /home/pi/.ssh/id_rsa /etc/ssh/sshd_config",
  "echo 'ENOENT: GET /api/users/7'; exit 7",
])("`%s` gets none", async (command) => {
  expect((await coder.sh(command)).text).not.toMatch(/\[postern\]/);
});

test("file_read of what a command wrote in /tmp gives a way that works, and does not offer the device's /tmp", async () => {
  await coder.out("echo started >/tmp/dev.log");
  const denied = await coder.call("file_read", { path: "/tmp/dev.log" });
  expectDenied(denied, "scope", "path_outside");
  expect(await coder.out(/as in: (.*)/.exec(denied.text)[1])).toBe("started");
  const others = [
    await coder.call("file_list", { path: "/var/tmp" }),
    await coder.call("file_write", { path: "/run/home/a/b.txt", content: "" }),
  ];
  for (const { text } of [denied, ...others]) expect(text).toMatch(/^(?!.*postern grant).*of their own/s);
});

describe("a pseudo-terminal as a device", () => {
  test("is at its own path, beside the sandbox's own", async () => {
    const [, modem] = [await serialDevice(), await serialDevice()];
    const caller = await coderOn(device, {}, "--devices", `${modem.path},/dev/ptm*`);
    expect(await caller.out(`exec 3<>${modem.path}; printf 'AT\\r' >&3; head -c 2 <&3`)).toBe("OK");
    expect((await caller.sh("tty", { tty: true })).text).toMatch(/^Exit code 0.*\n\/dev\/pts\/0\n$/);
  });

  test("is refused, or left out, while someone works in it", async () => {
    const modem = await serialDevice();
    const caller = await coderOn(device, {}, "--devices", modem.path);
    const login = spawn("setsid", ["sh", "-c", `exec 3<>${modem.path}; echo; exec sleep 600`]);
    atEnd(() => login.kill());
    await once(login.stdout, "data");
    expect((await caller.sh(`test -e ${modem.path}`)).isError).toBe(true);
    const { code, stderr } = await device.run(["grant", coder.name, "--add", "--devices", modem.path]);
    expect([code, stderr]).toEqual([2, expect.stringMatching(/someone works in/)]);
  });
});
