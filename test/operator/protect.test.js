// Secrets at rest, with a real gnome-keyring and a real systemd-creds.
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { expect, test } from "vitest";
import { issuer, login, protectedServer } from "../connectors/signing-in.js";
import { sshKey } from "../egress/credentials/servers.js";
import { atEnd, Caller, Device, folder, Machine, page, scriptedModel, until, withSystemd } from "../rig/index.js";
import { keychain } from "../rig/keychain.js";

const VALUE = "sk-café-0123456789";
const model = await scriptedModel("An answer.");
const leaky = await page(`key=${VALUE}`, "text/plain; charset=utf-8");
const session = await keychain();

const holders = ({ home }, text) =>
  spawnSync("grep", ["-rlF", "-D", "skip", text, "."], { cwd: home, encoding: "utf8" }).stdout;
const store = (device, name, input) => device.run(["secret", "set", name], { input });
const finding = async (device) =>
  JSON.parse((await device.run(["doctor", "--json"])).stdout).find(({ check }) => check === "secrets");

/** What the model's server is sent as its key. */
async function keyInUse(device) {
  await device.ok("ask", "hello", "--model", "cloud");
  return model.seen.at(-1).headers.authorization;
}

function copyOf(device, env = {}) {
  const copy = Object.assign(new Device(), { home: `${folder()}/home`, jwk: device.jwk });
  Object.assign(copy.env, env);
  fs.cpSync(device.home, copy.home, { recursive: true, filter: (file) => !fs.statSync(file).isSocket() });
  return copy;
}

// Each test works on a copy of this home.
const original = await Device.create({ models: { cloud: { url: model.url, secret: "cloud-key" } } });
await store(original, "cloud-key", "sk-cloud-key");
await store(original, "other", VALUE);
const reader = await original.caller("--tools", "web_fetch", "--hosts", leaky.host);
const plain = copyOf(original, session.env);
fs.writeFileSync(`${original.home}/certs/secrets/.0123456789ab.tmp`, VALUE);
Object.assign(original.env, session.env);
const recoveryKey = await original.ok("secret", "protect", "--with", "keychain");

test("no copy of a secret or of the key stays in the home, and the secrets work as before", async () => {
  expect(await finding(plain)).toMatchObject({ status: "ok", text: expect.stringContaining("plain 0600 files") });
  const device = await copyOf(original, session.env).serve();
  await store(device, "later", "stored afterwards");
  const key = recoveryKey.trim();
  for (const text of [VALUE, "sk-cloud-key", "stored afterwards", key, key.replaceAll("-", "").toLowerCase()])
    expect(holders(device, text)).toBe("");
  expect(await keyInUse(device)).toBe("Bearer sk-cloud-key");
  expect(await new Caller(device, reader.name, reader.key).ok("web_fetch", { url: leaky.url })).toContain(
    "[secret other]",
  );
  expect(await finding(device)).toMatchObject({ status: "ok", text: expect.stringContaining("the keychain holds") });
});

test("a connector's tokens are encrypted too, those from before and those from a later refresh", async () => {
  const at = await issuer();
  const device = await Device.serving();
  await device.ok("connector", "add", "hosted", "--url", (await protectedServer(at)).url, "--risk", "R1");
  expect((await login(device, "hosted")).code).toBe(0);
  await device.ok("connector", "approve", "hosted");
  const caller = await device.caller("--tools", "hosted_*");
  expect(holders(device, at.issued.at(-1))).not.toBe("");
  await device.stop();
  await device.serve(session.env);
  await device.ok("secret", "protect", "--with", "keychain");
  at.valid.clear();
  await caller.ok("hosted_echo", { text: "a" });
  expect(at.refreshCount()).toBe(1);
  expect(at.issued.map((token) => holders(device, token)).join("")).toBe("");
});

test("while ssh uses a stored key, that is in memory and not in the home", async () => {
  const silent = net.createServer();
  await once(silent.listen(0, "127.0.0.1"), "listening");
  atEnd(() => silent.close());
  const [host, { secret }] = [`127.0.0.1:${silent.address().port}`, sshKey()];
  const device = copyOf(original, session.env);
  device.configure({ hostSecrets: [{ url: `ssh://git@${host}`, secret: "deploy-key", commands: true }] });
  await store(await device.serve(), "deploy-key", secret);
  const coder = await device.caller("--role", "coder", "--write", folder(), "--hosts", host);
  const call = coder.call("shell_exec", { command: `git ls-remote ssh://git@${host}/app.git` });
  const [socket] = await once(silent, "connection");
  await once(socket, "data");
  const inMemory = `/dev/shm/postern-${fs.readdirSync(`${device.home}/state/ssh`).find((name) => name.startsWith("session-"))}`;
  expect(fs.readFileSync(inMemory, "utf8")).toBe(secret);
  expect(holders(device, secret.split("\n")[3])).toBe("");
  socket.destroy();
  await call;
  await until(() => !fs.existsSync(inMemory));
});

test("with no keychain, protect changes nothing and says why", async () => {
  const device = copyOf(plain, { DBUS_SESSION_BUS_ADDRESS: `unix:path=${folder()}/none` });
  const refused = await device.run(["secret", "protect", "--with", "keychain"]);
  expect(refused).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("secret-tool: Could not connect"),
  });
  expect(holders(device, VALUE)).toBe("./certs/secrets/other\n");
});

test("a copy elsewhere serves no caller until it has the recovery key, and no other key opens it", async () => {
  const device = await copyOf(original, (await keychain()).env).serve();
  const caller = new Caller(device, reader.name, reader.key);
  expect(await (await fetch(`${device.url}/mcp`, { method: "POST" })).json()).toMatchObject({
    status: 503,
    code: "secrets_locked",
  });
  expect(await finding(device)).toMatchObject({
    status: "fault",
    text: expect.stringContaining("postern secret recover"),
  });
  expect((await store(device, "new", "in the clear")).stderr).toContain("locked");
  expect((await device.run(["secret", "protect", "--with", "keychain"])).stderr).toContain("locked");

  const recover = (input) => device.run(["secret", "recover", "--with", "keychain"], { input });
  expect((await recover("0".repeat(64))).stderr).toContain("does not open these secrets");
  expect((await recover("oops")).stderr).toContain("not a recovery key");
  expect((await recover(recoveryKey.toLowerCase().replaceAll("-", " "))).code).toBe(0);
  expect(await caller.ok("web_fetch", { url: leaky.url })).toContain("[secret other]");
  await device.stop();
  expect(await keyInUse(device)).toBe("Bearer sk-cloud-key");
});

test("a service that starts before the login opens by itself after it", async () => {
  await session.logOut();
  const device = await copyOf(original, session.env).serve().finally(session.logIn);
  expect(device.log).toContain("Callers are refused");
  await until(async () => (await fetch(`${device.url}/healthz`)).ok);
  expect(await keyInUse(device)).toBe("Bearer sk-cloud-key");
});

test("a service with no secret yet takes its first after the login, under the same key", async () => {
  const device = copyOf(original, session.env);
  fs.rmSync(`${device.home}/certs/encrypted`, { recursive: true });
  await session.logOut();
  await device.serve().finally(session.logIn);
  expect((await store(device, "first", VALUE)).code).toBe(0);
  expect([holders(device, VALUE), await device.ok("secret", "protect")]).toEqual(["", recoveryKey]);
});

test("a swapped file harms only that secret, and protect finishes an interrupted run under the same key", async () => {
  const device = copyOf(original, session.env);
  fs.copyFileSync(`${device.home}/certs/encrypted/other`, `${device.home}/certs/encrypted/cloud-key`);
  expect((await device.run(["ask", "hello", "--model", "cloud"])).stderr).toContain("postern secret set cloud-key");
  fs.writeFileSync(`${device.home}/certs/secrets/cloud-key`, "sk-left-behind", { mode: 0o600 });
  expect(await finding(device)).toMatchObject({ status: "fault", text: "Not encrypted: cloud-key." });
  expect(await device.ok("secret", "protect")).toBe(recoveryKey);
  expect([holders(device, "sk-left-behind"), await keyInUse(device)]).toEqual(["", "Bearer sk-left-behind"]);
});

test("the recovery key alone brings back plain files, even without protection.json", async () => {
  const device = copyOf(original);
  fs.rmSync(`${device.home}/certs/protection.json`);
  expect((await device.run(["secret", "unprotect"])).stderr).toContain("protection.json is missing");
  expect((await device.run(["secret", "unprotect", "--recover"], { input: recoveryKey })).code).toBe(0);
  expect(fs.readFileSync(`${device.home}/certs/secrets/other`, "utf8")).toBe(VALUE);
  expect(await keyInUse(device)).toBe("Bearer sk-cloud-key");
});

test("with both keys lost, removing the secrets frees the device", async () => {
  const device = await copyOf(original, (await keychain()).env).serve();
  for (const name of await device.json("secret", "list")) await device.ok("secret", "remove", name);
  expect((await fetch(`${device.url}/healthz`)).status).toBe(200);
  expect(await device.ok("secret", "protect")).not.toBe(recoveryKey);
  await store(device, "cloud-key", "sk-another");
  expect(await keyInUse(device)).toBe("Bearer sk-another");
});

withSystemd(() => {
  test("a system unit starts unattended as its own user, and its home moves to another machine", async () => {
    const machine = await Machine.boot({ disk: true });
    const postern = "postern --home /home/postern/.postern";
    await machine.ok("postern service install --run-as postern");
    await machine.pair(postern);
    await machine.ok(`${postern} grant laptop --role reader && ${postern} secret set key`, {
      input: VALUE,
    });

    const { stderr } = await machine.run("postern secret protect", { user: "postern" });
    // This restarts the unit, which then has the key only from systemd.
    const key = await machine.apply(stderr, "sudo /opt");
    await machine.ok("postern call gateway whoami");
    expect((await machine.run(`${postern} doctor`)).stdout).toMatch(
      /ok +secrets +encrypted under a key that systemd-creds/,
    );
    const digits = key.trim().replaceAll("-", "");
    expect((await machine.run(`grep -rliF -D skip -e ${VALUE} -e ${digits} /home /etc /var/log`)).stdout).toBe("");

    // To systemd-creds, another host key is another machine.
    await machine.ok(`${postern} service uninstall && rm /var/lib/systemd/credential.secret`);
    await machine.ok("postern service install --run-as postern --home /home/postern/.postern");
    expect((await machine.run("postern call gateway whoami")).stderr).toContain("secrets are locked");
    await machine.ok(`${postern} secret recover`, { input: key });
    await machine.ok("postern call gateway whoami");
    await machine.ok(`${postern} secret unprotect && test ! -e /etc/systemd/system/postern.service.d/secrets.conf`);
    expect(await machine.ok("cat /home/postern/.postern/certs/secrets/key")).toBe(VALUE);

    // Root needs no unit to ask systemd-creds.
    await machine.ok("postern secret set own && postern secret protect", { input: VALUE });
    expect((await machine.run("postern doctor")).stdout).toMatch(
      /ok +secrets +encrypted under a key that systemd-creds/,
    );
  });
});
