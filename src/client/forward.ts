// The caller's end of `postern forward`. protocol/forward.ts describes the wire.
import { once } from "node:events";
import http from "node:http";
import type net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { textOf } from "../gate/tool.ts";
import type { Home } from "../home/home.ts";
import { readPeer } from "../home/pins.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import { reset, Tunnel } from "../lib/tunnel.ts";
import { RECONNECT_MS } from "../peers/a2a-client.ts";
import { clientRemote } from "../peers/carrying.ts";
import { connect, withNewestKey } from "../peers/reach.ts";
import type { Remote } from "../peers/remote.ts";
import { FORWARD_AUTHORITY, FORWARD_TOOL, forwardSchema } from "../protocol/forward.ts";
import { callOnce } from "./mcp-client.ts";

/** How much of one connection's download is held here while its client is not reading. */
const WINDOW_BYTES = 2 * 1024 * 1024;
const CONNECT_MS = 60_000;
/** While connections keep ending sooner than this, the pause before the next one grows, up to `MAX_PAUSE_MS`. */
const STABLE_MS = 15_000;
const MAX_PAUSE_MS = 5000;

export class Forward {
  /** Whose port it is, once it has been opened. */
  to: "sandbox" | "device" | undefined;
  readonly #remote: Remote;
  #tunnel: Tunnel | undefined;
  #lastWarning = "";

  constructor(
    private readonly home: Home,
    private readonly peer: string,
    private readonly port: number,
    private readonly warn: (message: string) => void,
  ) {
    this.#remote = clientRemote(home, peer);
  }

  /** Makes the call, and opens the connection that it allows. */
  async open(): Promise<void> {
    const result = await callOnce(this.#remote, FORWARD_TOOL, { port: this.port });
    if (result.isError) throw new Failure("forward_refused", textOf(result));
    const { token, to } = forwardSchema.parse(result.structuredContent);
    if (this.to && to !== this.to) {
      const reason = `Your grant has changed, so port ${this.port} now means the ${to}'s, and not the ${this.to}'s.`;
      throw new Failure("forward_refused", `${reason} Run this again to forward that one.`);
    }
    this.to = to;
    this.#tunnel = await withTimeout(CONNECT_MS, undefined, (signal) => this.#connect(token, signal));
  }

  /** Opens it again whenever its connection ends. Rejects once the device refuses that, or stays out of reach. */
  async keepOpen(): Promise<never> {
    for (let pauseMs = 0; ; pauseMs = Math.min(pauseMs + 1000, MAX_PAUSE_MS)) {
      const since = performance.now();
      await this.#tunnel?.closed;
      if (performance.now() - since > STABLE_MS) pauseMs = 0;
      await sleep(pauseMs);
      await this.#reopen();
      this.warn(`The connection to ${this.peer} was lost, and is back.`);
    }
  }

  async #reopen(): Promise<void> {
    for (const [tries, ms] of RECONNECT_MS.entries()) {
      await sleep(ms);
      try {
        return await this.open();
      } catch (error) {
        const isLost = ["peer_unreachable", "outcome_unknown"].includes(codeOf(error) ?? "");
        if (!isLost || tries === RECONNECT_MS.length - 1) throw error;
      }
    }
  }

  /** Passes one local connection on. */
  carry(socket: net.Socket): void {
    socket.on("error", () => {});
    if (this.#tunnel) this.#tunnel.open(socket);
    else reset(socket);
  }

  /** A browser tries many times, so a reason is given only once in a row. */
  readonly #refused = (reason: string): void => {
    if (reason !== this.#lastWarning) this.warn(reason);
    this.#lastWarning = reason;
  };

  async #connect(token: string, signal: AbortSignal): Promise<Tunnel> {
    const socket = await withNewestKey(readPeer(this.home, this.peer), (newest) => connect(newest, signal));
    try {
      const headers = { host: FORWARD_AUTHORITY, authorization: `Bearer ${token}` };
      const options = { method: "CONNECT", path: FORWARD_AUTHORITY, headers, createConnection: () => socket };
      const request = http.request(options).on("error", () => {});
      const [{ statusCode }, , head] = await once(request.end(), "connect", { signal });
      if (statusCode !== 200) throw new Error(`it answers ${statusCode}`);
      socket.unshift(head);
      return new Tunnel(socket, { windowBytes: WINDOW_BYTES, refused: this.#refused });
    } catch (error) {
      socket.destroy();
      const advice = "Try again. A reverse proxy in front of it must pass HTTP CONNECT, or be bypassed by a hub.";
      throw new Failure(
        "peer_unreachable",
        `${this.peer} did not open the forward (${messageOf(error)}). ${advice}`,
        3,
      );
    }
  }
}
