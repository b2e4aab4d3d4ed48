// What an end that breaks the rules can make the other hold.
import { once } from "node:events";
import net from "node:net";
import { PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { reset, Tunnel } from "../../src/lib/tunnel.ts";
import { listening } from "../egress/network.js";
import { until } from "../rig/index.js";

const [OPEN, DATA, CREDIT] = [1, 2, 3];

function frame(type, id, number, payload = "") {
  const head = Buffer.from([type, 0, 0, 0, id, 0, 0, 0, 0]);
  head.writeUInt32BE(number, 5);
  return Buffer.concat([head, Buffer.from(payload)]);
}

/** A tunnel whose other end is the socket `far`. */
async function tunnelWith(options) {
  const server = net.createServer();
  const far = net.connect((await listening(server)).port, "127.0.0.1").on("error", () => {});
  const [wire] = await once(server, "connection");
  return { far, wire, tunnel: new Tunnel(wire, { windowBytes: 1000, ...options }) };
}

const dialling = () => new Promise(() => {});

test.each([
  ["an unknown frame", dialling, [frame(9, 0, 0)]],
  ["a frame that is too long", dialling, [frame(DATA, 0, 2 ** 30)]],
  ["a channel that is opened twice", dialling, [frame(OPEN, 1, 0), frame(OPEN, 1, 0)]],
  ["data without credit", dialling, [frame(OPEN, 1, 0), frame(DATA, 1, 1, "x")]],
  ["a channel to the end that only opens them", undefined, [frame(OPEN, 1, 0)]],
])("%s closes the wire", async (_, accept, frames) => {
  const { far, tunnel, wire } = await tunnelWith({ accept });
  far.resume().write(Buffer.concat(frames));
  await tunnel.closed;
  expect(wire.destroyed).toBe(true);
});

test("credit from an end that does not read fills no memory", async () => {
  const source = Object.assign(new PassThrough(), { resetAndDestroy() {} });
  const { far, wire } = await tunnelWith({ accept: async () => source });
  far.pause().write(Buffer.concat([frame(OPEN, 1, 0), frame(CREDIT, 1, 2 ** 31)]));
  source.write(Buffer.alloc(20e6));
  await until(() => wire.writableNeedDrain);
  expect(wire.writableLength).toBeLessThan(1e6);
  far.destroy();
});

test("a connection that is cut while its last bytes wait to be written is reset", async () => {
  const server = net.createServer();
  const reader = net.connect({ port: (await listening(server)).port, host: "127.0.0.1", allowHalfOpen: true }).pause();
  const [[socket]] = await Promise.all([once(server, "connection"), once(reader, "connect")]);
  reset(socket.on("error", () => {}).end(Buffer.alloc(64e6)));
  await once(socket, "close");
  // After a plain close, this write would succeed.
  const error = await new Promise((resolve) => reader.on("error", () => {}).write("?", resolve));
  expect(error?.code).toMatch(/ECONNRESET|EPIPE/);
});
