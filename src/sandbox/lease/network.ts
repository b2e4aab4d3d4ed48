// A sandbox has only a loopback of its own. It gets out through listening sockets on that, which are passed to the
// service, so that the service accepts and judges each connection.
import type net from "node:net";
import type { CallContext } from "../../trust/effects.ts";
import type { Target } from "../../trust/hosts.ts";

const MAX_CONNECTIONS = 256;
/** Binding a port below this needs a capability. */
const FIRST_FREE_PORT = 1024;

/** The command behind a connection. */
export interface Dialler {
  call: CallContext;
  refused(text: string): void;
}

export interface Broker {
  /** Speaks the proxy protocol on one socket. `token` is the user name in the proxy's credentials. */
  accept(socket: net.Socket, commandFor: (token: string | undefined) => Dialler | undefined): void;
  /** Joins a socket to a target, for a program that knows of no proxy. */
  forward(socket: net.Socket, target: Target, command: Dialler): void;
}

/**
 * Runs inside, before any command. It passes each listening socket to the service over IPC, and exits.
 * The proxy's comes last, on any free port.
 * Only the IPC channel keeps it alive, so it also exits if the service is killed while the sandbox starts.
 */
const LISTEN = `
process.once("message", () => process.exit());
(async () => {
  for (const target of [...JSON.parse(process.argv[1]), undefined]) {
    const server = net.createServer().unref();
    server.listen(target?.port ?? 0, target?.host.replace(/[[\\]]/g, "") ?? "127.0.0.1");
    await new Promise((next) => server.on("error", next).on("listening", () => process.send({ target }, server, next)));
  }
})()`;

const bindable = ({ port }: Target): boolean => port >= FIRST_FREE_PORT;

export const listenCommand = (loopback: readonly Target[]): string[] => [
  process.execPath,
  "-e",
  LISTEN,
  JSON.stringify(loopback.filter(bindable)),
];

export class Network {
  /** The proxy's port, once it listens. */
  port: number | undefined;
  readonly #servers: net.Server[] = [];
  readonly #sockets = new Set<net.Socket>();

  constructor(
    readonly broker: Broker,
    readonly commandFor: (token: string | undefined) => Dialler | undefined,
    /** A direct connection carries no token, so it counts as this command's. */
    readonly latest: () => Dialler | undefined,
  ) {}

  /** Takes over a listener: the proxy, or one that stands in for a granted port of the device's loopback. */
  adopt(server: net.Server, target: Target | undefined): void {
    this.#servers.push(server);
    if (!target) this.port = (server.address() as net.AddressInfo).port;
    server.maxConnections = MAX_CONNECTIONS;
    server.on("error", () => {});
    server.on("connection", (socket) => {
      this.#sockets.add(socket);
      socket.allowHalfOpen = true;
      socket.on("error", () => {}).on("close", () => this.#sockets.delete(socket));
      const command = this.latest();
      if (!command) socket.destroy();
      else if (target) this.broker.forward(socket, target, command);
      else this.broker.accept(socket, this.commandFor);
    });
  }

  /** The variables that lead a command's programs to the proxy. Its own servers are reached directly. */
  variables(token: string, loopback: readonly Target[]): Record<string, string> {
    if (this.port === undefined) return {};
    const proxy = `http://${token}:x@127.0.0.1:${this.port}`;
    // A port below 1024 cannot be bound inside, so 127.0.0.1 then goes to the proxy, and only `localhost` stays inside.
    const direct = loopback.every(bindable) ? "localhost,127.0.0.1,::1,0.0.0.0" : "localhost,0.0.0.0";
    const lower = { http_proxy: proxy, https_proxy: proxy, no_proxy: direct };
    return { ...lower, HTTP_PROXY: proxy, HTTPS_PROXY: proxy, NO_PROXY: direct };
  }

  close(): void {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
  }
}
