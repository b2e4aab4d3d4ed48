import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import https from "node:https";
import { expect, test } from "vitest";
import { Device, folder, keyPair, page } from "../rig/index.js";

const device = await Device.create();
const refusal = async (args, cause, code = 2) =>
  expect(await device.run(args)).toMatchObject({ code, stderr: expect.stringMatching(cause) });
const keyFile = (content) => `${folder({ key: content })}/key`;

test("init keeps the key private, and never replaces it or the config", async () => {
  const modes = [device.home, `${device.home}/certs/device.key`].map((file) => fs.statSync(file).mode & 0o777);
  expect(modes).toEqual([0o700, 0o600]);
  device.configure({ name: "mine" });
  await device.ok("init", "--name", "other");
  expect(JSON.parse(await device.ok("id"))).toEqual(device.jwk);
  expect(fs.readFileSync(`${device.home}/config/postern.jsonc`, "utf8")).toBe('{"name":"mine"}');
});

test("init fails as serve does on a device whose config is missing, and does not make one", async () => {
  const own = await Device.create();
  const file = `${own.home}/config/postern.jsonc`;
  fs.rmSync(file);
  const result = await own.run(["init"]);
  expect(result).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining(`${file} is missing`) });
  expect(result).toEqual(await own.run(["serve", "--port", "0"]));
  expect(fs.existsSync(file)).toBe(false);
  own.configure({});
  expect(await own.ok("init")).toContain("unchanged");
});

test("the public test vector gives its key id", async () => {
  const { jwk, kid } = JSON.parse(fs.readFileSync("certs/vectors.json", "utf8")).thumbprint;
  expect(await device.pin("vector", jwk)).toContain(kid);
});

test("a key is pinned as PowerShell saves it, and as a device publishes it", async () => {
  const [a, b] = [keyPair().jwk, keyPair().jwk];
  expect(
    await device.ok("peer", "add", "a", "--key", keyFile(Buffer.from(`\ufeff${JSON.stringify(a)}\r\n`, "utf16le"))),
  ).toContain(a.kid);
  expect(await device.pin("b", { keys: [b] })).toContain(b.kid);
  await refusal(["peer", "add", "a", "--key", keyFile(JSON.stringify(keyPair().jwk))], /pinned to another key/);
  await refusal(["peer", "add", "c", "--key", keyFile(JSON.stringify(a))], /already pinned as a/);
  await device.ok("peer", "remove", "b");
  expect((await device.json("peer", "list")).map(({ name }) => name)).toEqual(["a", "vector"]);
});

test.each([
  ["weak", "weak", { kty: "OKP", crv: "Ed25519", x: `AQ${"A".repeat(41)}` }],
  ["private", "private half", keyPair().privateKey.export({ format: "jwk" })],
  ["mixed", "thumbprint", { ...keyPair().jwk, kid: keyPair().jwk.kid }],
  ["operator", "reserved", keyPair().jwk],
  ["../up", "cannot name a peer", keyPair().jwk],
])("%s is not pinned", (name, cause, jwk) =>
  refusal(["peer", "add", name, "--key", keyFile(JSON.stringify(jwk))], cause),
);

test("serve refuses a port in use, and an open address without TLS", async () => {
  await refusal(["serve", "--port", String((await page("")).port)], /port is in use/);
  await refusal(["serve", "--port", "0", "--host", "0.0.0.0"], /without TLS/);
});

test("serve uses the operator's own certificate", async () => {
  const secure = await Device.create({ listen: { tls: { cert: "tls.crt", key: "tls.key" } } });
  const subject = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"];
  const files = ["-keyout", "tls.key", "-out", "tls.crt"];
  execFileSync("openssl", ["req", "-x509", "-newkey", "ed25519", "-nodes", ...subject, ...files], {
    cwd: `${secure.home}/certs`,
    stdio: "ignore",
  });
  await secure.serve();
  const [response] = await once(
    https.get(`${secure.url}/healthz`, { ca: fs.readFileSync(`${secure.home}/certs/tls.crt`) }),
    "response",
  );
  expect(response.resume().statusCode).toBe(200);
});

test("exit codes tell usage, denial and an unreachable peer apart", async () => {
  await device.serve();
  const laptop = await device.paired("laptop", "--role", "reader");
  const code = async (...args) => (await laptop.run(["call", ...args])).code;
  expect([await code("gateway", "whoami"), await code("gateway", "file_write")]).toEqual([0, 1]);
  expect([await code("gateway", "whoami", "{"), await code("nobody", "whoami"), await code()]).toEqual([2, 2, 2]);
  expect(await device.stop()).toBe(0);
  expect(await laptop.run(["call", "gateway", "whoami"])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining("cannot be reached"),
  });
});
