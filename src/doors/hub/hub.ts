// The hub relays connections to devices that cannot be dialled. Each device keeps a WebSocket open to it, its link.
// When a caller connects, the device is told to dial a second WebSocket, and the two are piped together. They carry
// TLS between the caller and the device, which the hub cannot read.
import { type IncomingMessage, STATUS_CODES } from "node:http";
import { type Duplex, pipeline } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import { textOf } from "../../gate/tool.ts";
import { type Pins, rootOf } from "../../home/pins.ts";
import { answerPings, SOCKET_OPTIONS, streamOf } from "../../peers/websocket.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { hubLink } from "../../tools/hub-link.ts";
import { listed } from "../../trust/grant.ts";
import { randomToken, sha256 } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Admitted } from "../admit/admit.ts";
import { HUB_OFFLINE, problem } from "../http/problem.ts";

/** For all devices together, since each connection may buffer a few messages. */
const MAX_CONNECTIONS = 2048;

const ticketsSchema = z.object({ tickets: z.array(z.string().length(43)).max(LIMITS.hubTickets) });

/** A pinned device that has asked for a link. */
interface Device {
  caller: Caller;
  /** The token that opens its link, until that is used. */
  token?: string;
  link?: WebSocket;
  /** Whether the link has answered the last ping. */
  answered: boolean;
  /** The hashes of the tickets (bearer secrets) of callers that may connect. Absent until the device sends them. */
  tickets?: string[];
  /** Its callers' sockets, each with the hash of its ticket. */
  connections: Map<Duplex, string>;
}

export interface HubDeps {
  gate: Gate;
  pins: Pins;
}

export class Hub {
  readonly #server = new WebSocketServer({ ...SOCKET_OPTIONS, noServer: true });
  /** By pinned key, so the number of pins bounds its size. */
  readonly #devices = new Map<string, Device>();
  /** One-time tokens, each with the handler for the WebSocket that presents it. */
  readonly #expected = new Map<string, (ws: WebSocket) => void>();
  readonly #pingTimer = setInterval(() => this.#ping(), LIMITS.hubPingMs).unref();
  #connections = 0;

  constructor(private readonly deps: HubDeps) {
    deps.gate.onReview(() => {
      for (const device of this.#devices.values()) if (!this.#allowed(device.caller)) this.#drop(device);
    });
  }

  /** The door at which a device asks for a link. It gets a token to open it with. */
  async link({ caller }: Admitted): Promise<Response> {
    if (caller.id !== caller.root || !this.deps.pins.withId(caller.root)) {
      return problem(403, "hub_refused", "A hub carries only for a key that it has pinned.");
    }
    const { result } = await this.deps.gate.call(caller, hubLink.name, {});
    if (result.isError) return problem(403, "hub_refused", textOf(result));
    const device: Device = this.#devices.get(caller.root) ?? { caller, answered: true, connections: new Map() };
    this.#devices.set(caller.root, device);
    this.#expected.delete(device.token ?? "");
    device.token = randomToken();
    this.#expected.set(device.token, (ws) => this.#linked(device, ws));
    return Response.json({ token: device.token });
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const token = request.headers.authorization?.replace(/^Bearer /, "") ?? "";
    const accept = (use: (ws: WebSocket) => void): void =>
      this.#server.handleUpgrade(request, socket, head, (ws) => use(answerPings(ws)));
    socket.on("error", () => {});
    const [, kid] = /^\/hub\/to\/([\w-]+)$/.exec(request.url ?? "") ?? [];
    const expected = this.#expected.get(token);
    if (kid) this.#connect(kid, token, socket, accept);
    else if (request.url === "/hub/socket" && expected) {
      this.#expected.delete(token);
      accept(expected);
    } else refuse(socket, 403, "hub_refused", "this upgrade is not expected");
  }

  close(): void {
    clearInterval(this.#pingTimer);
    for (const device of this.#devices.values()) this.#drop(device);
  }

  #linked(device: Device, ws: WebSocket): void {
    device.link?.terminate();
    Object.assign(device, { link: ws, answered: true, tickets: undefined });
    ws.on("pong", () => {
      device.answered = true;
    });
    ws.on("message", (data) => {
      try {
        device.tickets = ticketsSchema.parse(JSON.parse(String(data))).tickets;
      } catch {
        ws.terminate();
      }
    });
    ws.once("close", () => {
      if (device.link === ws) Object.assign(device, { link: undefined, tickets: undefined });
    });
  }

  #connect(kid: string, ticket: string, socket: Duplex, accept: (use: (ws: WebSocket) => void) => void): void {
    const peer = this.deps.pins.withId(kid);
    const device = peer && this.#devices.get(rootOf(peer));
    if (!device?.link || !device.tickets) return void refuse(socket, 503, "hub_offline", HUB_OFFLINE);
    const holder = sha256(ticket);
    if (!device.tickets.includes(holder)) {
      const why = "the device does not know your ticket: it has removed your key, or the invitation expired long ago";
      return void refuse(socket, 403, "hub_refused", why);
    }
    // A ticket gets no more connections than remain free, so that its holder cannot shut the others out.
    const held = [...device.connections.values()].filter((each) => each === holder).length;
    if (held >= LIMITS.hubConnections - device.connections.size || this.#connections >= MAX_CONNECTIONS) {
      return void refuse(socket, 503, "hub_refused", "the hub carries all the connections that it can: try again soon");
    }
    const token = randomToken();
    const timeout = setTimeout(() => refuse(socket, 504, "hub_offline", HUB_OFFLINE), LIMITS.connectMs);
    this.#connections++;
    device.connections.set(socket, holder);
    socket.once("close", () => {
      clearTimeout(timeout);
      this.#connections--;
      this.#expected.delete(token);
      device.connections.delete(socket);
    });
    this.#expected.set(token, (dialled) => {
      clearTimeout(timeout);
      const theirs = streamOf(dialled);
      // What the caller sent last still goes out, unless the device has stopped reading.
      socket.once("close", () => setTimeout(() => theirs.destroy(), LIMITS.connectMs).unref());
      accept((ws) => {
        const ours = streamOf(ws);
        pipeline(ours, theirs, ours, () => {});
      });
    });
    device.link.send(JSON.stringify({ token }));
  }

  #allowed(caller: Caller): boolean {
    const { gate } = this.deps;
    const tools = gate.scopeOf(caller)?.tools ?? [];
    return listed(tools, hubLink.name) && !gate.deps.switches.ofCall(caller.name, hubLink);
  }

  /** Pings keep sockets open in NATs and proxies. Only a link must answer: the others may be under backpressure. */
  #ping(): void {
    for (const device of this.#devices.values()) {
      if (device.link && !device.answered) this.#drop(device);
      device.answered = false;
    }
    for (const ws of this.#server.clients) ws.ping();
  }

  #drop(device: Device): void {
    device.link?.terminate();
    for (const socket of device.connections.keys()) socket.destroy();
    this.#expected.delete(device.token ?? "");
    this.#devices.delete(device.caller.root);
  }
}

function refuse(socket: Duplex, status: number, code: string, detail: string): void {
  const body = JSON.stringify({ title: STATUS_CODES[status], status, code, detail });
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\ncontent-type: application/problem+json`;
  socket.end(`${head}\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`, () => socket.destroy());
}
