import net from "node:net";
import { expect, test } from "vitest";
import { Egress } from "../../src/egress/egress.ts";
import { listening } from "./network.js";

/** A call that the gate lets go anywhere. */
const callOf = (root) => ({ caller: { root }, peek: () => ({}), judge: async () => ({}) });
const connect = (host, port) => ({ kind: "connect", via: "command", host, port });

test("a shut port is out of reach whatever is granted, until it is released", async () => {
  const { port } = await listening(net.createServer());
  const egress = new Egress();
  const open = (host) => egress.open(egress.begin(callOf("a"), connect(host, port)), "https:");
  const release = egress.blockPort(port);
  for (const host of ["127.0.0.1", "localhost", "[::ffff:7f00:1]"]) {
    await expect(open(host)).rejects.toMatchObject({ denial: { code: "port_shut" } });
  }
  release();
  expect((await open("127.0.0.1")).socket.remotePort).toBe(port);
  egress.stop();
});

test("an address that is withdrawn while it is dialled is not reached", async () => {
  const { port } = await listening(net.createServer());
  const denial = { code: "host_not_granted", reason: "Withdrawn." };
  let withdrawn = false;
  const peek = ({ address }) => (withdrawn && address ? { denial } : {});
  const judge = async () => {
    withdrawn = true;
    return {};
  };
  const egress = new Egress();
  const connection = egress.begin({ ...callOf("a"), peek, judge }, connect("localhost", port));
  await expect(egress.open(connection, "https:")).rejects.toMatchObject({ denial });
});

test("one key's connections are bounded, and do not count against another's", () => {
  const egress = new Egress();
  const begin = (root) => egress.begin(callOf(root), connect("a.test", 80));
  const held = Array.from({ length: 256 }, () => begin("a"));
  expect(() => begin("a")).toThrow("256 connections");
  expect(() => begin("b")).not.toThrow();
  held[0].close();
  expect(() => begin("a")).not.toThrow();
});
