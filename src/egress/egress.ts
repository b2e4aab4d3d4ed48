import dns from "node:dns/promises";
import { once, setMaxListeners } from "node:events";
import net from "node:net";
import { networkInterfaces } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../lib/errors.ts";
import { unbracketed } from "../lib/http.ts";
import { Quota } from "../lib/quota.ts";
import { type CallContext, Denied, type EffectVerdict } from "../trust/effects.ts";
import { isLoopback, isOwn, ruleFor } from "../trust/hosts.ts";
import type { Label } from "../trust/labels/labels.ts";
import { proxyFor } from "../trust/proxy.ts";
import type { Caller } from "../trust/scope.ts";
import { type Connect, Connection } from "./connection.ts";
import { dialProxy, tunnel } from "./operator-proxy.ts";
import { unreachable } from "./unreachable.ts";

/** For one pinned key, with its sub-grants. */
const MAX_CONNECTIONS = 256;
const CONNECT_MS = 30_000;
/** Behind a proxy the device's own resolver may never answer, and the proxy does not need it to. */
const PROXIED_LOOKUP_MS = 1000;
/** RFC 8305 section 5: how long one attempt runs before the next address is tried in parallel. */
const HEAD_START_MS = 250;
const MAX_ADDRESSES = 4;

export interface Opened {
  socket: net.Socket;
  verdict: EffectVerdict;
  /** The socket leads to this proxy, which expects whole URLs. */
  forwarder?: URL;
}

async function addressesOf(host: string): Promise<string[]> {
  const name = unbracketed(host);
  return net.isIP(name) ? [name] : (await dns.lookup(name, { all: true })).map(({ address }) => address);
}

const ownAddresses = (): string[] =>
  Object.values(networkInterfaces()).flatMap((entries = []) => entries.map(({ address }) => address));

/** A running sandbox, and the label of all that its programs can read. */
interface ServingSandbox {
  label: Label;
  connect(port: number): Promise<net.Socket>;
}

/** Opens every connection of `web_fetch`, of commands and of forwards. */
export class Egress {
  readonly #connections = new Set<Connection>();
  readonly #quota = new Quota(MAX_CONNECTIONS);
  readonly #blockedPorts = new Set<number>();

  /** `sandboxServing` finds the caller's sandbox in which a program listens on a port. */
  constructor(readonly sandboxServing: (caller: Caller, port: number) => Promise<ServingSandbox | undefined>) {}

  /** Puts a port of this machine out of every grant's reach, until the function that it returns is called. */
  blockPort(port: number): () => void {
    this.#blockedPorts.add(port);
    return () => this.#blockedPorts.delete(port);
  }

  /** Cuts every connection that is no longer allowed. */
  review(): void {
    for (const connection of this.#connections) connection.review();
  }

  /** Cuts every connection. */
  stop(): void {
    for (const connection of this.#connections) connection.close(new Failure("stopping", "The service is stopping."));
  }

  /** Registers a connection, so that `review` and `stop` can cut it. The caller must close it. */
  begin(call: CallContext, effect: Connect): Connection {
    const release = this.#quota.acquire(call.caller.root);
    if (!release) {
      throw new Failure("too_many_connections", `You have ${MAX_CONNECTIONS} connections open. Let some end first.`);
    }
    const connection = new Connection(call, effect);
    setMaxListeners(0, connection.signal);
    this.#connections.add(connection);
    connection.signal.addEventListener("abort", () => this.#connections.delete(connection));
    connection.signal.addEventListener("abort", release);
    return connection;
  }

  /** Judges, looks up and dials. `http:` is for one plain request; `https:` gives a raw byte stream to the host. */
  async open(connection: Connection, scheme: "http:" | "https:"): Promise<Opened> {
    const { signal, effect } = connection;
    const timer = setTimeout(() => connection.close(unreachable(effect, { code: "ETIMEDOUT" })), CONNECT_MS);
    try {
      signal.throwIfAborted();
      // A lookup cannot be cancelled, so it is abandoned.
      return await Promise.race([this.#open(connection, scheme), once(signal, "abort").then(() => Promise.reject())]);
    } catch (error) {
      throw unreachable(effect, signal.reason ?? error);
    } finally {
      clearTimeout(timer);
    }
  }

  async #open(connection: Connection, scheme: string): Promise<Opened> {
    const { call, effect } = connection;
    if (effect.inSandbox) return this.#openInSandbox(connection);
    const denied = (address?: string): boolean => call.peek({ ...effect, address }).denial !== undefined;
    // A DNS lookup can carry data out, so the name is checked first. `judge` journals the denial, and throws it.
    if (denied()) await connection.judge();
    const proxy = proxyFor(new URL(`${scheme}//${effect.host}:${effect.port}`));
    const lookup = addressesOf(effect.host);
    const addresses = await (proxy ? Promise.race([lookup.catch(() => []), sleep(PROXIED_LOOKUP_MS, [])]) : lookup);
    this.refuseBlockedPort(effect, addresses);
    if (!proxy || addresses.some(isLoopback)) {
      const granted = addresses.filter((address) => !denied(address));
      // With none granted, dialling judges the first and throws its denial.
      return dial(connection, granted.length > 0 ? granted : addresses);
    }
    // The proxy may pick any of the addresses, so all must pass.
    const verdict = await connection.judge(addresses.find(denied) ?? addresses[0]);
    connection.effect = { ...effect, address: addresses[0] };
    const socket = await dialProxy(connection, proxy);
    if (scheme === "http:") return { socket, verdict, forwarder: proxy };
    await tunnel(connection, socket, proxy);
    return { socket, verdict };
  }

  async #openInSandbox(connection: Connection): Promise<Opened> {
    const { call, effect } = connection;
    const verdict = await connection.judge();
    const sandbox = await this.sandboxServing(call.caller, effect.port);
    if (!sandbox) {
      const grant = `postern grant ${call.caller.name} --add --hosts localhost:${effect.port}`;
      const next = `Start the server with shell_exec. For the device's own port, the operator can run: ${grant}`;
      throw new Failure("host_unreachable", `Nothing listens on port ${effect.port} in your sandbox. ${next}`);
    }
    const socket = await sandbox.connect(effect.port);
    // It is connected already. This ties it to the connection.
    connection.ready(socket.setNoDelay(), "connect").catch(() => {});
    return { socket, verdict: { ...verdict, label: sandbox.label } };
  }

  refuseBlockedPort({ host, port }: Connect, addresses: readonly string[]): void {
    if (!this.#blockedPorts.has(port)) return;
    // A name that only the proxy can resolve might lead back here.
    if (addresses.length > 0 && !addresses.some((address) => isOwn(ownAddresses(), address))) return;
    const reason = `${ruleFor(host, port)} is a port that postern keeps for its operator.`;
    throw new Denied({ decision: "deny", layer: "scope", code: "port_shut", reason, next: "No grant opens that." });
  }
}

/** Alternates IPv4 and IPv6, so that a broken route for one costs a single delay. */
function interleaved(addresses: readonly string[]): string[] {
  const family = net.isIP(addresses[0] ?? "");
  const first = addresses.filter((address) => net.isIP(address) === family);
  const second = addresses.filter((address) => net.isIP(address) !== family);
  return addresses.flatMap((_, index) => [first[index] ?? [], second[index] ?? []].flat());
}

/** Connects to whichever address answers first. Node can do that too, but not with a journal record before each try. */
async function dial(connection: Connection, addresses: readonly string[]): Promise<Opened> {
  const sockets: net.Socket[] = [];
  const attempts: Promise<Opened & { address: string }>[] = [];
  for (const address of interleaved(addresses).slice(0, MAX_ADDRESSES)) {
    const verdict = await connection.judge(address);
    const socket = net.connect({ host: address, port: connection.effect.port, noDelay: true });
    sockets.push(socket);
    attempts.push(connection.ready(socket, "connect").then(() => ({ socket, verdict, address })));
    if (await Promise.race([Promise.any(attempts).catch(() => false), sleep(HEAD_START_MS, false)])) break;
  }
  const winner = await Promise.any(attempts).catch(({ errors }: AggregateError) => Promise.reject(errors.at(-1)));
  for (const socket of sockets) if (socket !== winner.socket) socket.destroy();
  connection.effect = { ...connection.effect, address: winner.address };
  // A review during the dial did not know the address.
  connection.review();
  connection.signal.throwIfAborted();
  return winner;
}
