// The device's end of `postern forward`. protocol/forward.ts describes the wire.
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { Failure } from "../lib/errors.ts";
import { Quota } from "../lib/quota.ts";
import { Tunnel } from "../lib/tunnel.ts";
import type { CallContext } from "../trust/effects.ts";
import { randomToken } from "../trust/keys.ts";
import type { Connect, Connection } from "./connection.ts";
import type { Egress } from "./egress.ts";

/** For one pinned key, with its sub-grants. */
const MAX_FORWARDS = 16;
/** How much of one connection's upload the device holds while its server is not reading. */
const WINDOW_BYTES = 256 * 1024;
const TOKEN_MS = 30_000;

export class Forwards {
  readonly #quota = new Quota(MAX_FORWARDS);
  /** By token, those whose caller has yet to connect. */
  readonly #expected = new Map<string, { forward: Connection; expiry: NodeJS.Timeout }>();
  readonly #open = new Set<Connection>();

  constructor(private readonly egress: Egress) {}

  /** Those that are in use, oldest first. */
  all(): Connection[] {
    return [...this.#open];
  }

  /** Returns the token that opens a forward. It counts as a connection of the call, so what cuts those ends it too. */
  offer(call: CallContext, effect: Connect): string {
    const forward = this.egress.begin(call, effect);
    const release = this.#quota.acquire(call.caller.root);
    if (!release) {
      forward.close();
      throw new Failure("too_many_forwards", `You have ${MAX_FORWARDS} ports forwarded. End one of those first.`);
    }
    const token = randomToken();
    const expiry = setTimeout(() => forward.close(), TOKEN_MS).unref();
    this.#expected.set(token, { forward, expiry });
    forward.signal.addEventListener("abort", () => {
      this.#expected.delete(token);
      this.#open.delete(forward);
      clearTimeout(expiry);
      release();
    });
    // The grant may have changed since the verdict.
    forward.review();
    forward.signal.throwIfAborted();
    return token;
  }

  /** Takes over the connection of a CONNECT request, if its token is expected. */
  accept(token: string, socket: Duplex, head: Buffer): boolean {
    const { forward, expiry } = this.#expected.get(token) ?? {};
    if (!forward) return false;
    this.#expected.delete(token);
    clearTimeout(expiry);
    this.#open.add(forward);
    socket.once("close", () => forward.close());
    forward.signal.addEventListener("abort", () => socket.destroy());
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    socket.unshift(head);
    new Tunnel(socket, { windowBytes: WINDOW_BYTES, accept: () => this.#dial(forward) });
    return true;
  }

  /** Each connection is judged and journaled by itself. */
  async #dial({ call, effect }: Connection): Promise<Socket> {
    const connection = this.egress.begin(call, effect);
    try {
      const { socket, verdict } = await this.egress.open(connection, "https:");
      socket.allowHalfOpen = true;
      socket.once("close", () => connection.close());
      await connection.saw(verdict);
      return socket;
    } catch (error) {
      connection.close();
      throw error;
    }
  }
}
