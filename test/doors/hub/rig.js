// Hubs in a cluster, with devices and callers.
import { once } from "node:events";
import fs from "node:fs";
import { WebSocket } from "ws";
import { identityOf } from "../../../src/trust/keys.ts";
import { atEnd, Device, folder, joined, linkTo, peerFile, until } from "../../rig/index.js";
import { Nats } from "../../rig/nats.js";

export const READ = ["call", "gateway", "file_read", '{"path":"notes.txt"}'];

export async function startNats(options) {
  const nats = await Nats.start(folder(), options);
  atEnd(() => nats.stop());
  return nats;
}

export const configOf = (name, nats, more) => ({
  name,
  listen: { tls: "pinned" },
  cluster: { nats: nats.urls, ...more },
});

export const statusOf = async (hub) => JSON.parse((await hub.run(["cluster", "status", "--json"])).stdout);

/** Resolves once each knows all the others. `start` is `Device.serving`, or `Device.spawned` for hubs to kill. */
export async function startHubs(nats, names, start = Device.serving) {
  const hubs = await Promise.all(names.map(async (name) => Object.assign(await start(configOf(name, nats)), { name })));
  for (const hub of hubs) {
    await until(async () => {
      const status = await statusOf(hub);
      return !status.fault && names.every((name) => status.hubs.some((one) => one.name === name));
    }, 90_000);
  }
  return hubs;
}

/** A device that one hub has invited as `name`, and a laptop that is paired with it. */
export async function deviceAt(hub, name) {
  const work = folder({ "notes.txt": "a plain note\n" });
  const device = await Device.serving();
  await linkTo(hub, device, name);
  return { device, work, laptop: await joined(device, "laptop", "--role", "coder", "--write", work) };
}

/** The name of the other hub that a device has moved to. */
export const movedTo = (device) => until(async () => (await device.json("status")).hubs[0].via);

export const identityAt = ({ home }) => identityOf(fs.readFileSync(`${home}/certs/device.key`, "utf8"));

/** Opens a WebSocket at a hub. */
export async function upgrade(hub, route, token, headers) {
  const options = { rejectUnauthorized: false, headers: { authorization: `Bearer ${token}`, ...headers } };
  const ws = new WebSocket(hub.url + route, options);
  atEnd(() => ws.terminate());
  await once(ws, "open");
  return ws.on("error", () => {});
}

/** Calls with only this hub to go through. */
export function callAt(hub, laptop, change) {
  fs.rmSync(`${laptop.home}/cache`, { recursive: true, force: true });
  peerFile(laptop, "gateway", { hubs: [{ url: hub.url, tls: "pinned", key: hub.jwk.x }], ...change });
  return laptop.run(READ);
}
