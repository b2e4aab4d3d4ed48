import { once } from "node:events";
import { expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { answerPings, SOCKET_OPTIONS } from "../../src/peers/websocket.ts";
import { atEnd } from "../rig/index.js";

test("a ping is answered, unless its sender has stopped reading", async () => {
  const server = new WebSocketServer({ ...SOCKET_OPTIONS, host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  const far = new WebSocket(`ws://127.0.0.1:${server.address().port}`);
  atEnd(() => [far.terminate(), server.close()]);
  const [[near]] = await Promise.all([once(server, "connection"), once(far, "open")]);
  answerPings(near);
  far.ping();
  await once(far, "pong");

  far.pause();
  near.send(Buffer.alloc(32 << 20));
  const unsent = near.bufferedAmount;
  far.ping();
  await once(near, "ping");
  expect(near.bufferedAmount).toBe(unsent);
});
