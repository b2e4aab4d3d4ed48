// Requests to the URLs that a server names for its sign-in. The operator did not choose those, so the address rules
// of web_fetch apply: the address that is dialled must be public, or one that the operator has allowed.
import { Readable } from "node:stream";
import { fetchEffect } from "../../egress/download.ts";
import { requestOver } from "../../egress/request.ts";
import { unreachable } from "../../egress/unreachable.ts";
import { Failure } from "../../lib/errors.ts";
import { portOf } from "../../lib/http.ts";
import { clip, quoted } from "../../lib/text.ts";
import { withTimeout } from "../../lib/timeout.ts";
import { outgoingOf, readBody, responseOf } from "../../peers/http.ts";
import { Denied, type Effect, type EffectVerdict } from "../../trust/effects.ts";
import { isLoopback, ruleFor } from "../../trust/hosts.ts";
import { ConnectorContext } from "../context.ts";
import type { Login } from "./login.ts";

const MAX_ANSWER_BYTES = 256 * 1024;
const TIMEOUT_MS = 30_000;

export const isEncrypted = ({ protocol, hostname }: URL): boolean =>
  protocol === "https:" || (protocol === "http:" && isLoopback(hostname));

class IssuerContext extends ConnectorContext {
  /** The address that was denied, for the remedy. */
  denied: string | undefined;

  override peek(effect: Effect): EffectVerdict {
    const verdict = super.peek(effect);
    if (verdict.denial && effect.kind === "connect") this.denied = effect.address;
    return verdict;
  }
}

export class IssuerFetch {
  /** The first URL that was refused. The SDK's discovery would swallow the error, and guess other URLs. */
  refusal: Failure | undefined;
  readonly #server: URL;

  constructor(
    private readonly login: Login,
    private readonly hosts: string[] = [],
  ) {
    this.#server = new URL(login.server ?? "");
  }

  /** Throws if a URL is refused as it is written. A name's address is judged only when it is dialled. */
  check(url: URL): void {
    if (!isEncrypted(url)) throw this.#refused(url, "is not an https:// URL.");
    if (url.origin !== this.#server.origin && this.#contextFor(url).peek(fetchEffect(url)).denial)
      throw this.#private(url, url.hostname);
  }

  /** It follows no redirect. The SDK follows one only within an origin. */
  readonly fetch: typeof fetch = async (input, init) => {
    if (this.refusal) throw this.refusal;
    const { url, method, headers: given, body } = await outgoingOf(input, init);
    this.check(url);
    const { egress } = this.login.deps;
    const context = this.#contextFor(url);
    const connection = egress.begin(context, fetchEffect(url));
    const headers = { "user-agent": "postern", ...given, ...(body.length > 0 && { "content-length": body.length }) };
    try {
      return await withTimeout(TIMEOUT_MS, undefined, async (signal) => {
        signal.addEventListener("abort", () => connection.close(unreachable(connection.effect, { code: "ETIMEDOUT" })));
        const opened = await egress.open(connection, url.protocol === "https:" ? "https:" : "http:");
        const answer = await requestOver(connection, opened, { url, method, headers, body: Readable.from([body]) });
        return responseOf(answer, await readBody(answer, MAX_ANSWER_BYTES));
      });
    } catch (error) {
      if (!(error instanceof Denied)) throw unreachable(connection.effect, connection.signal.reason ?? error);
      if (error.denial.code === "port_shut") throw this.#refused(url, "is on a port that postern keeps for itself.");
      throw this.#private(url, context.denied ?? url.hostname);
    } finally {
      connection.close();
    }
  };

  /** The server's own origin is the operator's choice. A server on this machine may have its issuer here too. */
  #contextFor(url: URL): IssuerContext {
    const { deps, name, settings } = this.login;
    const anyAddress = url.origin === this.#server.origin ? ["0.0.0.0/0", "[::]/0"] : [];
    const local = isLoopback(this.#server.hostname) ? ["localhost"] : [];
    const hosts = [...["*", ...anyAddress, ...local].map((host) => `${host}:${portOf(url)}`), ...this.hosts];
    return new IssuerContext(deps.gate, name, { ...settings, hosts });
  }

  #private(url: URL, address: string): Failure {
    const hosts = quoted([...this.hosts, ruleFor(address, portOf(url))].join(","));
    const next = `If you trust it, allow its address: postern connector login ${this.login.name} --hosts ${hosts}`;
    return this.#refused(url, `is at a private address. ${next}`);
  }

  #refused(url: URL, why: string): Failure {
    const named = clip(url.origin === "null" ? url.protocol : url.origin, 200);
    this.refusal ??= new Failure("login_refused", `${this.login.name} names ${named} for its sign-in, which ${why}`);
    return this.refusal;
  }
}
