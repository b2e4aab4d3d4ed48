// A device's persistent connection to one hub. Over it the hub asks the device to open one more for each caller.
import { once } from "node:events";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { WebSocket } from "ws";
import * as z from "zod";
import type { Home } from "../home/home.ts";
import { readPeer } from "../home/pins.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { clip } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import { LIMITS } from "../protocol/limits.ts";
import { connect, originOf, withNewestKey } from "./reach.ts";
import { remoteNamed } from "./remote.ts";

const MIN_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 30_000;
/** A hub can make connections fail at any rate, so those failures are logged at most once in this time. */
const LOG_INTERVAL_MS = 60_000;

export interface LinkState {
  hub: string;
  state: "connecting" | "up" | "down";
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
}

const tokenSchema = z.object({ token: z.string().regex(/^[\w-]+$/) });

export class Link {
  readonly status: LinkState;
  readonly #stopped = new AbortController();
  #ws: WebSocket | undefined;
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
    const text = JSON.stringify({ tickets: this.deps.tickets().slice(-LIMITS.hubTickets) });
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
    this.#ws?.terminate();
  }

  async #reconnectLoop(): Promise<void> {
    const { signal } = this.#stopped;
    for (let backoff = MIN_BACKOFF_MS; !signal.aborted; backoff = Math.min(2 * backoff, MAX_BACKOFF_MS)) {
      const started = performance.now();
      const fault = await this.#run().catch(messageOf);
      if (signal.aborted) return;
      if (fault !== this.status.fault) log("warn", `The link to the hub ${this.status.hub} is down. ${fault}`);
      Object.assign(this.status, { state: "down", fault });
      if (performance.now() - started > MAX_BACKOFF_MS) backoff = MIN_BACKOFF_MS;
      // Jitter, so that a hub that restarts does not get all of its devices at once.
      await sleep(backoff * (0.5 + Math.random()), 0, { signal }).catch(() => {});
    }
  }

  /** Opens the link, and resolves with the reason once it has ended. */
  async #run(): Promise<string> {
    const { signal } = this.#stopped;
    const hub = remoteNamed(this.deps.home, this.status.hub);
    const { token } = await withTimeout(MAX_BACKOFF_MS, signal, async (signal) =>
      tokenSchema.parse(await (await hub.fetch(hub.url("/hub/link"), { method: "POST", signal })).json()),
    );
    const ws = await this.#open(token);
    let reason = "The hub closed it.";
    const silence = setTimeout(() => {
      reason = "The hub went silent.";
      ws.terminate();
    }, 2.5 * LIMITS.hubPingMs);
    const closed = new Promise((resolve) => ws.once("close", resolve));
    ws.on("ping", () => silence.refresh()).on("message", (data) => this.#acceptCaller(String(data)));
    ws.resume();
    [this.#ws, this.#sent] = [ws, undefined];
    if (signal.aborted) ws.terminate();
    await this.syncTickets();
    if (ws.readyState === ws.OPEN) {
      Object.assign(this.status, { state: "up", fault: undefined });
      log("info", `The link to the hub ${this.status.hub} is up.`);
    }
    await closed;
    clearTimeout(silence);
    this.#ws = undefined;
    return reason;
  }

  async #open(token: string): Promise<WebSocket> {
    const { upgrade } = await import("./websocket.ts");
    const hub = readPeer(this.deps.home, this.status.hub);
    return withTimeout(2 * LIMITS.connectMs, this.#stopped.signal, async (signal) => {
      const socket = await withNewestKey(hub, (newest) => connect(newest, signal));
      return upgrade(socket, new URL("/hub/socket", originOf(hub)), token, signal);
    });
  }

  /** The device keeps its own count, since it does not rely on the hub to. */
  async #acceptCaller(message: string): Promise<void> {
    if (this.status.connections >= LIMITS.hubConnections) return;
    this.status.connections++;
    try {
      const ws = await this.#open(tokenSchema.parse(JSON.parse(message)).token);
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
