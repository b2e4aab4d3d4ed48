// A device's persistent connection to one hub. Over it the hub asks the device to open one more for each caller.
// A caller of many devices comes on a channel of the link itself.
// If that hub is in a cluster, the link moves to another of its hubs when it ends.
import { once } from "node:events";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { WebSocket } from "ws";
import * as z from "zod";
import { type Home, loadIdentity } from "../home/home.ts";
import { readPeer } from "../home/pins.ts";
import { hubsBeside } from "../home/route-cache.ts";
import { attempt, codeOf, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { clip } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import { type ClusterHub, linkProof } from "../protocol/cluster.ts";
import { type Entry, entrySchema } from "../protocol/fleet.ts";
import { LIMITS } from "../protocol/limits.ts";
import { type HubRoute, routeOf } from "../protocol/route.ts";
import type { PublicJwk } from "../trust/keys.ts";
import { Channels } from "./channels.ts";
import { learnHubs, openAtHub } from "./reach.ts";
import { remoteNamed } from "./remote.ts";

const MIN_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 30_000;
/** A hub can make connections fail at any rate, so those failures are logged at most once in this time. */
const LOG_INTERVAL_MS = 60_000;

export interface LinkState {
  hub: string;
  state: "connecting" | "up" | "down";
  /** The other hub of that one's cluster at which it is up. */
  via?: string;
  /** Why it is down. It keeps trying. */
  fault?: string;
  /** Callers' connections that it carries now. */
  connections: number;
}

/** What a link needs of its device. */
interface LinkDeps {
  home: Home;
  /** The hashes of the tickets that the hub should let through. */
  tickets(): string[];
  /** Takes a caller's connection, on which TLS has yet to start. */
  accept(stream: Duplex): void;
  /** Called when the hub may have said something new of its cluster. */
  onCluster(): void;
  /** Takes what the device has missed of its fleet's log, if it has a fleet. `via` is another hub of the cluster. */
  catchUp(via: HubRoute | undefined): Promise<void>;
  /** Takes an entry of that log. Returns whether the device has it now. */
  offer(entry: Entry): Promise<boolean>;
}

const tokenSchema = z.object({ token: z.string().regex(/^[\w-]+$/) });
const newsSchema = z.object({ hubs: z.string().optional(), entry: entrySchema.optional() });

export class Link {
  readonly status: LinkState;
  readonly #stopped = new AbortController();
  #ws: WebSocket | undefined;
  /** Ends the link that is up, and leaves the callers on its channels to finish. */
  #leave: (() => void) | undefined;
  #sent: { text: string; acknowledged: Promise<unknown> } | undefined;
  /** Connections for callers that have failed since the last log line. Absent when the next may be logged at once. */
  #unlogged: { count: number; why?: string } | undefined;

  constructor(
    hub: string,
    private readonly deps: LinkDeps,
  ) {
    this.status = { hub, state: "connecting", connections: 0 };
    this.#reconnectLoop();
  }

  /** Sends the tickets if they have changed. The pong that follows shows that the hub has read them. */
  async syncTickets(): Promise<void> {
    const ws = this.#ws;
    if (!ws) return;
    const text = JSON.stringify({ tickets: this.deps.tickets().slice(-LIMITS.hubTickets), channels: true });
    if (text !== this.#sent?.text) {
      ws.send(text);
      ws.ping();
      this.#sent = {
        text,
        acknowledged: once(ws, "pong", { signal: AbortSignal.timeout(LIMITS.connectMs) }).catch(() => {}),
      };
    }
    await this.#sent.acknowledged;
  }

  /** Connections that it carries are left to finish. */
  stop(): void {
    this.#stopped.abort();
    this.#leave?.();
  }

  async #reconnectLoop(): Promise<void> {
    const { signal } = this.#stopped;
    for (let backoff = MIN_BACKOFF_MS; !signal.aborted; backoff = Math.min(2 * backoff, MAX_BACKOFF_MS)) {
      const started = performance.now();
      await this.#tryHubs();
      if (performance.now() - started > MAX_BACKOFF_MS) backoff = MIN_BACKOFF_MS;
      // Jitter, so that a hub that restarts does not get all of its devices at once.
      await sleep(backoff * (0.5 + Math.random()), 0, { signal }).catch(() => {});
    }
  }

  /** Its own hub first, and then each other one of the cluster. It stays at each for as long as that works. */
  async #tryHubs(): Promise<void> {
    const { home } = this.deps;
    const { signal } = this.#stopped;
    this.#down(await this.#run(undefined).catch(messageOf));
    for (const via of attempt(() => hubsBeside(home, this.#hub(), loadIdentity(home).jwk.kid)) ?? []) {
      await sleep(MIN_BACKOFF_MS * Math.random(), 0, { signal }).catch(() => {});
      if (signal.aborted) return;
      // Its own hub's refusal says more than these do, so only the end of a link replaces it.
      await this.#run(via).then(
        (reason) => this.#down(reason),
        () => {},
      );
    }
  }

  #down(fault: string): void {
    if (this.#stopped.signal.aborted) return;
    if (fault !== this.status.fault) log("warn", `The link to the hub ${this.status.hub} is down. ${fault}`);
    Object.assign(this.status, { state: "down", via: undefined, fault });
  }

  #hub(): HubRoute {
    const hub = readPeer(this.deps.home, this.status.hub);
    return { ...routeOf(hub), key: hub.key.x };
  }

  /** Its own hub has pinned this device, and takes a signed request. */
  async #openOwn(): Promise<WebSocket> {
    const hub = remoteNamed(this.deps.home, this.status.hub);
    const { token } = await withTimeout(MAX_BACKOFF_MS, this.#stopped.signal, async (signal) =>
      tokenSchema.parse(await (await hub.fetch(hub.url("/hub/link"), { method: "POST", signal })).json()),
    );
    return this.#open(undefined, "/hub/socket", () => token);
  }

  /** The other hubs have its key from that one. */
  #openOther(via: ClusterHub): Promise<WebSocket> {
    const self = loadIdentity(this.deps.home);
    return this.#open(via, `/hub/link/${self.jwk.kid}`, (key) => linkProof(self, key));
  }

  /** Opens the link, and resolves with the reason once it has ended. */
  async #run(via: ClusterHub | undefined): Promise<string> {
    const { signal } = this.#stopped;
    const ws = await (via ? this.#openOther(via) : this.#openOwn()).catch(async (error) => {
      // The hub may have dropped this device because of an entry that it has missed.
      if (codeOf(error) === "key_unknown") await this.deps.catchUp(via).catch(() => {});
      throw error;
    });
    // The link is paused until then, so no caller gets in by an old log, and no entry falls in between.
    await this.deps.catchUp(via).catch((error) => {
      ws.terminate();
      throw error;
    });
    if (ws.readyState !== ws.OPEN) return "The hub closed it.";
    let reason = "The hub closed it.";
    const silence = setTimeout(() => {
      reason = "The hub went silent.";
      ws.terminate();
    }, 2.5 * LIMITS.hubPingMs);
    const channels = new Channels(ws, LIMITS.linkChannels, (channel) => this.#acceptChannel(channel));
    const ended = new Promise<void>((resolve) => {
      ws.once("close", () => resolve(clearTimeout(silence)));
      this.#leave = () => {
        if (channels.size === 0) ws.terminate();
        else ws.send(JSON.stringify({ tickets: [], leaving: true }), () => channels.end());
        resolve();
      };
    });
    ws.on("ping", () => silence.refresh()).on("message", (data, isBinary) => {
      if (isBinary) silence.refresh();
      else if (ws === this.#ws) this.#receive(via, String(data));
    });
    ws.once("error", ({ message }) => {
      reason = message;
    });
    ws.resume();
    [this.#ws, this.#sent] = [ws, undefined];
    if (signal.aborted) ws.terminate();
    await this.syncTickets();
    if (ws.readyState === ws.OPEN) {
      Object.assign(this.status, { state: "up", via: via?.name, fault: undefined });
      log("info", `The link to the hub ${this.status.hub} is up${via ? `, at ${via.name} of its cluster` : ""}.`);
    }
    await ended;
    [this.#ws, this.#leave] = [undefined, undefined];
    return reason;
  }

  async #open(via: HubRoute | undefined, route: string, token: (key: PublicJwk) => string): Promise<WebSocket> {
    const [{ home }, hub] = [this.deps, this.#hub()];
    const { ws } = await withTimeout(2 * LIMITS.connectMs, this.#stopped.signal, (signal) =>
      openAtHub({ home, hub, via: via ?? hub }, route, token, signal),
    );
    if (!this.#ws) this.deps.onCluster();
    return ws;
  }

  #receive(via: HubRoute | undefined, text: string): void {
    const message: unknown = attempt(() => JSON.parse(text));
    const { hubs, entry } = newsSchema.safeParse(message).data ?? {};
    const leave = this.#leave;
    // If an earlier entry is missing, the next link catches up.
    if (entry)
      void this.deps
        .offer(entry)
        .catch(() => false)
        .then((isHeld) => isHeld || leave?.());
    else if (hubs === undefined) void this.#acceptCaller(via, message);
    else {
      attempt(() => learnHubs(this.deps.home, this.#hub(), via ?? this.#hub(), hubs));
      this.deps.onCluster();
    }
  }

  #acceptChannel(channel: Duplex): void {
    if (this.status.connections >= LIMITS.hubConnections) return void channel.destroy();
    this.status.connections++;
    this.deps.accept(channel.once("close", () => this.status.connections--));
  }

  /** The device keeps its own count, since it does not rely on the hub to. */
  async #acceptCaller(via: HubRoute | undefined, message: unknown): Promise<void> {
    if (this.status.connections >= LIMITS.hubConnections) return;
    this.status.connections++;
    try {
      const { token } = tokenSchema.parse(message);
      const ws = await this.#open(via, "/hub/socket", () => token);
      const stream = (await import("./websocket.ts")).streamOf(ws);
      const closed = new Promise((resolve) => stream.once("close", resolve));
      this.deps.accept(stream);
      await closed;
    } catch (error) {
      this.#logFailures(1, clip(messageOf(error), 300));
    } finally {
      this.status.connections--;
    }
  }

  #logFailures(count: number, why?: string): void {
    if (this.#unlogged) {
      this.#unlogged = { count: this.#unlogged.count + count, why };
      return;
    }
    const who = count === 1 ? "A caller" : `${count} callers`;
    log("warn", `${who} at the hub ${this.status.hub} could not be picked up. ${why}`);
    this.#unlogged = { count: 0 };
    setTimeout(() => {
      const unlogged = this.#unlogged;
      this.#unlogged = undefined;
      if (unlogged?.count) this.#logFailures(unlogged.count, unlogged.why);
    }, LOG_INTERVAL_MS).unref();
  }
}
