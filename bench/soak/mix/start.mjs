// Starts seven kinds of work on a device that serves with pinned TLS.
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { Caller } from "../caller.mjs";
import { atEnd, Device } from "../device.mjs";
import { credential, stream, undo } from "./callers.mjs";
import { bridge, copy, forward, operator } from "./laptop.mjs";

/**
 * Each takes the scene, and gives a `step`, which throws if the work failed, and perhaps `recover`, for after a fault,
 * and `finish`. A wrong answer is a broken promise at any time.
 */
const WORK = { copy, undo, forward, stream, credential, operator, bridge };

/** The network between the callers and the device, at one address through all restarts. */
async function startCable(device) {
  const sockets = new Set();
  const cable = { isCut: false };
  const server = net.createServer({ allowHalfOpen: true }, (near) => {
    if (cable.isCut) return near.resetAndDestroy();
    const far = net.connect({ host: "127.0.0.1", port: new URL(device.url).port, allowHalfOpen: true });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from.on("error", () => to.destroy()).on("close", () => sockets.delete(from)));
      from.pipe(to);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const drop = () => {
    for (const socket of sockets) socket.destroy();
  };
  atEnd(() => server.close() && drop());
  return Object.assign(cable, { drop, host: `127.0.0.1:${server.address().port}` });
}

/** `work` is the folder in which the callers get theirs. */
export async function startWork(tally, device, work) {
  const cable = await startCable(device);
  const configure = (key, value) => device.ok("config", "set", key, JSON.stringify(value));
  await configure("publicUrl", `https://${cable.host}`);

  /** The grant of a coder with a folder of its own. */
  function coderIn(name) {
    fs.mkdirSync(`${work}/${name}`);
    return { role: "coder", write: [`${work}/${name}`], mode: "auto" };
  }
  async function caller(name, flags) {
    const { key } = await device.caller(name, flags);
    return new Caller({ url: `http://${cable.host}`, jwk: device.jwk }, name, key);
  }
  const laptop = new Device();
  const invite = { name: "laptop", valid: "1h", flags: coderIn("laptop"), operator: true };
  await laptop.okAtTerminal("join", (await device.operate("invite", invite)).invitation, "--name", "gateway");

  const scene = { tally, device, laptop, work, caller, coderIn, configure };
  const works = [];
  for (const [name, start] of Object.entries(WORK)) works.push({ name, ...(await start(scene)) });

  return { cable, works };
}
