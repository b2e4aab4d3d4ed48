// A device's standing connection to one hub. For each caller, the hub asks over it for one more connection.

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

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 30_000;
/** The hub decides how often a pick-up fails, so the log gets one line about that in this time. */
const QUIET_MS = 60_000;

export interface LinkState {
  hub: string;
  state: "connecting" | "up" | "down";
  /** Why it is down. It keeps trying. */
  fault?: string;
  /** Callers' connections that it carries now. */
  connections: number;
}

/** What a link needs of its device. */
interface LinkEnd {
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
  #told: { text: string; heard: Promise<unknown> } | undefined;
  /** The failed pick-ups since the last line about them. Absent when the next may be logged at once. */
  #missed: { count: number; why?: string } | undefined;

  constructor(
    hub: string,
    private readonly end: LinkEnd,
  ) {
    this.status = { hub, state: "connecting", connections: 0 };
    this.#keepUp();
  }

  /** Tells the hub of a change in the tickets, and gives it a moment to take that in. */
  async tell(): Promise<void> {
    const ws = this.#ws;
    if (!ws) return;
    const text = JSON.stringify({ tickets: this.end.tickets().slice(-LIMITS.hubTickets) });
    if (text !== this.#told?.text) {
      ws.send(text);
      ws.ping();
      this.#told = { text, heard: once(ws, "pong", { signal: AbortSignal.timeout(LIMITS.connectMs) }).catch(() => {}) };
    }
    await this.#told.heard;
  }

  /** Connections that it carries are left to finish. */
  stop(): void {
    this.#stopped.abort();
    this.#ws?.terminate();
  }

  async #keepUp(): Promise<void> {
    const { signal } = this.#stopped;
    for (let pause = FIRST_PAUSE_MS; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      const started = performance.now();
      const fault = await this.#hold().catch(messageOf);
      if (signal.aborted) return;
      if (fault !== this.status.fault) log("warn", `The link to the hub ${this.status.hub} is down. ${fault}`);
      Object.assign(this.status, { state: "down", fault });
      if (performance.now() - started > LONGEST_PAUSE_MS) pause = FIRST_PAUSE_MS;
      // Jitter, so that a hub that restarts does not get all of its devices at once.
      await sleep(pause * (0.5 + Math.random()), 0, { signal }).catch(() => {});
    }
  }

  /** Opens the link, and resolves with the reason once it has ended. */
  async #hold(): Promise<string> {
    const { signal } = this.#stopped;
    const hub = remoteNamed(this.end.home, this.status.hub);
    const { token } = await withTimeout(LONGEST_PAUSE_MS, signal, async (limit) =>
      tokenSchema.parse(await (await hub.fetch(hub.url("/hub/link"), { method: "POST", signal: limit })).json()),
    );
    const ws = await this.#open(token);
    let reason = "The hub closed it.";
    const silence = setTimeout(() => {
      reason = "The hub went silent.";
      ws.terminate();
    }, 2.5 * LIMITS.hubPingMs);
    const closed = new Promise((resolve) => ws.once("close", resolve));
    ws.on("ping", () => silence.refresh()).on("message", (data) => this.#answer(String(data)));
    ws.resume();
    [this.#ws, this.#told] = [ws, undefined];
    if (signal.aborted) ws.terminate();
    await this.tell();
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
    const hub = readPeer(this.end.home, this.status.hub);
    return withTimeout(2 * LIMITS.connectMs, this.#stopped.signal, async (limit) => {
      const socket = await withNewestKey(hub, (newest) => connect(newest, limit));
      return upgrade(socket, new URL("/hub/socket", originOf(hub)), token, limit);
    });
  }

  /** The device keeps its own count, since it does not rely on the hub to. */
  async #answer(message: string): Promise<void> {
    if (this.status.connections >= LIMITS.hubConnections) return;
    this.status.connections++;
    try {
      const ws = await this.#open(tokenSchema.parse(JSON.parse(message)).token);
      const stream = (await import("./websocket.ts")).streamOf(ws);
      const closed = new Promise((resolve) => stream.once("close", resolve));
      this.end.accept(stream);
      await closed;
    } catch (error) {
      this.#miss(1, clip(messageOf(error), 300));
    } finally {
      this.status.connections--;
    }
  }

  #miss(count: number, why?: string): void {
    if (this.#missed) {
      this.#missed = { count: this.#missed.count + count, why };
      return;
    }
    const who = count === 1 ? "A caller" : `${count} callers`;
    log("warn", `${who} at the hub ${this.status.hub} could not be picked up. ${why}`);
    this.#missed = { count: 0 };
    setTimeout(() => {
      const missed = this.#missed;
      this.#missed = undefined;
      if (missed?.count) this.#miss(missed.count, missed.why);
    }, QUIET_MS).unref();
  }
}
