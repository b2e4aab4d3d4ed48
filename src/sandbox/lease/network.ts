// No packet leaves a sandbox. Its programs reach listening sockets that the service holds: a proxy, a name server, and
// one for each granted port. So the service accepts, judges and dials each connection itself.
import type net from "node:net";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { unbracketed } from "../../lib/http.ts";
import { log } from "../../lib/log.ts";
import { type CallContext, type Effect, explain } from "../../trust/effects.ts";
import { hostOf, listsHost, remotePorts, type Target } from "../../trust/hosts.ts";
import { join, type Label, PUBLIC } from "../../trust/labels/labels.ts";
import type { RunningSandbox } from "../backend.ts";
import { portFor } from "../network-hints.ts";
import { Relays } from "./relays.ts";
import { NAME_SERVER, Resolver } from "./resolver.ts";
import { commandBehind, listeningPorts } from "./socket-table.ts";

const MAX_CONNECTIONS = 256;
const MAX_RELAYED_PORTS = 32;
const DNS_PORT = 53;
const DIRECT = "localhost,127.0.0.1,::1,0.0.0.0";

/** The command behind a connection. */
export interface Dialler {
  call: CallContext;
  refused(text: string): void;
  /** Whether it still runs, and one of its own processes holds the other end of this connection. */
  holds(socket: net.Socket): Promise<boolean>;
}

export interface Broker {
  /** Speaks the proxy protocol on one socket. `token` is the user name in the proxy's credentials. */
  accept(socket: net.Socket, commandFor: (token: string | undefined) => Dialler | undefined): void;
  /** Joins a socket to a target, for a program that knows of no proxy. */
  forward(socket: net.Socket, target: Target, command: Dialler): void;
}

type Command = Dialler & { token: string; running: boolean; effect: Effect; setting: { label: Label } };

export class Network {
  /** Why only the proxy leads to other machines, if that is so. */
  fault: string | undefined;
  readonly #resolver = new Resolver((name, port) => this.#admits(name, port));
  /** The names that its programs have looked up, by the address that each was given. */
  readonly names: ReadonlyMap<string, string> = this.#resolver.names;
  #sandbox: RunningSandbox | undefined;
  #proxyPort: number | undefined;
  #closed = false;
  readonly #listeners: { close(): void }[] = [];
  readonly #sockets = new Set<net.Socket>();
  readonly #intercepted = new Map<number, Promise<void>>();
  readonly #relays = new Relays(async (port, take) => {
    // One of this sandbox's own programs may have the port, and the kernel may have no IPv6.
    const tries = ["127.0.0.1", "::1"].map((host) => this.#sandbox?.network.listen(host, port).catch(() => undefined));
    const servers = (await Promise.all(tries)).filter((server) => server !== undefined);
    for (const server of servers) this.#serve(server, take);
    return servers;
  });

  constructor(
    private readonly broker: Broker,
    /** The commands of the sandbox, by id and oldest first. */
    private readonly commands: ReadonlyMap<number, Command>,
    /** The granted ports of the device's loopback, which have stand-ins on the sandbox's. */
    private readonly loopback: readonly Target[],
  ) {}

  async start(sandbox: RunningSandbox): Promise<void> {
    this.#sandbox = sandbox;
    const { network } = sandbox;
    const standIns = this.loopback.map((target) =>
      network.listen(unbracketed(target.host), target.port).then(
        (server) => this.#serve(server, (socket) => this.#join(socket, target)),
        // The kernel may have no IPv6.
        (error) => target.host.startsWith("[") || Promise.reject(error),
      ),
    );
    const names = network.bindUdp(NAME_SERVER, DNS_PORT).then((socket) => this.#resolver.serve(this.#keep(socket)));
    // Last, so that its port is none of the granted ones.
    const proxy = network.listen("127.0.0.1", 0).then((server) => {
      this.#proxyPort = (server.address() as net.AddressInfo).port;
      const byToken = (token: string | undefined) => [...this.commands.values()].find((each) => each.token === token);
      this.#serve(server, (socket) => this.broker.accept(socket, byToken));
    });
    await Promise.all([...standIns, names, proxy]).catch((error) => {
      throw new Failure("sandbox_failed", `The sandbox's network did not start: ${messageOf(error)}.`);
    });
  }

  /** Accepts connections to other machines on the ports of these rules too. Returns whether it had to wait for that. */
  async intercept(hosts: readonly string[]): Promise<boolean> {
    const network = this.#sandbox?.network;
    const missing = remotePorts(hosts).filter((port) => !this.#intercepted.has(port));
    if (!network || this.#closed) return false;
    const take = (socket: net.Socket): Promise<void> => {
      const host = hostOf(socket.localAddress ?? "");
      return this.#join(socket, { host: this.names.get(host) ?? host, port: socket.localPort ?? 0 });
    };
    for (const port of missing) {
      const listening = network.intercept(port).then((server) => this.#serve(server, take));
      this.#intercepted.set(
        port,
        listening.catch((error) => this.#failed(error)),
      );
    }
    await Promise.all(this.#intercepted.values());
    return missing.length > 0;
  }

  /** The variables that lead a command's programs to the proxy. Loopback is reached directly. */
  variables(token: string): Record<string, string> {
    const proxy = `http://${token}:x@127.0.0.1:${this.#proxyPort}`;
    const lower = { http_proxy: proxy, https_proxy: proxy, no_proxy: DIRECT };
    return { ...lower, HTTP_PROXY: proxy, HTTPS_PROXY: proxy, NO_PROXY: DIRECT };
  }

  /** The label of all that its programs can read. */
  get label(): Label {
    return [...this.commands.values()].reduce((all, { setting }) => join(all, setting.label), PUBLIC);
  }

  /** Whether a program of the sandbox listens on a port. */
  async serves(port: number): Promise<boolean> {
    return (await this.#ports()).includes(port);
  }

  /** Leads the ports on which programs of earlier sandboxes listen to those. */
  async relay(earlier: readonly Network[]): Promise<void> {
    const lists = earlier.map(async (other) => (await other.#ports()).map((port) => [port, other] as const));
    const wanted = new Map((await Promise.all(lists)).flat().slice(0, MAX_RELAYED_PORTS));
    await this.#relays.keep(wanted);
  }

  async #ports(): Promise<number[]> {
    if (this.#closed || !this.#sandbox) return [];
    const taken = [this.#proxyPort, ...this.loopback.map(({ port }) => port)];
    return (await listeningPorts(this.#sandbox.pid)).filter((port) => !taken.includes(port) && !this.#relays.has(port));
  }

  /** Connects to such a program. One that listens on `localhost` may have taken either address. */
  connect(port: number): Promise<net.Socket> {
    const { network } = this.#sandbox as RunningSandbox;
    return network
      .connect("127.0.0.1", port)
      .catch((error) =>
        codeOf(error) === "ECONNREFUSED"
          ? network.connect("::1", port).catch(() => Promise.reject(error))
          : Promise.reject(error),
      );
  }

  close(): void {
    this.#closed = true;
    for (const listener of this.#listeners.splice(0)) listener.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #keep<Listener extends { close(): void }>(listener: Listener): Listener {
    if (this.#closed) listener.close();
    else this.#listeners.push(listener);
    return listener;
  }

  #serve(server: net.Server, take: (socket: net.Socket) => void): void {
    this.#keep(server).on("error", () => {});
    server.on("connection", (socket) => {
      if (this.#sockets.size >= MAX_CONNECTIONS) {
        this.#latest()?.refused(`A connection was refused, because your sandbox has ${MAX_CONNECTIONS} open.`);
        return void socket.resetAndDestroy();
      }
      this.#sockets.add(socket);
      socket.allowHalfOpen = true;
      socket.on("error", () => {}).on("close", () => this.#sockets.delete(socket));
      take(socket.setNoDelay());
    });
  }

  async #join(socket: net.Socket, target: Target): Promise<void> {
    const command = (await this.#behind("tcp", socket.remotePort, target.port)) ?? this.#latest();
    if (command && !socket.destroyed) this.broker.forward(socket, target, command);
    else socket.destroy();
  }

  /** Only a request to the proxy names its command. For the rest, the kernel knows who holds the socket. */
  async #behind(protocol: "tcp" | "udp", from = 0, to: number): Promise<Command | undefined> {
    if (this.commands.size <= 1 || !this.#sandbox) return this.#latest();
    return this.commands.get((await commandBehind(this.#sandbox.pid, protocol, from, to)) ?? 0);
  }

  #latest(): Command | undefined {
    const all = [...this.commands.values()];
    return all.findLast(({ running }) => running) ?? all.at(-1);
  }

  /** A name resolves if it is granted on any port. Otherwise the denial goes to the journal and to the command. */
  async #admits(host: string, from: number): Promise<boolean> {
    const scope = this.#latest()?.call.callerState().scope;
    if (scope?.hosts.every((list) => listsHost(list, host))) return true;
    const command = (await this.#behind("udp", from, DNS_PORT)) ?? this.#latest();
    if (!command) return false;
    const port = portFor(host, command.effect.kind === "run" ? command.effect.command : "") ?? 443;
    const { denial } = await command.call.judge({ kind: "connect", via: "command", host, port });
    const ports = port === 443 ? " For a port other than 80 and 443, the rule needs :PORT." : "";
    if (denial) command.refused(explain({ ...denial, reason: denial.reason + ports }));
    return false;
  }

  #failed(error: unknown): void {
    if (this.#closed || this.fault) return;
    this.fault =
      `Only programs that use $HTTPS_PROXY can reach other machines here (${messageOf(error)}). ` +
      "The others need iproute2 and the kernel's veth module, which the operator can load with: sudo modprobe veth";
    log("warn", this.fault);
  }
}
