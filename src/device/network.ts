// Keeps the service's port, its mDNS announcement, its links to hubs and its place in a cluster in step with the config.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { Listener } from "../doors/http/listener.ts";
import { Servers } from "../doors/http/servers.ts";
import type { Cluster, Settings } from "../doors/hub/cluster.ts";
import type { Config } from "../home/config/schema.ts";
import { hubsToLink } from "../home/route-cache.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { Mutex } from "../lib/mutex.ts";
import { catchUp } from "../operator/fleet/join.ts";
import type { Link } from "../peers/link.ts";
import { hashOf } from "../protocol/fleet.ts";
import { announcing } from "./announcing.ts";
import type { Device } from "./assemble.ts";

type Listen = Config["listen"];

/** How often the operator's own certificate is read again, so that a renewal needs no restart. */
const RENEW_MS = 60_000;
/** How often the machine's addresses are read again, to announce a new one. */
const ANNOUNCE_MS = 2000;

/** Sets `device.network`. Each of `flags` overrides the config until that setting changes. Returns the closer. */
export async function openNetwork(device: Device, flags: Partial<Listen>): Promise<(drainMs: number) => Promise<void>> {
  const { home, identity, config, pins, invitations, fleet } = device;
  const servers = new Servers(device);
  const listener = new Listener(device, servers);
  const links = new Map<string, Link>();
  const announce = announcing(device);
  let clustered: { cluster: Cluster; settings: Settings } | undefined;
  let configured = config.current.listen;
  let closed = false;
  const mutex = new Mutex();
  const serially = (change: () => Promise<unknown>): Promise<void> =>
    mutex.run(async () => void (closed || (await change())));

  async function followListen(): Promise<void> {
    const [before, now] = [configured, config.current.listen];
    configured = now;
    const changes = (["host", "port", "tls"] as const).filter((key) => !isDeepStrictEqual(before[key], now[key]));
    for (const key of changes) delete flags[key];
    if (changes.length > 0) await listener.open({ ...now, ...flags });
  }

  async function followHubs(): Promise<void> {
    const listed = config.current.hubs.map((name) => ({ name, key: pins.find(name)?.key.x ?? name }));
    const hubs = (listed.length > 1 ? hubsToLink(home, identity.jwk.kid, listed) : listed).map(({ name }) => name);
    for (const [hub, link] of links) if (!hubs.includes(hub) && links.delete(hub)) link.stop();
    const missing = new Set(hubs.filter((hub) => !links.has(hub)));
    if (missing.size === 0) return;
    const [{ Link }, server] = await Promise.all([import("../peers/link.ts"), servers.secure("pinned")]);
    const tickets = (): string[] => [
      ...pins.all().flatMap(({ ticketHash, fleet }) => [ticketHash ?? [], fleet?.ticketHash ?? []].flat()),
      ...invitations.all().map(({ ticket }) => ticket),
    ];
    for (const hub of missing) {
      const link = new Link(hub, {
        home,
        tickets,
        accept: (stream) => server.emit("connection", stream),
        onCluster: () => void serially(followHubs).catch(() => {}),
        catchUp: (via) => catchUp(device, hub, via),
        offer: (entry) => fleet.offer({ entries: [entry] }).then(() => !fleet.place || fleet.log.has([hashOf(entry)])),
      });
      links.set(hub, link);
    }
  }

  async function followCluster(): Promise<void> {
    const { nats, secret } = config.current.cluster ?? {};
    const credentials = secret && device.secrets.get(secret);
    const settings = nats && { servers: nats, credentials };
    if (isDeepStrictEqual(settings, clustered?.settings)) return;
    const [hub, { Cluster }] = await Promise.all([servers.openHub(), import("../doors/hub/cluster.ts")]);
    await clustered?.cluster.close({ leave: !settings });
    clustered = settings && { cluster: new Cluster(device, settings), settings };
    device.cluster = clustered?.cluster;
    hub.setCluster(clustered?.cluster);
  }

  const followAddresses = (): Promise<void> => announce(listener.bound);

  const network: Device["network"] = {
    listening: () => listener.current as Listen,
    links: () => [...links.values()].map(({ status }) => ({ ...status })),
    listen: (listen) =>
      serially(async () => {
        await listener.open(listen);
        flags = { ...listen };
      }),
    async update() {
      const warn = (error: unknown): void => log("warn", `The change is not taken up. ${messageOf(error)}`);
      const followers = [followListen, followHubs, followCluster, followAddresses];
      await Promise.all(followers.map((follow) => serially(follow).catch(warn)));
      await Promise.all([...links.values()].map((link) => link.syncTickets()));
    },
    rekey: () =>
      serially(async () => {
        if (servers.hasPinned) await servers.secure("pinned");
      }),
  };
  await listener.open({ ...configured, ...flags });
  device.network = network;
  void network.update();
  const renewing = setInterval(() => {
    const { tls } = network.listening();
    // While a renewal has written only one of the two files, the last pair stays.
    if (typeof tls === "object") servers.secure(tls).catch(() => {});
  }, RENEW_MS);
  const watching = setInterval(() => serially(followAddresses).catch(() => {}), ANNOUNCE_MS);

  return async (drainMs) => {
    closed = true;
    clearInterval(renewing);
    clearInterval(watching);
    // Waits for a change that is under way.
    await mutex.run(() => {});
    listener.close();
    for (const link of links.values()) link.stop();
    await Promise.all([servers.closeHub(), announce(undefined), clustered?.cluster.close({ leave: false })]);
    for (const deadline = performance.now() + drainMs; servers.connections.busy > 0 && performance.now() < deadline; ) {
      for (const server of servers.all) server.closeIdleConnections();
      await sleep(20);
    }
    for (const server of servers.all) server.close().closeAllConnections();
  };
}
