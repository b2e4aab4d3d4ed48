// The proxy through which commands reach the network.
import http from "node:http";
import type net from "node:net";
import { pipeline } from "node:stream/promises";
import { portOf } from "../lib/http.ts";
import { type CallContext, Denied } from "../trust/effects.ts";
import type { Target } from "../trust/hosts.ts";
import type { Connection } from "./connection.ts";
import type { Egress } from "./egress.ts";
import { requestOver } from "./request.ts";
import { unreachable } from "./unreachable.ts";

const MAX_CLIENTS = 1024;
/** How long a client may be silent while no request is under way, and a host after the client has finished. */
const IDLE_MS = 30_000;
/** RFC 9110 section 7.6.1. Transfer-Encoding stays, so that Node frames a body as it was framed. */
const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|upgrade|expect)$/i;

/** The command behind a request. */
interface Command {
  call: CallContext;
  /** Puts a denial into the command's result, since few programs show a proxy's answer. */
  refused(text: string): void;
}

/** `token` is the user name of the proxy's Basic credentials. */
type CommandFor = (token: string | undefined) => Command | undefined;

/** Relays a request's traffic, and resolves when that is over. It calls `answering` before it writes to the client. */
type Carry = (connection: Connection, answering: () => void) => Promise<void>;

export class Broker {
  readonly #clients = new Map<net.Socket, CommandFor>();
  /** Never listens: it only parses what `accept` hands it. */
  readonly #server = http.createServer({ requireHostHeader: false });

  constructor(private readonly egress: Egress) {
    this.#server.timeout = IDLE_MS;
    this.#server.on("request", (request, response) => {
      const url = URL.parse(request.url ?? "");
      this.#serve(request, url?.protocol === "http:" ? url : null, (url) => this.#relay(url, request, response));
    });
    this.#server.on("connect", (request, _, head) => {
      const url = /^[^/\\@?#]+:\d+$/.test(request.url ?? "") ? URL.parse(`https://${request.url}`) : null;
      this.#serve(request, url, () =>
        this.#tunnel(request.socket, "HTTP/1.1 200 Connection established\r\n\r\n", head),
      );
    });
  }

  /** Serves HTTP and CONNECT on one socket from a sandbox. */
  accept(socket: net.Socket, commandFor: CommandFor): void {
    socket.on("error", () => {});
    if (socket.destroyed || this.#clients.size >= MAX_CLIENTS) {
      socket.destroy();
      return;
    }
    this.#clients.set(socket, commandFor);
    socket.once("close", () => this.#clients.delete(socket));
    this.#server.emit("connection", socket.setNoDelay());
    socket.resume();
  }

  /** Tunnels a socket to a target, for a program that cannot use a proxy. */
  forward(socket: net.Socket, target: Target, command: Command): void {
    const carry = this.#tunnel(socket, "", Buffer.alloc(0));
    this.#carry(socket, target, command, carry).catch(() => socket.destroy());
  }

  #serve({ socket, headers }: http.IncomingMessage, url: URL | null, carry: (url: URL) => Carry): void {
    const command = this.#clients.get(socket)?.(tokenOf(headers["proxy-authorization"]));
    if (!command) refuse(socket, 407, "Use the proxy URL in $HTTPS_PROXY as it is, with its user name.");
    else if (!url) refuse(socket, 400, "This proxy takes a whole http:// URL, or CONNECT host:port.");
    else {
      this.#carry(socket, { host: url.hostname, port: portOf(url) }, command, carry(url)).catch((fault: Error) =>
        refuse(socket, fault instanceof Denied ? 403 : 502, fault.message),
      );
    }
  }

  /** Rejects only while the client has had no answer. */
  async #carry(client: net.Socket, { host, port }: Target, command: Command, carry: Carry): Promise<void> {
    const connection = this.egress.begin(command.call, { kind: "connect", via: "command", host, port });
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

  #relay(url: URL, request: http.IncomingMessage, response: http.ServerResponse): Carry {
    return async (connection, answering) => {
      const opened = await this.egress.open(connection, "http:");
      const sent = { url, method: request.method, headers: endToEnd(request), body: request };
      const answer = await requestOver(connection, opened, sent);
      await connection.saw(opened.verdict);
      response.writeHead(answer.statusCode ?? 502, endToEnd(answer)).flushHeaders();
      answering();
      await pipeline(answer, response, { signal: connection.signal });
    };
  }

  #tunnel(client: net.Socket, greeting: string, head: Buffer): Carry {
    client.allowHalfOpen = true;
    return async (connection, answering) => {
      const { socket, verdict } = await this.egress.open(connection, "https:");
      await connection.saw(verdict);
      answering();
      client.write(greeting);
      socket.write(head);
      client.once("end", () => socket.setTimeout(IDLE_MS, () => connection.close())).pipe(socket);
      await pipeline(socket, client, { signal: connection.signal });
      client.destroySoon();
    };
  }
}

function tokenOf(header = ""): string | undefined {
  const [, credentials] = /^basic +(\S+)$/i.exec(header) ?? [];
  return credentials && Buffer.from(credentials, "base64").toString().split(":")[0];
}

function endToEnd({ headers }: http.IncomingMessage): http.OutgoingHttpHeaders {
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
