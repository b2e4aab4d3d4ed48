import { once } from "node:events";
import net from "node:net";
import { expect, test } from "vitest";
import { connected } from "../connectors/connected.js";
import { atEnd, Device, expectDenied, folder, page, until } from "../rig/index.js";
import { bearer, isShut, linkTo, send, signedIn } from "./session.js";

const device = await Device.serving();
const codeOf = ({ status, text }) => `${status} ${JSON.parse(text).code}`;

test("it is shut until it is opened, also on the device's own port, and needs a service", async () => {
  const free = await page("");
  expect((await device.run(["console", "--port", free.port])).stderr).toContain("The port is in use");
  free.close();
  expect(await isShut(free.url)).toBe(true);
  const { origin, session } = await signedIn(device, "--port", free.port);
  expect(origin).toBe(free.url);
  expect((await send(`${device.url}/do/status`, bearer(session), "{}")).status).toBe(404);
  await expect(send(`http://127.0.0.2:${free.port}`)).rejects.toThrow("ECONNREFUSED");
  expect((await device.run(["console", "--port", "1"])).stderr).toContain(`already open on port ${free.port}`);
  expect((await device.run(["console", "--idle", "9w"])).stderr).toContain("--idle is from 1s to 1d");
  expect(await (await Device.create()).run(["console"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("postern serve"),
  });
});

test("a link works once, is no session itself, and is in no log or record", async () => {
  const link = await linkTo(device);
  expect(codeOf(await send(`${link.origin}/do/status`, bearer(link.secret), "{}"))).toBe("401 session_missing");
  const answers = await Promise.all([link.use(), link.use()]);
  expect(answers.map(({ status }) => status).sort()).toEqual([200, 401]);
  const session = JSON.parse(answers.find(({ status }) => status === 200).text);
  expect(codeOf(await send(`${link.origin}/session`, bearer(session), ""))).toBe("401 link_spent");
  const kept = device.log + JSON.stringify(await device.journal());
  for (const secret of [link.secret, session]) expect(kept).not.toContain(secret);
});

test("no caller's key or token opens it", async () => {
  const { origin } = await linkTo(device);
  const caller = await device.caller("--tools", "*", "--mode", "auto");
  const { token } = await device.json("token", "create", "script", "--tools", "*");
  for (const route of ["/session", "/do/status"]) {
    expect((await send(origin + route, bearer(token), "{}")).status).toBe(401);
    await expect(caller.fetch(origin + route, { method: "POST", body: "{}" })).resolves.toMatchObject({ status: 401 });
  }
  expect((await send(`${origin}/changes`)).status).toBe(401);
});

test("it does only what its screens need, and names what is wrong with a request", async () => {
  const { origin, session, post } = await signedIn(device);
  for (const action of ["secretSet", "tokenCreate", "keyRotate", "consoleOpen", "constructor"])
    expect(codeOf(await post(action))).toBe("404 not_found");
  expect((await send(`${origin}/do/status`, bearer(session), "{")).status).toBe(400);
  expect((await post("revoke", { name: "nobody" })).text).toContain("nobody");
  expect(codeOf(await post("workShow", { id: "../certs/device" }))).toBe("400 work_unknown");
});

test("a foreign Host or Origin is refused, also that of another port here, and a tunnel works", async () => {
  const { origin, host, port, session, post } = await signedIn(device);
  expect(codeOf(await post("status", {}, { host: `rebound.example:${port}` }))).toBe("403 host_foreign");
  expect(codeOf(await send(origin, { host: "rebound.example" }))).toBe("403 host_foreign");
  for (const foreign of ["https://site.example", "null", "http://127.0.0.1:1", `https://${host}`])
    expect(codeOf(await post("status", {}, { origin: foreign }))).toBe("403 origin_foreign");

  const tunnel = net.createServer((socket) => socket.pipe(net.connect(port, "127.0.0.1")).pipe(socket));
  await once(tunnel.listen(0, "127.0.0.1"), "listening");
  atEnd(() => tunnel.close());
  const near = tunnel.address().port;
  const headers = { ...bearer(session), host: `localhost:${near}`, origin: `http://localhost:${near}` };
  expect((await send(`http://127.0.0.1:${near}/do/status`, headers, "{}")).status).toBe(200);
});

test("every answer has the content policy, and sets no cookie", async () => {
  const link = await linkTo(device);
  for (const { headers } of [await send(link.origin), await link.use(), await link.use()]) {
    expect(headers["content-security-policy"]).toMatch(
      /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
    );
    expect(headers["content-security-policy"]).not.toContain("unsafe");
    expect(headers).toMatchObject({ "x-content-type-options": "nosniff", "cache-control": "no-store" });
    expect(Object.keys(headers).filter((name) => /cookie|access-control/.test(name))).toEqual([]);
  }
});

test("no fetch, command or connector reaches it, though its very port is granted", async () => {
  const [{ origin, host, port }, other] = [await linkTo(device), await page("another server")];
  const hosts = [host, `localhost:${port}`, other.host].join();
  await connected(device, "site", {}, "--hosts", hosts);
  const caller = await device.caller("--tools", "*", "--write", folder(), "--hosts", hosts, "--mode", "auto");
  const ways = (url) => [
    ["web_fetch", { url }],
    ["shell_exec", { command: `curl -fsS ${url}` }],
    ["shell_exec", { command: `curl -fsS --noproxy '' ${url}` }],
    ["site_get", { url: `${url}/` }],
  ];
  for (const way of ways(other.url)) await caller.ok(...way);
  for (const way of ways(origin)) expect((await caller.call(...way)).isError, JSON.stringify(way)).toBe(true);
  expectDenied(await caller.call("web_fetch", { url: `http://localhost:${port}` }), "scope", "port_shut");
});

test("closing ends every session and link, also when the same port opens again", async () => {
  const [{ origin, port, post }, unused] = [await signedIn(device), await linkTo(device)];
  expect(await device.json("console", "--close")).toEqual({ closed: true });
  expect(await isShut(origin)).toBe(true);
  await linkTo(device, "--port", port);
  expect([(await post("status")).status, (await unused.use()).status]).toEqual([401, 401]);
});

test("an open page keeps it open, a link expires meanwhile, and strangers do not keep it from shutting", async () => {
  const { origin, session } = await signedIn(device);
  const leave = new AbortController();
  const stream = await fetch(`${origin}/changes`, { headers: bearer(session), signal: leave.signal });
  const link = await linkTo(device, "--idle", "3s");
  // In small steps, so that the page's stream is served in between.
  for (let passed = 0; passed < 3500; passed += 250) await device.clock.advance(250);
  expect([stream.status, (await link.use()).status]).toEqual([200, 401]);
  leave.abort();
  await until(() => device.clock.advance(500).then(() => isShut(origin)));
  await until(async () => (await device.journal()).at(-1).detail?.why === "idle");
});
