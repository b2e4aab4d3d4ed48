import crypto from "node:crypto";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { Channels } from "../../src/peers/channels.ts";
import { SOCKET_OPTIONS } from "../../src/peers/websocket.ts";
import { atEnd, until } from "../rig/index.js";

const [OPEN, DATA, CLOSE] = [1, 2, 4];

function message(type, number, payload = "") {
  const bytes = Buffer.concat([Buffer.from([type, 0, 0, 0, 0]), Buffer.from(payload)]);
  bytes.writeUInt32BE(number, 1);
  return bytes;
}

async function pair() {
  const server = new WebSocketServer({ ...SOCKET_OPTIONS, host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  const near = new WebSocket(`ws://127.0.0.1:${server.address().port}`);
  atEnd(() => [near.terminate(), server.close()]);
  const [[far]] = await Promise.all([once(server, "connection"), once(near, "open")]);
  return [near, far].map((ws) => ws.on("error", () => {}));
}

test("a channel that is not read holds up its sender and no other channel, and loses nothing", async () => {
  const [near, far] = await pair();
  const taken = {};
  new Channels(far, 2, (channel, name) => (taken[name] = channel));
  const channels = new Channels(near, 2);
  const [slow, quick, bytes] = [channels.open("slow"), channels.open("quick"), crypto.randomBytes(1 << 20)];
  for (const channel of [slow, quick]) channel.end(bytes);
  expect((await buffer(await until(() => taken.quick))).equals(bytes)).toBe(true);
  expect(taken.slow.readableLength).toBe(128 * 1024);
  expect(slow.writableFinished).toBe(false);
  expect((await buffer(taken.slow)).equals(bytes)).toBe(true);
  await until(() => channels.size === 0);
});

test("a channel keeps its place until the other end has closed it too", async () => {
  const [near, far] = await pair();
  const channels = new Channels(near, 1);
  await once(channels.open().destroy(), "close");
  expect(channels.open()).toBeUndefined();
  far.send(message(CLOSE, 1));
  await until(() => channels.open());
});

test("one channel too many is refused, and the WebSocket ends after the last", async () => {
  const [near, far] = await pair();
  const taking = new Channels(far, 1, (channel) => channel.pipe(channel));
  const channels = new Channels(near, 2);
  const [first, second] = [channels.open(), channels.open()];
  expect(await buffer(second)).toHaveLength(0);
  taking.end();
  first.write("still open");
  expect(String((await once(first, "data"))[0])).toBe("still open");
  first.end();
  await once(near, "close");
});

test.for([
  ["a short message", [Buffer.from([DATA])]],
  ["an unknown type", [message(9, 1)]],
  ["a number that is in use", [message(OPEN, 1)]],
  ["more than the window", Array(9).fill(message(DATA, 1, "x"))],
  ["a payload that is too long", [message(DATA, 1, Buffer.alloc(16 * 1024 + 1))]],
])("%s ends the WebSocket", async ([, messages]) => {
  const [near, far] = await pair();
  new Channels(far, 4, () => {});
  for (const one of [message(OPEN, 1), ...messages]) near.send(one);
  await once(near, "close");
});

test("only one end opens channels", async () => {
  const [near, far] = await pair();
  new Channels(far, 4);
  near.send(message(OPEN, 1));
  await once(near, "close");
});

test("refusals do not pile up for an end that does not read", async () => {
  const [near, far] = await pair();
  new Channels(far, 1, () => {});
  near.pause();
  far.send(Buffer.alloc(32 << 20));
  for (let number = 1; number < 100; number++) near.send(message(OPEN, number));
  await once(far, "close");
});
