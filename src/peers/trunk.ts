// A caller of many devices shares one WebSocket to each hub, its trunk, among them. That saves two of a call's three
// TLS handshakes. A channel's window limits its speed, so a caller of few devices does without.
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { LIMITS } from "../protocol/limits.ts";
import { Channels } from "./channels.ts";

/** The trunk is used once more than this many devices were dialled, each within `gapMs` of the one before. */
const BURST = { devices: 8, gapMs: 2000 };
/** How long a hub that has refused a trunk is not asked for another. One of version 0.1.0 always refuses. */
const RETRY_MS = 1000;

/** Keeps the process alive, or stops doing so, as on a socket. */
export interface Holder {
  ref(): void;
  unref(): void;
}

type Dial = () => Promise<{ ws: WebSocket; socket: Socket }>;

export class Trunk {
  readonly #burst = new Set<string>();
  #lastDialled = 0;
  #opening: Promise<{ channels: Channels; socket: Socket } | undefined> | undefined;
  /** The channels that keep the process alive. */
  readonly #held = new Set<Duplex>();

  /** Undefined if this connection should have a WebSocket of its own. */
  async channelTo(kid: string, ticket: string, dial: Dial): Promise<(Duplex & Holder) | undefined> {
    if (!this.#isBurst(kid)) return undefined;
    this.#opening ??= this.#open(dial);
    const trunk = await this.#opening;
    const channel = trunk?.channels.open(`${kid} ${ticket}`);
    if (!trunk || !channel) return undefined;
    const ref = (): void => void (channel.destroyed || (this.#held.add(channel) && trunk.socket.ref()));
    const unref = (): void => void (this.#held.delete(channel) && this.#held.size === 0 && trunk.socket.unref());
    ref();
    return Object.assign(channel.once("close", unref), { ref, unref });
  }

  #isBurst(kid: string): boolean {
    if (performance.now() - this.#lastDialled > BURST.gapMs) this.#burst.clear();
    this.#lastDialled = performance.now();
    return this.#burst.size > BURST.devices || this.#burst.add(kid).size > BURST.devices;
  }

  async #open(dial: Dial): Promise<{ channels: Channels; socket: Socket } | undefined> {
    const forget = (): void => {
      this.#opening = undefined;
      this.#held.clear();
    };
    try {
      const { ws, socket } = await dial();
      const channels = new Channels(ws, LIMITS.trunkChannels);
      ws.once("close", forget).resume();
      return { channels, socket };
    } catch {
      setTimeout(forget, RETRY_MS).unref();
      return undefined;
    }
  }
}
