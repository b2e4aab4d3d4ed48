// The proxy through which commands reach the network. To a host with a stored credential, it makes the requests itself.
import http from "node:http";
import type net from "node:net";
import { finished, pipeline } from "node:stream/promises";
import { reset } from "../lib/tunnel.ts";
import { adviceOn } from "../protocol/operator.ts";
import { Denied } from "../trust/effects.ts";
import type { Target } from "../trust/hosts.ts";
import type { Connection } from "./connection.ts";
import type { Command, Credentials } from "./credentials/credentials.ts";
import { isAt, targetOf } from "./credentials/entries.ts";
import { gitRequestOf } from "./credentials/git-ssh.ts";
import { useOf } from "./credentials/http.ts";
import type { Egress } from "./egress.ts";
import { requestOver } from "./request.ts";
import { unreachable } from "./unreachable.ts";

const MAX_CLIENTS = 1024;
/** How long a client may be silent while no request is under way, and a host after the client has finished. */
const IDLE_MS = 30_000;
/** RFC 9110 section 7.6.1. Transfer-Encoding stays, so that Node frames a body as it was framed. */
const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|upgrade|expect)$/i;

const ESTABLISHED = "HTTP/1.1 200 Connection established\r\n\r\n";

/** `token` is the user name of the proxy's Basic credentials. */
type CommandFor = (token: string | undefined) => Command | undefined;

/** Relays a request's traffic, and resolves when that is over. It calls `answering` before it writes to the client. */
type Carry = (connection: Connection, answering: () => void) => Promise<void>;

/** A connection that a program made to a host, and that the broker answers in that host's place. */
interface TakenOver {
  command: Command;
  target: Target;
  protocol: string;
  /** The connection as it came from the sandbox, below any TLS. */
  raw: net.Socket;
}

export class Broker {
  readonly #clients = new Map<net.Socket, CommandFor | TakenOver>();
  /** Never listens: it only parses what it is handed. */
  readonly #server = http.createServer({ requireHostHeader: false });

  constructor(
    private readonly egress: Egress,
    private readonly credentials?: Credentials,
  ) {
    this.#server.timeout = IDLE_MS;
    this.#server.on("request", (request, response) => {
      const client = this.#clients.get(request.socket);
      if (typeof client === "object") return this.#serveTakenOver(client, request, response);
      const url = URL.parse(request.url ?? "");
      this.#serveProxy(request, url?.protocol === "http:" ? url : null, (url, command) =>
        this.#answer(request.socket, targetOf(url), command, this.#relay(url, request, response, command)),
      );
    });
    this.#server.on("connect", (request, _, head) => {
      const { socket, headers } = request;
      const url = /^[^/\\@?#]+:\d+$/.test(request.url ?? "") ? URL.parse(`https://${request.url}`) : null;
      this.#serveProxy(request, url, (url, command) => {
        const target = targetOf(url);
        socket.unshift(head);
        if (headers["git-command"] !== undefined) this.#serveGit(socket, target, command, headers);
        else if (!this.#takeOver(socket, target, command, ESTABLISHED))
          this.#answer(socket, target, command, this.#tunnel(socket, ESTABLISHED));
      });
    });
  }

  /** Serves HTTP and CONNECT on one socket from a sandbox. */
  accept(socket: net.Socket, commandFor: CommandFor): void {
    this.#parse(socket, commandFor);
  }

  /** Joins a socket to a target, for a program that knows of no proxy. */
  forward(socket: net.Socket, target: Target, command: Command): void {
    if (this.#takeOver(socket, target, command, "")) return;
    this.#carry(socket, target, command, this.#tunnel(socket, "")).catch(() => reset(socket));
  }

  #parse(socket: net.Socket, client: CommandFor | TakenOver): void {
    socket.on("error", () => {});
    if (socket.destroyed || this.#clients.size >= MAX_CLIENTS) {
      socket.destroy();
      return;
    }
    this.#clients.set(socket, client);
    socket.once("close", () => this.#clients.delete(socket));
    this.#server.emit("connection", socket.setNoDelay());
    socket.resume();
  }

  /** Answers a connection in its target's place, if the command may use a credential there. Says whether it does. */
  #takeOver(raw: net.Socket, target: Target, command: Command, greeting: string): boolean {
    const { credentials } = this;
    const protocol = credentials?.protocolAt(command.call, target);
    if (!credentials || !protocol) return false;
    this.#clients.delete(raw);
    raw.write(greeting);
    const client = { command, target, protocol, raw };
    if (protocol === "http:") this.#parse(raw, client);
    else {
      credentials.secure(raw, target).then(
        (socket) => this.#parse(socket, client),
        () => raw.destroy(),
      );
    }
    return true;
  }

  #serveTakenOver(client: TakenOver, request: http.IncomingMessage, response: http.ServerResponse): void {
    const { command, target, protocol, raw } = client;
    const { socket, headers, url: path = "" } = request;
    const isWellFormed = /^[^/\\@?#]+$/.test(headers.host ?? "") && path.startsWith("/");
    const url = isWellFormed ? URL.parse(`${protocol}//${headers.host}${path}`) : null;
    if (url && isAt(url, target))
      this.#answer(socket, target, command, this.#relay(url, request, response, command, raw));
    else refuse(socket, 421, `A request on this connection needs a path, and the Host ${target.host}:${target.port}.`);
  }

  /** The sandbox's stand-in for ssh asks for a git session. On a 404 it runs the real ssh, which has no stored key. */
  #serveGit(socket: net.Socket, target: Target, command: Command, headers: http.IncomingHttpHeaders): void {
    const { credentials, egress } = this;
    const request = gitRequestOf(target, headers);
    const entry = request && credentials?.entryFor(command.call, request.url);
    if (!credentials || !request || !entry) {
      refuse(socket, 404, "No stored key is for that.");
      return;
    }
    socket.allowHalfOpen = true;
    this.#answer(socket, target, command, async (connection, answering) => {
      await credentials.authorize(connection, entry, request, command, socket);
      const opened = await egress.open(connection, "https:");
      await connection.saw(opened.verdict);
      const complaint = await credentials.ssh.run(connection, opened.socket, entry, request, socket, () => {
        answering();
        socket.write(ESTABLISHED);
      });
      if (complaint) command.refused(complaint);
      socket.destroySoon();
    });
  }

  #serveProxy(request: http.IncomingMessage, url: URL | null, serve: (url: URL, command: Command) => void): void {
    const { socket, headers } = request;
    const client = this.#clients.get(socket);
    const command = typeof client === "function" && client(tokenOf(headers["proxy-authorization"]));
    if (!command) refuse(socket, 407, "Use the proxy URL in $HTTPS_PROXY as it is, with its user name.");
    else if (!url) refuse(socket, 400, "This proxy takes a whole http:// URL, or CONNECT host:port.");
    else serve(url, command);
  }

  /** Carries a request, or tells its client why not. */
  #answer(client: net.Socket, target: Target, command: Command, carry: Carry): void {
    this.#carry(client, target, command, carry).catch((fault: Error) =>
      refuse(client, fault instanceof Denied ? 403 : 502, adviceOn(fault.message, command.call.caller.on)),
    );
  }

  /** Rejects only while the client has had no answer. */
  async #carry(client: net.Socket, { host, port }: Target, command: Command, carry: Carry): Promise<void> {
    const routed = command.call.route && (await command.call.route({ host, port }));
    if (command.call.route && (!routed || client.destroyed)) return void client.destroy();
    const effect = routed?.effect ?? { kind: "connect", via: "command", host, port };
    const connection = this.egress.begin(routed?.call ?? command.call, effect);
    const { signal } = connection;
    const close = (): void => connection.close();
    let answered = false;
    client.setTimeout(0).once("close", close);
    // Reported synchronously: the change of grant that cuts this connection may also end the command.
    signal.addEventListener("abort", () => signal.reason instanceof Denied && command.refused(signal.reason.message));
    try {
      await carry(connection, () => {
        answered = true;
      });
    } catch (error) {
      const fault = unreachable(connection.effect, signal.reason ?? error);
      // Through a tunnel, a program shows only the status.
      if (!answered && !signal.aborted && !(fault instanceof Denied)) command.refused(fault.message);
      connection.close(fault);
      if (!answered) throw fault;
      client.destroy();
    } finally {
      client.off("close", close);
      close();
    }
  }

  #relay(
    url: URL,
    request: http.IncomingMessage,
    response: http.ServerResponse,
    command: Command,
    raw = request.socket,
  ): Carry {
    return async (connection, answering) => {
      const { credentials } = this;
      const entry = credentials?.entryFor(command.call, url);
      const secret = entry && credentials?.httpSecret(entry, request.headers);
      if (entry) await credentials?.authorize(connection, entry, useOf(url, request), command, raw);
      const opened = await this.egress.open(connection, url.protocol === "https:" ? "https:" : "http:");
      const headers = { ...endToEnd(request.headers), ...secret?.headers };
      const trusted = url.protocol === "https:" ? credentials?.trusted : undefined;
      const answer = await requestOver(connection, opened, {
        url,
        method: request.method,
        headers,
        body: request,
        trusted,
      });
      await connection.saw(opened.verdict);
      const passed = secret?.clean(answer, request.method, command) ?? { headers: answer.headers, body: answer };
      response.writeHead(answer.statusCode ?? 502, endToEnd(passed.headers)).flushHeaders();
      answering();
      await pipeline(passed.body, response, { signal: connection.signal });
    };
  }

  #tunnel(client: net.Socket, greeting: string): Carry {
    client.allowHalfOpen = true;
    return async (connection, answering) => {
      const { socket, verdict } = await this.egress.open(connection, "https:");
      await connection.saw(verdict);
      answering();
      client.write(greeting);
      client.once("end", () => socket.setTimeout(IDLE_MS, () => connection.close())).pipe(socket);
      const { signal } = connection;
      // Not `pipeline`, which would close the client as if a transfer that was cut had ended.
      await Promise.all([
        finished(socket, { signal, writable: false }),
        finished(socket.pipe(client), { signal, readable: false }),
      ]).catch((error) => {
        reset(client);
        throw error;
      });
      client.destroySoon();
    };
  }
}

function tokenOf(header = ""): string | undefined {
  const [, credentials] = /^basic +(\S+)$/i.exec(header) ?? [];
  return credentials && Buffer.from(credentials, "base64").toString().split(":")[0];
}

function endToEnd(headers: http.IncomingHttpHeaders): http.OutgoingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name)));
}

function refuse(socket: net.Socket, status: number, text: string): void {
  const head = [
    `HTTP/1.1 ${status} ${http.STATUS_CODES[status]}`,
    ...(status === 407 ? ['Proxy-Authenticate: Basic realm="postern"'] : []),
    "Content-Type: text/plain; charset=utf-8",
    `Content-Length: ${Buffer.byteLength(text) + 1}`,
    "Connection: close",
  ];
  // Drain the input, so that a client that is still sending goes on to read the response.
  socket.setTimeout(IDLE_MS, () => socket.destroy()).resume();
  socket.end(`${head.join("\r\n")}\r\n\r\n${text}\n`);
}
