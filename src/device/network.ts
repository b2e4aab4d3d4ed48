// Keeps the service's port and its links to hubs as the config says.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { Listener } from "../doors/http/listener.ts";
import { Servers } from "../doors/http/servers.ts";
import type { Config } from "../home/config/schema.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import type { Network, Parts } from "../operator/parts.ts";
import type { Link } from "../peers/link.ts";

type Listen = Config["listen"];

/** How often the operator's own certificate is read again, so that a renewal needs no restart. */
const RENEW_MS = 60_000;

/** Sets `parts.network`. `flags` win over the config until that changes them. Returns how to close it all. */
export async function openNetwork(parts: Parts, flags: Partial<Listen>): Promise<(drainMs: number) => Promise<void>> {
  const { home, config, pins, invitations } = parts;
  const servers = new Servers(parts);
  const listener = new Listener(parts, servers);
  const links = new Map<string, Link>();
  let configured = config.current.listen;
  let closed = false;
  let last: Promise<unknown> = Promise.resolve();
  const inTurn = (change: () => Promise<unknown>): Promise<void> => {
    const done = last.then(async () => void (closed || (await change())));
    last = done.catch(() => {});
    return done;
  };

  async function followListen(): Promise<void> {
    const [before, now] = [configured, config.current.listen];
    configured = now;
    const changes = (["host", "port", "tls"] as const).filter((key) => !isDeepStrictEqual(before[key], now[key]));
    for (const key of changes) delete flags[key];
    if (changes.length > 0) await listener.open({ ...now, ...flags });
  }

  async function followHubs(): Promise<void> {
    const { hubs } = config.current;
    for (const [hub, link] of links) if (!hubs.includes(hub) && links.delete(hub)) link.stop();
    const missing = new Set(hubs.filter((hub) => !links.has(hub)));
    if (missing.size === 0) return;
    const [{ Link }, server] = await Promise.all([import("../peers/link.ts"), servers.secure("pinned")]);
    const tickets = (): string[] => [
      ...pins.all().flatMap(({ ticketHash }) => ticketHash ?? []),
      ...invitations.all().map(({ ticket }) => ticket),
    ];
    for (const hub of missing) {
      links.set(hub, new Link(hub, { home, tickets, accept: (stream) => server.emit("connection", stream) }));
    }
  }

  const network: Network = {
    listening: () => listener.current as Listen,
    links: () => [...links.values()].map(({ status }) => ({ ...status })),
    listen: (listen) =>
      inTurn(async () => {
        await listener.open(listen);
        flags = { ...listen };
      }),
    async update() {
      const warn = (error: unknown): void => log("warn", `The change is not taken up. ${messageOf(error)}`);
      await Promise.all([inTurn(followListen).catch(warn), inTurn(followHubs).catch(warn)]);
      await Promise.all([...links.values()].map((link) => link.tell()));
    },
    rekey: () =>
      inTurn(async () => {
        if (servers.hasPinned) await servers.secure("pinned");
      }),
  };
  await listener.open({ ...configured, ...flags });
  parts.network = network;
  void network.update();
  const renewing = setInterval(() => {
    const { tls } = network.listening();
    // While a renewal has written only one of the two files, the last pair stays.
    if (typeof tls === "object") servers.secure(tls).catch(() => {});
  }, RENEW_MS);

  return async (drainMs) => {
    closed = true;
    clearInterval(renewing);
    await last;
    listener.close();
    for (const link of links.values()) link.stop();
    await servers.closeHub();
    for (const deadline = performance.now() + drainMs; servers.connections.busy > 0 && performance.now() < deadline; ) {
      for (const server of servers.all) server.closeIdleConnections();
      await sleep(20);
    }
    for (const server of servers.all) server.close().closeAllConnections();
  };
}
