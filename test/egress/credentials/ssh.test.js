// Real git in a real sandbox reaches OpenSSH's sshd with a key that it never sees.
import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, folder } from "../../rig/index.js";
import { branchesOf, published, sh, sshKey, sshServer } from "./servers.js";

const root = published();
const key = sshKey();
const work = folder({ Makefile: "ship:\n\tgit -C app push origin HEAD:made\n" });
let device, server, coder, site, team;

const run = (command) => coder.call("shell_exec", { command });
const ok = (command) => coder.ok("shell_exec", { command });
const store = (input) => device.run(["secret", "set", "deploy-key"], { input });
const configure = (more) =>
  device.configure({
    hostSecrets: [team, `${site}/team`].map((url) => ({ url, secret: "deploy-key", commands: true, ...more })),
  });

beforeAll(async () => {
  server = await sshServer(root, key);
  site = `ssh://git@127.0.0.1:${server.port}`;
  team = `${site}${root}/team`;
  device = await Device.serving();
  configure();
  await store(key.secret);
  coder = await device.caller("--role", "coder", "--write", work, "--hosts", `127.0.0.1:${server.port}`);
  await ok(`git clone -q ${team}/app.git`);
});

test("git fetches unasked, in both versions of its protocol, and the key is nowhere but in the store", async () => {
  const old = `git -c protocol.version=0 clone -q '[git@127.0.0.1:${server.port}]:team/app.git' /tmp/old`;
  expect(await ok(`git -C app fetch && ${old} && cat app/readme.txt /tmp/old/readme.txt`)).toMatch(
    /(PRIVATE CODE\n){2}/,
  );
  expect(await ok("GIT_TRACE_PACKET=1 git -C app ls-remote")).toContain("version 2");
  expect(sh(`grep -rlF -D skip '${key.secret.split("\n")[3]}' . ${work}`, device.home)).toBe(
    "./certs/secrets/deploy-key\n",
  );
});

test.each([
  [
    "on the line",
    "cd app && head -c 3M /dev/urandom > b && git add b && git commit -qm b && git push origin HEAD:said",
    "said",
  ],
  ["inside make", "make ship", "made"],
])("a push %s needs one approval", async (_, command, branch) => {
  expect((await run(command)).text).toContain("postern approve");
  expect(branchesOf(root)).not.toContain(branch);
  const [{ id, preview }, ...others] = await device.json("approvals");
  expect([preview, others]).toEqual([expect.stringContaining(`git push ${team}/app.git, with the stored secret`), []]);
  await device.ok("approve", id);
  await ok(command);
  expect(branchesOf(root)).toContain(branch);
});

test.each([
  ["another path", () => `git ls-remote ${site}${root}/elsewhere.git`],
  ["a path that climbs out", () => `git ls-remote ${team}/../team/app.git`],
  ["another user", () => `git ls-remote ${team.replace("git@", "root@")}/app.git`],
  ["another program", () => `git ls-remote --upload-pack='touch ran; git-upload-pack' ${team}/app.git`],
  ["a path that ends its quotes", () => `git ls-remote "${team}/app.git'; touch ran; '"`],
])("the key is not used for %s, and a hint names hostSecrets", async (_, command) => {
  const { text, isError } = await run(command());
  expect([isError, text]).toEqual([true, expect.stringMatching(/\[postern\].*"hostSecrets"/)]);
  expect(fs.existsSync(`${root}/ran`)).toBe(false);
});

test("the server's own complaint, a refused key and a secret that is no key are each explained", async () => {
  expect((await run(`git ls-remote ${team}/missing.git`)).text).toContain("does not appear to be a git repository");
  await store(sshKey().secret);
  expect((await run("git -C app fetch")).text).toContain("did not accept the stored key deploy-key");
  await store(key.public);
  expect((await run("git -C app fetch")).text).toContain("is not a private key");
  expect((await device.run(["doctor"])).stdout).toContain("the secret deploy-key is none");
  await store(key.secret);
});

test.each(["RFC4716", "PEM", "PKCS8"])("a key in the format %s is not used with a passphrase", async (format) => {
  const dir = folder();
  sh(`ssh-keygen -q -t ecdsa -m ${format} -N passphrase -f key`, dir);
  await store(fs.readFileSync(`${dir}/key`, "utf8"));
  const [{ text }, { stdout }] = [await run("git -C app fetch"), await device.run(["doctor"])];
  await store(key.secret);
  expect(text).toContain("is not a private key without a passphrase");
  expect(stdout).toContain("the secret deploy-key has one");
});

test("a key that was pasted with indents and spaces at its line ends works", async () => {
  await store(`\n  ${key.secret.replaceAll("\n", " \r\n  ")}`);
  const { isError, text } = await run("git -C app fetch");
  await store(key.secret);
  expect(isError, text).toBeFalsy();
});

test("the host's key is pinned on first use, by the operator's known_hosts, or by hostKey", async () => {
  const first = server.hostKey;
  const refused = async () => expect((await run("git -C app fetch")).text).toContain("is not the pinned one");
  for (const type of ["ed25519", "ecdsa"]) {
    server.hostKey = sshKey(type);
    await refused();
  }
  configure({ hostKey: server.hostKey.public });
  await ok("git -C app fetch");
  server.hostKey = first;
  await refused();

  configure();
  fs.rmSync(`${device.home}/state/ssh/known_hosts`);
  fs.mkdirSync(`${device.env.HOME}/.ssh`);
  fs.writeFileSync(`${device.env.HOME}/.ssh/known_hosts`, `[127.0.0.1]:${server.port} ${sshKey().public}\n`);
  await refused();
  fs.rmSync(`${device.env.HOME}/.ssh/known_hosts`);
});
