// The broker's request line, with an egress that only notes the target and dials nothing.
import { once } from "node:events";
import net from "node:net";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Broker } from "../../src/egress/broker.ts";
import { listening } from "../egress/network.js";
import { damaged, holds } from "./fuzz.js";

const LINES = [
  "GET http://site.test:8080/a?b=c HTTP/1.1",
  "POST http://user:word@[2001:db8::1]/ HTTP/1.1",
  "CONNECT site.test:443 HTTP/1.1",
  "CONNECT [2001:db8::1]:22 HTTP/1.0",
];

test("a damaged request is refused, or asks the gate about one plain host and port", async () => {
  const targets = [];
  const broker = new Broker({
    begin(_, effect) {
      targets.push(effect);
      return { effect, signal: new AbortController().signal, close() {} };
    },
    open: () => Promise.reject(new Error("nothing is dialled")),
  });
  const commandFor = (token) => (token === "token" ? { call: { caller: {} }, refused() {} } : undefined);
  const { port } = await listening(
    net.createServer({ allowHalfOpen: true }, (socket) => broker.accept(socket, commandFor)),
  );
  const credentials = `Proxy-Authorization: Basic ${btoa("token:x")}`;
  const heads = fc.oneof(
    damaged(...LINES).map((line) => `${line}\r\n${credentials}`),
    damaged(credentials).map((field) => `${LINES[0]}\r\n${field}`),
  );
  await holds(
    fc.asyncProperty(heads, async (head) => {
      let answer = "";
      const socket = net.connect(port, "127.0.0.1").on("data", (piece) => {
        answer += piece;
      });
      await once(socket.end(`${head}\r\n\r\n`), "close");
      expect(answer).toMatch(/^(HTTP\/1\.1 (400|407|502) |$)/);
    }),
  );
  expect(targets.length).toBeGreaterThan(20);
  for (const { host, port } of targets) {
    expect(new URL(`http://${host}/`).hostname).toBe(host);
    expect(Number.isInteger(port) && port >= 0 && port < 65536).toBe(true);
  }
});
