// One holder of a ticket cannot shut the others out of a hub.
import crypto from "node:crypto";
import { once } from "node:events";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { atEnd, Device } from "../../rig/index.js";

const hub = await Device.serving();
const device = await hub.caller("--role", "carried");

async function open(route, token) {
  const ws = new WebSocket(hub.url + route, { headers: { authorization: `Bearer ${token}` } });
  atEnd(() => ws.terminate());
  await once(ws, "open");
  return ws.on("error", () => {});
}

const link = await open("/hub/socket", (await (await device.post("/hub/link", "")).json()).token);
const tickets = ["greedy", "other"].map((ticket) => crypto.hash("sha256", ticket, "base64url"));
link.send(JSON.stringify({ tickets }));
link.ping();
await once(link, "pong");
link.on("message", (data) => open("/hub/socket", JSON.parse(data).token).catch(() => {}));
const call = (ticket) => open(`/hub/to/${device.jwk.kid}`, ticket);

test("one ticket cannot take all of a device's connections", async () => {
  for (let n = 0; n < 64; n++) await call("greedy").catch(() => {});
  await expect(call("greedy")).rejects.toThrow("503");
  await call("other");
});
