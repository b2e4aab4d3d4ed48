// @module-tag slow
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { cableTo } from "../rig/cable.js";
import {
  Device,
  expectDenied,
  folder,
  homeOf,
  joined,
  linkTo,
  page,
  peerFile,
  server,
  subgrantHolder,
  until,
} from "../rig/index.js";
import { coderOn, waitFor } from "../sandbox/commands.js";

/** 3000 speaks HTTP, on ::1 alone. 3001 greets, and answers the end of its input with a digest. 3002 never stops. */
const APP = `
const quiet = (socket) => socket.on("error", () => {});
const servers = [
  http.createServer((_, response) => response.end("APP")).listen(3000, "::1"),
  net.createServer({ allowHalfOpen: true }, (socket) => {
    const hash = require("crypto").createHash("sha256");
    quiet(socket).write("hello ");
    socket.on("data", (chunk) => hash.update(chunk)).on("end", () => socket.end(hash.digest("hex")));
  }).listen(3001, "127.0.0.1"),
  net.createServer((socket) => {
    const more = () => socket.write(Buffer.alloc(1 << 16), (error) => error || more());
    quiet(socket), more();
    setInterval(() => fs.writeFileSync("sent", String(socket.bytesWritten)), 50);
  }).listen(3002),
];
Promise.all(servers.map((server) => events.once(server, "listening"))).then(() => fs.writeFileSync("up", ""));`;
const START = `node -e "$(cat app.js)" >/dev/null 2>&1 & ${waitFor("up")}`;
const FILES = { "app.js": APP, ".env": "TOKEN=1" };

let device;
let laptops = 0;
beforeAll(async () => {
  device = await Device.serving({ metrics: { port: 0 } });
});

async function laptopWith(...flags) {
  const [name, work] = [`laptop${++laptops}`, folder(FILES)];
  return Object.assign(await device.paired(name, "--role", "coder", "--write", work, ...flags), { name, work });
}

const startApp = (laptop) => laptop.ok("call", "gateway", "shell_exec", JSON.stringify({ command: START }));

async function forwarded(laptop, port, how = "spawn") {
  const child = laptop[how](["forward", "gateway", `0:${port}`]);
  const forward = { said: "", exit: once(child, "close").then(([code]) => code), child };
  child.stderr.on("data", (chunk) => (forward.said += chunk));
  const [line] = await Promise.race([once(child.stdout, "data"), forward.exit.then(() => expect.fail(forward.said))]);
  forward.port = Number(/^listening on 127\.0\.0\.1:(\d+)\n$/.exec(line)[1]);
  forward.dial = () =>
    net.connect({ host: "127.0.0.1", port: forward.port, allowHalfOpen: true }).on("error", () => {});
  forward.get = () => fetch(`http://127.0.0.1:${forward.port}`).then((response) => response.text());
  return forward;
}

async function expectDigested(forward, bytes) {
  const sent = crypto.randomBytes(bytes);
  const answer = await text(forward.dial().end(sent));
  expect(answer).toBe(`hello ${crypto.createHash("sha256").update(sent).digest("hex")}`);
}

test("a sandbox's port is served on loopback, says when nothing listens, and is in the journal", async () => {
  const laptop = await laptopWith();
  const forward = await forwarded(laptop, 3000);
  await expect(forward.get()).rejects.toThrow();
  await until(() => forward.said.includes("Nothing listens on port 3000 in your sandbox"));
  await startApp(laptop);
  expect(await Promise.all(Array.from({ length: 40 }, forward.get))).toEqual(Array(40).fill("APP"));
  const records = await device.journal("--caller", laptop.name);
  const call = records.find(({ tool }) => tool === "port_forward");
  expect(call).toMatchObject({ decision: "allow", risk: "R1", effects: [{ via: "forward", inSandbox: true }] });
  expect(records.filter(({ id, kind }) => id === call.id && kind === "effect").length).toBeGreaterThan(1);
});

test("a key reaches its sub-grant's server, and a sub-grant does not reach its parent's", async () => {
  const parent = await coderOn(device, FILES);
  const [editor, other] = [await subgrantHolder(parent), await subgrantHolder(parent)];
  await editor.ok("shell_exec", { command: START });
  expect(await (await forwarded(await homeOf(parent), 3000)).get()).toBe("APP");
  fs.rmSync(`${parent.work}/up`);
  await parent.out(START);
  const forward = await forwarded(await homeOf(other), 3000);
  await expect(forward.get()).rejects.toThrow();
  await until(() => forward.said.includes("Nothing listens"));
});

test("a greeting, a large upload and a half-close pass, and a stalled reader holds back only its own server", async () => {
  const laptop = await laptopWith();
  await startApp(laptop);
  await expectDigested(await forwarded(laptop, 3001), 30e6);
  const forward = await forwarded(laptop, 3002);
  const stalled = forward.dial().pause();
  const sent = () => Number(fs.existsSync(`${laptop.work}/sent`) && fs.readFileSync(`${laptop.work}/sent`, "utf8"));
  let [last, same] = [0, 0];
  await until(() => {
    [same, last] = [sent() === last && last > 0 ? same + 1 : 0, sent() || last];
    expect(last).toBeLessThan(100e6);
    return same > 15;
  });
  const other = forward.dial().resume();
  await until(() => other.bytesRead > 20e6);
  for (const socket of [stalled, other]) socket.destroy();
});

test("a granted port of the device carries WebSockets and a download, until the grant loses it", async () => {
  const content = crypto.randomBytes(20e6);
  const site = await page(content);
  new WebSocketServer({ server: site.listener }).on("connection", (ws) => ws.on("message", (data) => ws.send(data)));
  const laptop = await laptopWith("--hosts", site.host);
  const forward = await forwarded(laptop, site.port);
  const received = await buffer((await fetch(`http://127.0.0.1:${forward.port}`)).body);
  expect(received.equals(content)).toBe(true);
  const ws = new WebSocket(`ws://127.0.0.1:${forward.port}`).on("error", () => {});
  await once(ws, "open");
  ws.send("ping");
  expect(String((await once(ws, "message"))[0])).toBe("ping");
  await device.ok("grant", laptop.name, "--edit", "--hosts", "example.com");
  expect(await forward.exit).toBe(1);
  expect(forward.said).toContain("Your grant has changed");
  await until(() => ws.readyState === ws.CLOSED);
});

test("a port of the device that is not granted is out of reach, and the remedy opens it", async () => {
  const site = await page("DEVICE");
  const laptop = await laptopWith();
  const forward = await forwarded(laptop, site.port);
  await expect(forward.get()).rejects.toThrow();
  expect(site.seen).toEqual([]);
  await device.ok(...(await until(() => /postern (grant .*)\n/.exec(forward.said)))[1].split(" "));
  expect(await (await forwarded(laptop, site.port)).get()).toBe("DEVICE");
});

test.each([
  ["a taint", (laptop) => laptop.ok("call", "gateway", "file_read", '{"path":".env"}'), "the network is closed"],
  ["a switch", ({ name }) => device.ok("switch", "off", name), "switched off"],
  ["a revoke", ({ name }) => device.ok("revoke", name), "grant"],
])("%s ends it, and a transfer that is cut does not look complete", async (_, end, reason) => {
  const site = await server((response) => response.socket.write("begun"));
  const laptop = await laptopWith("--clearance", "secret", "--hosts", site.host);
  const forward = await forwarded(laptop, site.port);
  const socket = forward.dial();
  socket.write("GET / HTTP/1.0\r\n\r\n");
  await once(socket, "data");
  const cut = once(socket, "end").catch(({ code }) => code);
  await end(laptop);
  expect([await cut, await forward.exit]).toEqual(["ECONNRESET", 1]);
  expect(forward.said).toMatch(new RegExp(`The forward has ended.*${reason}`));
});

test("it never reaches the console's or the metrics port", async () => {
  const ports = [await device.ok("console"), await until(() => /Metrics are at \S+/.exec(device.log)?.[0])].map(
    (said) => /127\.0\.0\.1:(\d+)/.exec(said)[1],
  );
  const laptop = await laptopWith("--hosts", ports.map((port) => `localhost:${port}`).join());
  for (const port of ports) {
    const refused = { code: 1, stdout: "", stderr: expect.stringContaining("keeps for its operator") };
    expect(await laptop.run(["forward", "gateway", `0:${port}`])).toMatchObject(refused);
  }
});

test("it takes the shell's grant, follows the mode, and gives a list of commands no way to a device's port", async () => {
  const attempt = async (...flags) =>
    (await device.caller("--hosts", "localhost:9", ...flags)).call("port_forward", { port: 9 });
  expectDenied(await attempt("--role", "reader"), "scope", "tool_not_granted");
  expectDenied(await attempt("--role", "coder", "--mode", "plan"), "mode", "plan_only");
  expect((await attempt("--role", "coder", "--mode", "ask")).verdict.decision).toBe("ask");
  expectDenied(await attempt("--role", "coder", "--commands", "ls"), "scope", "command_not_granted");
  expect((await attempt("--tools", "port_forward", "--commands", "ls")).isError).toBeFalsy();
});

test("a token opens one connection, soon, and a key has a bounded number of forwards", async () => {
  const own = await Device.serving({});
  const caller = await own.caller("--role", "coder");
  const offer = () => caller.call("port_forward", { port: 3000 });
  const present = async (token) => {
    const request = http.request(own.url, { method: "CONNECT", headers: { authorization: `Bearer ${token}` } });
    const [{ statusCode }, socket] = await once(request.end(), "connect");
    socket.on("error", () => {}).end("this is no frame, and must not disturb the service");
    return statusCode;
  };
  const { token } = (await offer()).structuredContent;
  expect([await present("other"), await present(token), await present(token)]).toEqual([403, 200, 403]);
  const offers = await Promise.all(Array.from({ length: 17 }, offer));
  expect(offers.map((result) => result.text).join()).toContain("You have 16 ports forwarded");
  await own.clock.advance(30_000);
  expect(await present(offers.find(({ isError }) => !isError).structuredContent.token)).toBe(403);
  expect((await offer()).isError).toBeFalsy();
});

test("wrong ports, and a local one that is taken, are explained", async () => {
  const [laptop, taken] = [await laptopWith(), await page("")];
  for (const ports of ["web", "0", "70000", "1:2:3", "70000:80"])
    expect(await laptop.run(["forward", "gateway", ports])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("LOCAL:PORT"),
    });
  const { code, stderr } = await laptop.run(["forward", "gateway", String(taken.port)]);
  expect([code, stderr]).toEqual([2, expect.stringContaining(`postern forward gateway 0:${taken.port}`)]);
});

test("it comes back after its connection is lost", async () => {
  const site = await page("DEVICE");
  const [laptop, cable] = [await laptopWith("--hosts", site.host), await cableTo(device)];
  peerFile(laptop, "gateway", { url: cable.url });
  const forward = await forwarded(laptop, site.port);
  cable.cut();
  await expect(forward.get()).rejects.toThrow();
  cable.mend();
  await until(() => forward.said.includes("is back"));
  expect(await forward.get()).toBe("DEVICE");
});

test("on a link that keeps dropping, each loss still has its minute", async () => {
  const site = await page("DEVICE");
  const [laptop, cable] = [await laptopWith("--hosts", site.host), await cableTo(device)];
  peerFile(laptop, "gateway", { url: cable.url });
  const forward = await forwarded(laptop, site.port, "start");
  for (let losses = 1; losses <= 8; losses++) {
    cable.cut();
    await expect(forward.get()).rejects.toThrow();
    const passSecond = () => laptop.clock.advance(1000).then(() => sleep(20));
    if (losses === 8) for (let seconds = 0; seconds < 32; seconds++) await passSecond();
    const { bytes } = cable;
    cable.mend();
    await until(() => cable.bytes > bytes || passSecond());
    await until(() => forward.said.split("is back").length > losses);
  }
  expect(await forward.get()).toBe("DEVICE");
});

test("it passes through a hub", async () => {
  const [hub, behind] = await Promise.all([Device.serving({ listen: { tls: "pinned" } }), Device.serving()]);
  await linkTo(hub, behind, "gateway");
  const laptop = await joined(behind, "laptop", "--role", "coder", "--write", folder(FILES));
  expect(peerFile(laptop, "gateway").url).toBeUndefined();
  await startApp(laptop);
  const forward = await forwarded(laptop, 3001);
  await Promise.all([expectDigested(forward, 10e6), expectDigested(forward, 0)]);
  await behind.ok("switch", "off", "all");
  expect(await forward.exit).toBe(1);
});

test("web_fetch reads a caller's own server, which no other caller and no redirect from outside reaches", async () => {
  const site = await server((response) => response.writeHead(302, { location: "http://localhost:3000" }).end());
  const caller = await coderOn(device, FILES, "--hosts", `${site.host},*`);
  expect((await caller.call("web_fetch", { url: "http://127.0.0.1:3000" })).text).toContain("once it listens");
  await caller.out(START);
  for (const host of ["localhost", "127.0.0.1", "0.0.0.0"])
    expect(await caller.ok("web_fetch", { url: `http://${host}:3000` })).toMatch(/^200 OK.*\n\nAPP$/);
  expect((await caller.call("web_fetch", { url: site.url })).text).toContain("redirects, and");
  expectDenied(await (await coderOn(device, {})).call("web_fetch", { url: "http://localhost:3000" }), "scope");
});
