import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { exchange } from "../../src/lib/http.ts";
import { agentFor } from "../../src/peers/reach.ts";
import { identityOf, newKeyPem } from "../../src/trust/keys.ts";
import { page, until } from "../rig/index.js";

test("a caller of many devices keeps only its newest idle connections", async () => {
  const { url, listener } = await page("ok");
  const sockets = [];
  listener.keepAliveTimeout = 600_000;
  listener.on("connection", (socket) => sockets.push(socket));
  const key = identityOf(newKeyPem()).jwk;
  const ask = async (name) => text(await exchange(new URL(url), { agent: agentFor({ name, key, url }) }));
  for (let n = 0; n < 260; n++) await ask(`device${n}`);
  await until(() => sockets.slice(0, 4).every(({ closed }) => closed));
  await ask("device259");
  expect(sockets.filter(({ closed }) => !closed)).toHaveLength(256);
  expect(sockets).toHaveLength(260);
});
