import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import tls from "node:tls";
import { expect, test } from "vitest";
import { atEnd, Device, folder } from "../../rig/index.js";
import { joined } from "../../rig/pairing.js";
import { keyPair, signed } from "../../rig/signer.js";

const device = await Device.serving({ listen: { tls: "pinned" } });
const key = keyPair();
await device.pin("program", key.jwk);
await device.ok("grant", "program", "--tools", "whoami");

async function connection() {
  const socket = tls.connect({ host: "127.0.0.1", port: new URL(device.url).port, rejectUnauthorized: false });
  atEnd(() => void socket.destroy());
  await once(socket, "secureConnect");
  const agent = Object.assign(new http.Agent({ keepAlive: true }), { createConnection: () => socket });
  return {
    epoch: (protocol = "2") =>
      `tls.${socket.exportKeyingMaterial(16, "EXPERIMENTAL-postern-epoch", Buffer.from(protocol)).toString("base64url")}`,
    /** Resolves with the code of the refusal, if there is one. */
    async send({ headers, body }) {
      const [response] = await once(
        http.request({ agent, method: "POST", path: "/mcp", headers }).end(body),
        "response",
      );
      return (await json(response)).code ?? "admitted";
    },
  };
}

function callWith(epoch) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "whoami" } });
  const message = { url: new URL("/mcp", device.url), headers: { "content-type": "application/json" }, body };
  return signed(key, message, { audience: device.jwk.kid, epoch }).then(({ headers }) => ({ headers, body }));
}

test("a connection's epoch admits a message once, on that connection, for this protocol and for two minutes", async () => {
  const [own, other] = [await connection(), await connection()];
  const message = await callWith(own.epoch());
  expect(await other.send(message)).toBe("epoch_stale");
  expect(await own.send(await callWith(own.epoch("3")))).toBe("epoch_stale");
  expect([await own.send(message), await own.send(message)]).toEqual(["admitted", "replayed"]);
  for (const expected of ["replayed", "replayed", "epoch_stale", "epoch_stale"]) {
    await device.clock.advance(50_000);
    expect(await own.send(message)).toBe(expected);
  }
});

test("over TLS, a laptop's first call asks for no epoch", async () => {
  const fresh = await Device.serving({ listen: { tls: "pinned" } });
  const laptop = await joined(fresh, "laptop", "--tools", "file_read", "--read", folder());
  await laptop.ok("call", "gateway", "whoami");
  await fresh.stop();
  const records = await fresh.journal();
  expect(records.some(({ kind }) => kind === "call")).toBe(true);
  expect(JSON.stringify(records)).not.toContain("epoch_stale");
});
