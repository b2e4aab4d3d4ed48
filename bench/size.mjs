// Memory, and the bundle.
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import WebSocket from "ws";
import { Load, NEW, smallFile } from "./mcp-load.mjs";
import { bounded, compared, mebibytesOf } from "./measure.mjs";
import { BUNDLE, node, Postern } from "./servers.mjs";

/** V8 hands memory back about a minute after the last call. */
const IDLE_MS = 120_000;

export async function memory({ scale }) {
  const { work, args, expected } = smallFile();
  const bare = node(["-e", "setInterval(() => {}, 1e6)"]);
  const devices = [];
  for (const how of ["as a service", "started by hand"]) {
    const postern = await Postern.create({}, "--role", "coder", "--write", work);
    if (how === "started by hand") Object.assign(postern, { flags: [], variables: {} });
    await new Load(await postern.start(), NEW, "file_read", args, expected).warm(30_000 * scale);
    const { pid } = postern.child;
    devices.push({ how, postern, peak: mebibytesOf(pid, "VmHWM"), idle: sleep(IDLE_MS).then(() => mebibytesOf(pid)) });
  }
  const rows = [];
  for (const { how, postern, peak, idle } of devices) {
    const [after, theirs] = [await idle, [mebibytesOf(bare.pid)]];
    rows.push(
      compared(`Peak memory under load, ${how}, beside bare Node`, "MiB", [peak], theirs, {}),
      compared(`Idle memory two minutes after that, ${how}`, "MiB", [after], theirs, { atMost: 2.2 }),
    );
    await postern.stop();
  }
  bare.kill();
  return rows;
}

export async function hub({ scale }) {
  const postern = await (await Postern.create({}, "--role", "reader")).start();
  const links = [];
  for (const key of await postern.addPeers(1000 * scale, { role: "carried" })) {
    const client = postern.client(key);
    const { token } = JSON.parse((await client.post("/hub/link", "")).text);
    client.agent.destroy();
    const link = new WebSocket(`${postern.url}/hub/socket`, { headers: { authorization: `Bearer ${token}` } });
    await once(link, "open");
    link.send(JSON.stringify({ tickets: [key.jwk.kid] }));
    links.push(link);
  }
  // Long enough for a round of keep-alives.
  await sleep(25_000 * scale);
  const [open, used] = [links.filter((link) => link.readyState === link.OPEN).length, mebibytesOf(postern.child.pid)];
  for (const link of links) link.terminate();
  await postern.stop();
  return [bounded(`A hub with ${open} idle links`, "MiB", used, 250)];
}

export const bundle = () => [bounded("The bundle", "MB", fs.statSync(BUNDLE).size / 1e6, 3.6)];
