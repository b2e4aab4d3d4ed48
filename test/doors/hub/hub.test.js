// @module-tag slow
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import {
  atEnd,
  Device,
  folder,
  fresh,
  invitationOf,
  joined,
  linkTo,
  peerFile,
  server,
  subgrantHolder,
  until,
} from "../../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n" });
const CODER = ["--role", "coder", "--write", work];
const READ = ["call", "gateway", "file_read", '{"path":"notes.txt"}'];
const refused = (cause) => ({ code: 3, stderr: expect.stringContaining(cause) });
const linksUp = (device) => device.log.split("hub is up.").length - 1;

async function setUp() {
  const [hub, device] = await Promise.all([Device.spawned({ listen: { tls: "pinned" } }), Device.serving()]);
  await linkTo(hub, device, "gateway");
  return { hub, device, laptop: await joined(device, "laptop", ...CODER) };
}

test("the link comes back after either end restarts, and an offline device is named as such", async () => {
  const { hub, device, laptop } = await setUp();
  expect(peerFile(laptop, "gateway").url).toBeUndefined();
  expect(await laptop.ok(...READ)).toContain("a plain note");
  await device.stop();
  expect(await laptop.run(READ)).toMatchObject(refused("the device is offline"));
  await hub.stop();
  expect(await laptop.run(READ)).toMatchObject(refused("the hub cannot be reached"));
  await hub.serve();
  await device.ok("grant", "laptop", ...CODER);
  expect((await hub.journal()).filter(({ tool }) => tool === "hub_link")).toHaveLength(1);
  expect(await laptop.run(READ)).toMatchObject(refused("the device is offline"));
  await device.serve();
  await until(() => linksUp(device) === 1);
  await hub.stop("SIGKILL");
  await hub.serve();
  await until(() => linksUp(device) === 2);
  expect(await laptop.ok(...READ)).toContain("a plain note");
});

test("the hub carries only for a device with hub_link, and only the callers that it names", async () => {
  const { hub, device, laptop } = await setUp();
  const invitation = await invitationOf(device, "desk", ...CODER);
  const desk = fresh();
  await desk.ok("join", invitation, "--name", "gateway");
  expect((await fresh().run(["join", invitation])).stderr).toContain("already been used");
  await device.ok("peer", "remove", "desk");
  expect(await desk.run(READ)).toMatchObject(refused("does not know your ticket"));

  await hub.ok("grant", "gateway", "--tools", "file_read");
  expect(await laptop.run(READ)).toMatchObject(refused("offline"));
  await until(() => device.log.includes("Denied by scope"));
  expect((await device.run(["invite", "other"])).stderr).toContain("The link to the hub hub is down");
});

test("all three may rotate their keys, and a hub with a stranger's key gets no ticket", async () => {
  const { hub, device, laptop } = await setUp();
  for (const one of [hub, device, laptop]) {
    await one.ok("key", "rotate");
    expect(await laptop.ok(...READ)).toContain("a plain note");
  }
  const [first] = peerFile(laptop, "gateway").hubs;
  peerFile(laptop, "gateway", { hubs: [{ ...first, key: (await Device.create()).jwk.x }] });
  expect(await laptop.run(READ)).toMatchObject(refused("the hub does not have the key"));
});

test("megabytes pass unchanged, and a hub cannot put another device in the real one's place", async () => {
  const { hub, device, laptop } = await setUp();
  const content = crypto.randomBytes(2 << 20).toString("hex");
  const call = {
    jsonrpc: "2.0",
    id: 1,
    method: "tools/call",
    params: { name: "file_write", arguments: { path: "big", content } },
  };
  const { signingFetch } = await import("../../../build/library.mjs");
  const fetch = signingFetch("gateway", { home: laptop.home });
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
  expect((await fetch(`${fetch.url}/mcp`, { method: "POST", headers, body: JSON.stringify(call) })).status).toBe(200);
  expect(fs.readFileSync(`${work}/big`, "utf8") === content).toBe(true);

  // The hub's operator gives the device's place, and its tickets, to a device with another key.
  await Promise.all([device.stop(), hub.stop()]);
  const other = await Device.create(fs.readFileSync(`${device.home}/config/postern.jsonc`));
  fs.cpSync(`${device.home}/config/peers`, `${other.home}/config/peers`, { recursive: true });
  peerFile(hub, "gateway", { key: other.jwk, former: [device.jwk.kid] });
  await hub.serve();
  await other.serve();
  await until(() => linksUp(other) === 1);
  expect(await laptop.run(READ)).toMatchObject(refused("does not have the key that is pinned"));
});

test("tokens work once, a device's connections are bounded, and a slow reader holds the sender up", async () => {
  const hub = await Device.serving();
  const device = await hub.caller("--role", "carried");
  const open = async (route, token) => {
    const ws = new WebSocket(hub.url + route, { headers: { authorization: `Bearer ${token}` } });
    atEnd(() => ws.terminate());
    await once(ws, "open");
    return ws.on("error", () => {});
  };
  expect((await (await subgrantHolder(device)).post("/hub/link", "")).status).toBe(403);
  const { token } = await (await device.post("/hub/link", "")).json();
  const link = await open("/hub/socket", token);
  for (const again of [token, "a guess"]) await expect(open("/hub/socket", again)).rejects.toThrow("403");
  link.send(JSON.stringify({ tickets: [crypto.hash("sha256", "ticket", "base64url")] }));
  link.ping();
  await once(link, "pong");
  link.on("message", async (data) => (await open("/hub/socket", JSON.parse(data).token)).pause());

  const call = () => open(`/hub/to/${device.jwk.kid}`, "ticket");
  const sender = await call();
  for (let n = 0; n < 2048; n++) sender.send(Buffer.alloc(65_536));
  for (let n = 1; n < 32; n++) await call();
  await expect(call()).rejects.toThrow("503");
  expect(sender.bufferedAmount).toBeGreaterThan(64 << 20);
  const closed = once(sender, "close");
  await hub.ok("switch", "off", device.name);
  await closed;
});

test("a hub that sends nonsense costs the device's log one line", async () => {
  const [hub, device] = await Promise.all([Device.serving(), Device.serving()]);
  await linkTo(hub, device, "gateway");
  await device.stop();
  // The real hub signs the answer with the link's token, and the broken one takes the link.
  const broken = await server(async (response, { method, url, headers: { host: _, ...headers }, body }) => {
    const answer = await fetch(hub.url + url, { method, headers, body });
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
  });
  const sockets = new WebSocketServer({ server: broken.listener });
  peerFile(device, "hub", { url: broken.url });
  const [[link]] = await Promise.all([once(sockets, "connection"), device.serve()]);
  await until(() => linksUp(device) === 1);
  for (let n = 0; n < 1000; n++) link.send(n % 2 ? "nonsense" : '{"token":7}');
  link.close();
  await until(() => device.log.includes("The hub closed it."));
  expect(device.log.match(/picked up/g)).toHaveLength(1);
});
