// @module-tag slow
// A caller of many devices reaches them on channels: of its trunk to the hub, and of each device's link.
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { buffer } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { Channels } from "../../../src/peers/channels.ts";
import { identityOf, newKeyPem, sha256 } from "../../../src/trust/keys.ts";
import { Device, folder, joined, linkTo, peerFile, relayTo, server, until } from "../../rig/index.js";
import { upgrade } from "./rig.js";

describe("with a real device", async () => {
  const [hub, device] = await Promise.all([Device.serving({ listen: { tls: "pinned" } }), Device.serving()]);
  await linkTo(hub, device, "gateway");
  const work = folder();
  const laptop = await joined(device, "laptop", "--role", "coder", "--write", work, "--mode", "auto");
  // Eight devices that are offline come first in each call, so the real one is reached through the trunk.
  const absent = Array.from({ length: 8 }, (_, n) => `absent${n}`);
  for (const name of absent) {
    const pin = { ...peerFile(laptop, "gateway"), key: identityOf(newKeyPem()).jwk };
    fs.writeFileSync(`${laptop.home}/config/peers/${name}.json`, JSON.stringify(pin));
  }
  async function callAll(tool, args) {
    const { stdout } = await laptop.run(["call", "@all", tool, JSON.stringify(args), "--json"]);
    return Object.fromEntries(JSON.parse(stdout).map((outcome) => [outcome.device, outcome]));
  }

  // It shows the connections that the device makes to the hub.
  const relay = await relayTo(hub);
  await device.stop();
  peerFile(device, "hub", { url: `https://127.0.0.1:${relay.port}`, otherUrls: undefined });
  await device.serve();
  await until(() => device.log.includes("hub is up."));

  test("a call to many needs no new connection from a device, and names those that are offline", async () => {
    const before = relay.sockets.length;
    const content = crypto.randomBytes(1 << 20).toString("hex");
    const { gateway, absent0 } = await callAll("file_write", { path: "big", content });
    expect(gateway.status).toBe("ok");
    expect(relay.sockets).toHaveLength(before);
    expect(fs.readFileSync(`${work}/big`, "utf8") === content).toBe(true);
    expect(absent0).toMatchObject({ status: "offline", error: { message: expect.stringContaining("is offline") } });
  });

  test("an address that only claims the hub's key is not shown the tickets for the hub's devices", async () => {
    // No key is checked on loopback, as none is at a name with a certificate from an authority.
    const [impostor, shown] = [await server(() => {}), []];
    new WebSocketServer({ server: impostor.listener }).on("connection", (ws, { url }) => {
      if (!url.startsWith("/hub/trunk/")) return ws.terminate();
      new Channels(ws, 64, (channel, text) => shown.push(text) && channel.destroy());
    });
    const hubs = [{ url: impostor.url, key: hub.jwk.x }];
    const files = Array.from({ length: 9 }, (_, n) => `${laptop.home}/config/peers/a${n}.json`);
    for (const file of files) {
      const pin = { ...peerFile(laptop, "gateway"), key: identityOf(newKeyPem()).jwk, hubs, ticket: "its-own" };
      fs.writeFileSync(file, JSON.stringify(pin));
    }
    const { gateway } = await callAll("whoami", {});
    for (const file of files) fs.rmSync(file);
    expect(gateway.status).toBe("ok");
    expect(new Set(shown.map((text) => text.split(" ")[1]))).toEqual(new Set(["its-own"]));
  });

  test("a call on a channel finishes after the device has given up the link", async () => {
    const calling = callAll("shell_exec", { command: "touch began; until [ -e go ]; do sleep 0.05; done; echo done" });
    await until(() => fs.existsSync(`${work}/began`));
    device.configure({ hubs: [] });
    await until(async () => (await device.json("status")).hubs.length === 0);
    await until(async () => (await laptop.run(["call", "gateway", "whoami"])).stderr.includes("is offline"));
    fs.writeFileSync(`${work}/go`, "");
    expect(JSON.stringify((await calling).gateway)).toContain("done");
  });
});

describe("the hub", async () => {
  const shared = await Device.serving();

  /** A device that echoes on each channel, or with `channels: false` one of version 0.1.0. */
  async function linked(tickets, channels = true, hub = shared) {
    const device = await hub.caller("--role", "carried");
    const link = await upgrade(hub, "/hub/socket", (await (await device.post("/hub/link", "")).json()).token);
    new Channels(link, 64, (channel) => channel.pipe(channel));
    link.on("message", (data, isBinary) => isBinary || upgrade(hub, "/hub/socket", JSON.parse(data).token));
    link.send(JSON.stringify({ tickets: tickets.map(sha256), channels: channels || undefined }));
    link.ping();
    await once(link, "pong");
    return { name: device.name, kid: device.jwk.kid };
  }
  const trunkBy = async ({ kid }, ticket) => new Channels(await upgrade(shared, `/hub/trunk/${kid}`, ticket), 64);

  /** The channel, unless the hub refuses it. */
  async function reach(trunk, { kid }, ticket) {
    const channel = trunk.open(`${kid} ${ticket}`);
    channel.write("hello");
    const [echo] = await Promise.race([once(channel, "data"), once(channel, "end")]);
    return echo && channel;
  }

  test("gives a trunk, and each channel, only for a ticket of that device", async () => {
    const [mine, other, old] = [await linked(["a"]), await linked(["b"]), await linked(["a"], false)];
    await expect(trunkBy(mine, "b")).rejects.toThrow("403");
    const trunk = await trunkBy(mine, "a");
    expect(await reach(trunk, other, "a")).toBeUndefined();
    expect(await reach(trunk, old, "a")).toBeUndefined();
    const channel = await reach(trunk, mine, "a");
    await shared.ok("switch", "off", mine.name);
    expect(await buffer(channel)).toHaveLength(0);
    expect(await reach(trunk, mine, "a")).toBeUndefined();
    expect(await reach(trunk, other, "b")).toBeDefined();
  });

  test("bounds a ticket's trunks and a link's channels, and counts those among a device's connections", async () => {
    const device = await linked(["greedy", "fair"]);
    const trunk = await trunkBy(device, "greedy");
    for (let n = 1; n < 4; n++) await trunkBy(device, "greedy");
    await expect(trunkBy(device, "greedy")).rejects.toThrow("503");
    await trunkBy(device, "fair");

    const channels = [];
    for (let n = 0; n < 5; n++) channels.push(await reach(trunk, device, "greedy"));
    expect(channels.map(Boolean)).toEqual([true, true, true, true, false]);
    const connect = (ticket) => upgrade(shared, `/hub/to/${device.kid}`, ticket);
    for (let n = 4; n < 32; n++) await connect("greedy");
    await expect(connect("greedy")).rejects.toThrow("503");

    // The link has room again, but the ticket has not.
    channels[0].destroy();
    await until(() => connect("greedy").catch(() => {}));
    expect(await reach(trunk, device, "greedy")).toBeUndefined();
    await until(() => reach(trunk, device, "fair"));
  });

  test("closes a trunk that has no channel", async () => {
    const own = await Device.serving();
    const device = await linked(["a"], true, own);
    const closed = once(await upgrade(own, `/hub/trunk/${device.kid}`, "a"), "close");
    await own.clock.advance(20_000);
    await closed;
  });
});
