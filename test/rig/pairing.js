import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { Device } from "./device.js";
import { atEnd, folder, until } from "./scratch.js";

export const invitationOf = async (device, name, ...flags) => (await device.json("invite", name, ...flags)).invitation;

/** A machine that has never run postern. */
export const fresh = () => Object.assign(new Device(), { home: path.join(folder(), "home") });

/** A new device that has joined this one as `name`, and calls it `gateway`. */
export async function joined(device, name, ...flags) {
  const other = fresh();
  await other.ok("join", await invitationOf(device, name, ...flags), "--name", "gateway");
  return other;
}

/** Has a serving device dial out to a hub, as `name`. */
export async function linkTo(hub, device, name, ...flags) {
  await device.ok("join", "--hub", await invitationOf(hub, name, "--role", "carried", ...flags), "--name", "hub");
  await until(() => device.log.includes("The link to the hub hub is up."));
}

/** What a device has stored of a peer. `change` is written back. */
export function peerFile(device, name, change) {
  const file = path.join(device.home, `config/peers/${name}.json`);
  const peer = { ...JSON.parse(fs.readFileSync(file)), ...change };
  if (change) fs.writeFileSync(file, JSON.stringify(peer));
  return peer;
}

/** A copy of a home as it is now, as a backup or a thief would have it. */
export function copyOf(device) {
  const copy = fresh();
  fs.cpSync(device.home, copy.home, { recursive: true, filter: (file) => !file.endsWith(".sock") });
  return copy;
}

/** A loopback port that passes connections on to a device. `onReply` may return false to cut one instead. */
export async function relayTo(device, onReply = () => true) {
  const sockets = [];
  const listener = net.createServer((near) => {
    const far = net.connect(new URL(device.url).port, "127.0.0.1");
    sockets.push(near);
    for (const socket of [near, far]) socket.on("error", () => {}).on("close", () => [near.end(), far.destroy()]);
    near.pipe(far).on("data", (chunk) => (onReply(chunk) ? near.write(chunk) : near.destroy()));
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  atEnd(() => [listener.close(), ...sockets.map((socket) => socket.destroy())]);
  return { port: listener.address().port, sockets };
}
