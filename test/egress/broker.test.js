// Real programs in a real sandbox, going out through the broker.
import { execSync } from "node:child_process";
import fs from "node:fs";
import net from "node:net";
import { beforeAll, expect, test } from "vitest";
import { Device, expectDenied, folder, server, until } from "../rig/index.js";
import { listening, resolver, secureServer } from "./network.js";

const dns = resolver({ "site.test": ["127.0.0.1"], "forum.test": ["127.0.0.1"] });
const served = folder({
  "package/package.json": '{"name":"tiny","version":"1.0.0"}',
  "package/index.js": "console.log('TINY')",
});
const work = folder({ "customers/q3.csv": "ROW" });
let device, site, secure, silent, coder, plain, tls;

const granted = (...flags) => {
  const hosts = [site, secure, silent].flatMap(({ port }) =>
    ["site.test", "forum.test", "127.0.0.1"].map((name) => `${name}:${port}`),
  );
  return device.caller("--role", "coder", "--write", work, "--hosts", `${hosts},*:${site.port}`, ...flags);
};
const run = (command, who = coder) => who.call("shell_exec", { command });

beforeAll(async () => {
  const git = "git -c user.name=a -c user.email=a@b";
  const script = `tar czf tiny.tgz package && cd package && git init -q && git add . && ${git} commit -qm one && git update-server-info`;
  execSync(script, { cwd: served, env: { PATH: process.env.PATH } });
  const answer = (response, { url, body }) => {
    const file = served + url.replace(/\?.*/, "");
    const version = { name: "tiny", version: "1.0.0", dist: { tarball: `${tls}/tiny.tgz` } };
    if (url === "/") response.end(`PAGE ${body?.length ?? ""}`);
    else if (url === "/tiny") response.end(JSON.stringify({ name: "tiny", versions: { "1.0.0": version } }));
    else if (fs.existsSync(file)) response.end(fs.readFileSync(file));
    else response.writeHead(404).end();
  };
  site = await server(answer);
  secure = await secureServer("site.test", (request, response) => answer(response, request));
  silent = await listening(net.createServer((socket) => socket.resume()));
  [plain, tls] = [`http://site.test:${site.port}`, `https://site.test:${secure.port}`];
  fs.writeFileSync(`${work}/ca`, secure.cert);
  const labels = [{ path: `${work}/customers`, level: "confidential" }];
  device = await Device.serving({ labels, policy: { untrustedHosts: ["forum.test"] } }, dns.env);
  coder = await granted();
});

test("curl reaches granted hosts, and each connection is journaled", async () => {
  const { text, verdict } = await run(
    `curl -sS ${plain} ${plain} && curl -sS --cacert ca ${tls} && curl -sS ${site.url}`,
  );
  expect(text.match(/PAGE/g), text).toHaveLength(4);
  const records = (await device.journal()).filter(({ id, kind }) => id === verdict.id && kind === "effect");
  expect(records.map(({ effect }) => effect.port)).toEqual([site.port, site.port, secure.port, site.port]);
});

test("a body goes through whole, under the judged name and without the proxy's credentials", async () => {
  const upload = `head -c 2000000 /dev/zero | curl -sS -H 'Host: other.test' -T - ${plain}`;
  expect((await run(upload, await granted("--mode", "auto"))).text).toContain("PAGE 2000000");
  expect(site.seen.at(-1).headers.host).toBe(`site.test:${site.port}`);
  expect(site.seen.at(-1).headers).not.toHaveProperty("proxy-authorization");
});

test("git clones and npm installs", async () => {
  const clone = `git clone -q ${plain}/package/.git /tmp/a && GIT_SSL_CAINFO=$PWD/ca git clone -q ${tls}/package/.git /tmp/b`;
  expect((await run(`${clone} && node /tmp/a && node /tmp/b`)).text).toContain("TINY\nTINY");
  const npm = `npm install tiny --prefix /tmp/c --registry ${tls} --cafile ca --no-audit --no-update-notifier`;
  expect((await run(`${npm} && node /tmp/c/node_modules/tiny`)).text).toContain("TINY");
});

test("a refusal is in the result, with the host to ask for", async () => {
  const { text } = await run(`curl -s https://unlisted.test; curl -so /dev/null http://starred.test:${site.port}`);
  expect(text).toContain("--add --hosts unlisted.test");
  expect(text).toContain("* counts for web_fetch only");
  expect(dns.asked()).not.toMatch(/unlisted|starred/);
});

test("what is no proxy request is answered, and the broker goes on", async () => {
  const { text } = await run(`curl -s --request-target /x ${plain}; curl -s ${plain}`);
  expect(text).toMatch(/whole http:\/\/ URL.*PAGE/s);
});

test.each([
  ["a tunnel", () => `curl -sp http://site.test:${silent.port}`],
  ["a plain request", () => `curl -s http://site.test:${silent.port}`],
  ["a forwarded port", () => `curl -s http://127.0.0.1:${silent.port}`],
])("untrusted content cuts %s, and still reaches the command that asked for it", async (_, command) => {
  const reader = await granted();
  const held = run(command(), reader);
  await until(() => silent.sockets.size === 1);
  expect((await run(`curl -sp http://forum.test:${site.port}`, reader)).text).toContain("PAGE");
  expect((await held).text).toContain("the network is closed");
  await until(() => silent.sockets.size === 0);
  expectDenied(await reader.call("web_fetch", { url: plain }), "posture", "network_closed");
});

test("a taint cuts a command's connection", async () => {
  const cleared = await granted("--clearance", "confidential");
  const held = run(`curl -sp http://site.test:${silent.port}`, cleared);
  await until(() => silent.sockets.size === 1);
  await cleared.ok("file_read", { path: "customers/q3.csv" });
  expect((await held).isError).toBe(true);
  await until(() => silent.sockets.size === 0);
});
