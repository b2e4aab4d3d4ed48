// The device's port, which can be reopened while the service runs.
import { once } from "node:events";
import type { Server } from "node:http";
import net from "node:net";
import os from "node:os";
import { isDeepStrictEqual } from "node:util";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Config } from "../../home/config/schema.ts";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { type Servers, TIMEOUTS } from "./servers.ts";

type Listen = Config["listen"];

const ADVICE: Record<string, string> = {
  EADDRINUSE: "The port is in use. Stop what holds it, or pick another port.",
  EACCES: "This user may not open that port. Pick one above 1023.",
  EADDRNOTAVAIL: "That is not one of this machine's addresses. Pick another, or 0.0.0.0 for all.",
};

export function listenFailure(host: string, port: number, error: unknown): Failure {
  const advice = ADVICE[codeOf(error) ?? ""] ?? messageOf(error);
  return new Failure("listen_failed", `Cannot listen on ${host}:${port}. ${advice}`, 2);
}

/** Resolves with the address that was bound. A later error loses one connection, and is only logged. */
export async function listenOn(server: net.Server, port: number, host: string): Promise<net.AddressInfo> {
  await once(server.listen(port, host), "listening");
  server.on("error", (error) => log("warn", `A connection was not accepted: ${messageOf(error)}`));
  return server.address() as net.AddressInfo;
}

/** The first byte of a TLS handshake (RFC 8446, section 5.1). */
const HANDSHAKE = 22;

interface ListenerDeps {
  config: ConfigFile;
  /** Set to where the device listens. */
  url?: string;
}

export class Listener {
  /** What is open now, with the actual port if 0 was asked for. */
  current: Listen | undefined;
  /** The address that is open now, with any name resolved. */
  bound: { address: string; port: number } | undefined;
  #port: net.Server | undefined;
  #secure: Server | undefined;

  constructor(
    private readonly deps: ListenerDeps,
    private readonly servers: Servers,
  ) {}

  /** Opens the port in place of the last one, and sets `deps.url`. If it fails, the last one stays. */
  async open(wanted: Listen): Promise<void> {
    const { host, tls } = wanted;
    if (!tls && !isLoopback(host)) {
      throw usage(
        `Refusing to listen on ${host} without TLS: signatures prove who speaks, but anyone on the network could read ` +
          `what is said. Set "tls": "pinned" under "listen" in ${this.deps.config.file}, or stay on loopback and use ssh -L.`,
      );
    }
    const secure = tls && (await this.servers.secure(tls));
    const before = this.current;
    const listen = { host, port: wanted.port || (before?.port ?? 0), tls };
    if (isDeepStrictEqual(listen, before)) return;
    this.close();
    try {
      await this.#bind(listen);
      this.#secure = secure;
    } catch (error) {
      if (before) await this.#bind(before);
      throw listenFailure(host, listen.port, error);
    }
    if (before) log("info", `Now listening on ${this.deps.url}`);
  }

  /** Stops accepting. Open connections stay open. */
  close(): void {
    this.#port?.close();
  }

  async #bind({ host, port, tls }: Listen): Promise<void> {
    const options = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };
    const server = net.createServer(options, (socket) => this.#accept(socket));
    const bound = await listenOn(server, port, host === "localhost" ? "127.0.0.1" : host);
    const address = bound.family === "IPv6" ? `[${bound.address}]` : bound.address;
    const name = ["0.0.0.0", "[::]"].includes(address) ? os.hostname() : address;
    this.deps.url = `${tls ? "https" : "http"}://${name}:${bound.port}`;
    this.bound = { address: bound.address, port: bound.port };
    [this.#port, this.current] = [server, { host, port: bound.port, tls }];
  }

  /** Loopback may still speak plain HTTP, so that turning TLS on locks out no local editor and no ssh tunnel. */
  #accept(socket: net.Socket): void {
    this.servers.connections.accept(socket);
    const secure = this.#secure;
    const plain = (): void =>
      void this.servers.plain.emit("connection", Object.assign(socket, { allowHalfOpen: true }));
    if (!this.current?.tls) return void plain();
    if (!isLoopback(socket.remoteAddress ?? "")) return void secure?.emit("connection", socket);
    const end = (): void => void socket.destroy();
    socket.on("error", end).setTimeout(TIMEOUTS.handshakeTimeout, end);
    socket.once("data", (first: Buffer) => {
      socket.setTimeout(0, end).pause().unshift(first);
      if (first[0] === HANDSHAKE) return void secure?.emit("connection", socket);
      plain();
      socket.resume();
    });
  }
}
