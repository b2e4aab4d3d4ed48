import type net from "node:net";
import { allowed, type CallContext, Denied, type Effect, type EffectVerdict } from "../trust/effects.ts";

export type Connect = Extract<Effect, { kind: "connect" }>;

export const portOf = (url: URL): number => Number(url.port || (url.protocol === "https:" ? 443 : 80));

/** A URL's hostname as the network calls take it: an IPv6 address loses its brackets. */
export const unbracketed = (host: string): string => host.replace(/^\[(.*)\]$/, "$1");

/** One way out, from before its name is looked up until it is closed. Its sockets end with it. */
export class Connection {
  readonly #abort = new AbortController();
  /** Aborts once it is closed. The reason is a Denied if the gate closed it. */
  readonly signal = this.#abort.signal;
  /** It brought the untrusted content that closed the network, and may finish bringing it. */
  #spared = false;

  constructor(
    readonly call: CallContext,
    /** Gains its address once one is dialled. */
    public effect: Connect,
  ) {}

  close(reason?: unknown): void {
    this.#abort.abort(reason);
  }

  /** Has the gate journal the connection, and throws if it is denied. */
  async judge(address?: string): Promise<EffectVerdict> {
    const verdict = allowed(await this.call.judge({ ...this.effect, address }));
    this.signal.throwIfAborted();
    return verdict;
  }

  /** To be awaited before anything that arrives is passed on. */
  async saw(verdict: EffectVerdict): Promise<void> {
    this.signal.throwIfAborted();
    this.#spared = verdict.untrusted === true && !this.call.callerState().untrusted;
    await this.call.saw(verdict);
    this.signal.throwIfAborted();
  }

  /** Ends the socket when the connection closes. Whoever reads or writes it hears of its errors. */
  own<S extends net.Socket>(socket: S): S {
    if (this.signal.aborted) socket.destroy();
    this.signal.addEventListener("abort", () => socket.destroy());
    return socket.on("error", () => {});
  }

  /** The socket once it has emitted `event`. */
  ready<S extends net.Socket>(socket: S, event: string): Promise<S> {
    return new Promise((resolve, reject) => {
      this.own(socket)
        .once(event, () => resolve(socket))
        .once("error", reject)
        .once("close", () => reject(this.signal.reason ?? new Error("the connection was closed")));
    });
  }

  /** Closes it if it is no longer allowed. */
  review(): void {
    const { denial } = this.call.peek(this.effect);
    if (!denial || (this.#spared && denial.layer === "posture" && !this.call.callerState().tainted)) return;
    this.close(new Denied(denial));
    // For the record only.
    this.call.judge(this.effect).catch(() => {});
  }
}
