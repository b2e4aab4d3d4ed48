import net from "node:net";
import tls from "node:tls";
import { unbracketed } from "../lib/http.ts";
import { allowed, type CallContext, Denied, type Effect, type EffectVerdict } from "../trust/effects.ts";

export type Connect = Extract<Effect, { kind: "connect" }>;

/** One outbound connection, from before its DNS lookup until it is closed. Closing it destroys its sockets. */
export class Connection {
  readonly #abort = new AbortController();
  /** Aborts once it is closed. The reason is a Denied if the gate closed it. */
  readonly signal = this.#abort.signal;
  /** Its own untrusted content is what closed the caller's network, so it may finish its transfer. */
  #mayFinish = false;

  constructor(
    /** Is replaced if a later approval is what lets the connection go ahead. */
    public call: CallContext,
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

  /** Raises the caller's posture for what this host sends. Await it before passing on any response. */
  async saw(verdict: EffectVerdict): Promise<void> {
    this.signal.throwIfAborted();
    this.#mayFinish = verdict.untrusted === true && !this.call.callerState().untrusted;
    await this.call.saw(verdict);
    this.signal.throwIfAborted();
  }

  /** Resolves once the socket has emitted `event`. The socket is destroyed when the connection closes. */
  ready<S extends net.Socket>(socket: S, event: string): Promise<S> {
    if (this.signal.aborted) socket.destroy();
    this.signal.addEventListener("abort", () => socket.destroy());
    return new Promise((resolve, reject) => {
      socket
        .once(event, () => resolve(socket))
        .on("error", reject)
        .once("close", () => reject(this.signal.reason ?? new Error("the connection was closed")));
    });
  }

  /** Starts TLS on a socket, and checks the certificate against `host`. `secureContext` replaces Node's authorities. */
  secure(socket: net.Socket, host: string, secureContext?: tls.SecureContext): Promise<net.Socket> {
    const name = unbracketed(host).replace(/\.$/, "");
    // RFC 6066 section 3: an address is never sent as the server's name.
    const servername = net.isIP(name) ? undefined : name;
    return this.ready(tls.connect({ socket, host: name, servername, secureContext }), "secureConnect");
  }

  /** Closes it if it is no longer allowed. */
  review(): void {
    const { denial } = this.call.peek(this.effect);
    if (!denial || (this.#mayFinish && denial.layer === "posture" && !this.call.callerState().tainted)) return;
    this.close(new Denied(denial));
    // Only so that the journal has the denial.
    this.call.judge(this.effect).catch(() => {});
  }
}
