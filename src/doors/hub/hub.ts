// The hub relays connections to devices that cannot be dialled. Each device keeps a WebSocket open to it, its link.
// When a caller connects, the device is told to dial a second WebSocket, and the two are piped together. They carry
// TLS between the caller and the device, which the hub cannot read. A caller of many devices instead opens one
// WebSocket for all, its trunk, and each of that one's channels is piped to a channel of a device's link.
//
// In a cluster, a hub also takes the links of devices that another has pinned, and hands on callers whose device is
// linked elsewhere.
import { type IncomingMessage, STATUS_CODES } from "node:http";
import { type Duplex, pipeline } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import * as z from "zod";
import { policyRefusal } from "../../gate/decide/policy.ts";
import { textOf } from "../../gate/tool.ts";
import { rootOf } from "../../home/pins.ts";
import { attempt } from "../../lib/errors.ts";
import { Channels } from "../../peers/channels.ts";
import { answerPings, SOCKET_OPTIONS, streamOf } from "../../peers/websocket.ts";
import { encodeHubs, HEARTBEAT, HUBS_HEADER, isLinkProof } from "../../protocol/cluster.ts";
import type { Entry } from "../../protocol/fleet.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { hubLink } from "../../tools/hub-link.ts";
import { listed } from "../../trust/grant.ts";
import { jwkOf, randomToken, sha256 } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Admitted } from "../admit/admit.ts";
import { HUB_OFFLINE, problem } from "../http/problem.ts";
import type { Cluster, ClusterDeps } from "./cluster.ts";
import { FORWARDED_HEADER, forward } from "./forward.ts";

/** For all devices together, since each connection may buffer a few messages. */
const MAX_CONNECTIONS = 2048;
/** Those that are handed on to other hubs. Their tickets are not checked here, so they have a count of their own. */
const MAX_FORWARDED = 2048;
/** In all, and of one ticket. A caller that gets none uses a WebSocket for each device. */
const MAX_TRUNKS = { all: 32, each: 4 };

const FULL = "the hub carries all the connections that it can: try again soon";

const ticketsSchema = z.object({
  tickets: z.array(z.string().length(43)).max(LIMITS.hubTickets),
  /** The device takes callers on channels of this link. */
  channels: z.boolean().optional(),
  /** The link is over, and stays open only until its channels have ended. */
  leaving: z.boolean().optional(),
});

type Accept = (use: (ws: WebSocket) => void) => void;

/** A device that has asked for a link. */
interface Device {
  /** The id of its first key. */
  id: string;
  /** Whether it may still have one. */
  isAllowed(): boolean;
  /** The token that opens its link, until that is used. */
  token?: string;
  link?: WebSocket;
  /** Its last link, which may still be open for the callers on its channels. */
  left?: WebSocket;
  /** Of its link, if it takes callers there. */
  channels?: Channels;
  /** Whether the link has answered the last ping, or sent anything else since. */
  answered: boolean;
  /** The hashes of the tickets (bearer secrets) of callers that may connect. Absent until the device sends them. */
  tickets?: string[];
  /** Its callers' sockets and channels, each with the hash of its ticket. */
  connections: Map<Duplex, string>;
}

export type HubDeps = ClusterDeps;

export class Hub {
  readonly #server = new WebSocketServer({ ...SOCKET_OPTIONS, noServer: true });
  /** By id, so the number of pins, here and at the cluster's other hubs, bounds its size. */
  readonly #devices = new Map<string, Device>();
  /** One-time tokens, each with the handler for the WebSocket that presents it. */
  readonly #expected = new Map<string, (ws: WebSocket) => void>();
  readonly #pingTimer = setInterval(() => this.#ping(), LIMITS.hubPingMs).unref();
  readonly #forwarded = new Set<Duplex>();
  readonly #trunks = new Map<WebSocket, { holder: string; channels: Channels }>();
  #connections = 0;
  #cluster: Cluster | undefined;
  #heartbeatTimer: NodeJS.Timeout | undefined;
  /** The cluster's hubs, as devices and callers are told them. */
  #hubs: string | undefined;

  constructor(private readonly deps: HubDeps) {
    deps.gate.onReview(() => this.#review());
    deps.fleet.onAccepted(({ entries }) => this.#tellFleet(entries));
    this.#server.on("headers", (headers) => this.#hubs && headers.push(`${HUBS_HEADER}: ${this.#hubs}`));
  }

  /** Joins a cluster, or with none leaves the last. */
  setCluster(cluster: Cluster | undefined): void {
    this.#cluster = cluster;
    clearInterval(this.#heartbeatTimer);
    if (cluster) {
      cluster.onChange = () => {
        this.#tellHubs();
        this.#review();
      };
      for (const { id, link } of this.#devices.values()) if (link) cluster.setLinked(id, true);
      this.#heartbeatTimer = setInterval(() => {
        for (const ws of this.#server.clients) ws.ping(HEARTBEAT.payload);
      }, HEARTBEAT.everyMs).unref();
    }
    this.#tellHubs();
    this.#review();
  }

  /** The door at which a device asks for a link. It gets a token to open it with. */
  async link({ caller }: Admitted): Promise<Response> {
    if (caller.id !== caller.root || !this.deps.pins.withId(caller.root)) {
      return problem(403, "hub_refused", "A hub carries only for a key that it has pinned.");
    }
    const { result } = await this.deps.gate.call(caller, hubLink.name, {});
    if (result.isError) return problem(403, "hub_refused", textOf(result));
    const device = this.#admit(caller.root, () => this.#allowed(caller));
    this.#expected.delete(device.token ?? "");
    device.token = randomToken();
    this.#expected.set(device.token, (ws) => this.#linked(device, ws));
    return Response.json({ token: device.token });
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const token = request.headers.authorization?.replace(/^Bearer /, "") ?? "";
    const accept: Accept = (use) =>
      this.#server.handleUpgrade(request, socket, head, (ws) => {
        if (this.#cluster) ws.ping(HEARTBEAT.payload);
        use(answerPings(ws));
      });
    socket.on("error", () => {});
    const [, route, kid = ""] = /^\/hub\/(to|trunk|link)\/([\w-]+)$/.exec(request.url ?? "") ?? [];
    const expected = this.#expected.get(token);
    if (route === "to") this.#connect(request, kid, token, socket, accept);
    else if (route === "trunk") this.#openTrunk(kid, sha256(token), socket, accept);
    else if (route === "link") this.#linkForCluster(kid, token, socket, accept);
    else if (request.url === "/hub/socket" && expected) {
      this.#expected.delete(token);
      accept(expected);
    } else refuse(socket, 403, "hub_refused", "this upgrade is not expected");
  }

  close(): void {
    clearInterval(this.#pingTimer);
    clearInterval(this.#heartbeatTimer);
    for (const socket of this.#forwarded) socket.destroy();
    for (const ws of this.#trunks.keys()) ws.terminate();
    for (const device of this.#devices.values()) this.#drop(device);
  }

  #admit(id: string, isAllowed: () => boolean): Device {
    const device: Device = this.#devices.get(id) ?? { id, isAllowed, answered: true, connections: new Map() };
    this.#devices.set(id, Object.assign(device, { isAllowed }));
    return device;
  }

  /** A device that another hub has pinned gets a link here, and nothing else. */
  #linkForCluster(kid: string, proof: string, socket: Duplex, accept: Accept): void {
    const { identity, journal } = this.deps;
    const carried = this.#cluster?.carried(kid);
    const isAllowed = (): boolean => {
      const now = this.#cluster?.carried(kid);
      return now !== undefined && this.#isOn(now.name);
    };
    if (!carried || !isAllowed() || !isLinkProof(carried.key, identity.jwk, proof)) {
      journal.refusals.count("hub_refused");
      return void refuse(socket, 403, "hub_refused", "this hub does not carry for that key");
    }
    accept((ws) => {
      journal.note({ kind: "service", event: "cluster link", detail: { name: carried.name, key: carried.key } });
      this.#linked(this.#admit(carried.id, isAllowed), ws);
    });
  }

  #linked(device: Device, ws: WebSocket): void {
    device.link?.terminate();
    this.#cluster?.setLinked(device.id, true);
    Object.assign(device, { link: ws, answered: true, tickets: undefined });
    const channels = new Channels(ws, LIMITS.linkChannels);
    const unlink = (): void => {
      if (device.link !== ws) return;
      Object.assign(device, { link: undefined, tickets: undefined });
      if (!this.#devices.get(device.id)?.link) this.#cluster?.setLinked(device.id, false);
    };
    ws.once("close", unlink).on("pong", () => {
      device.answered = true;
    });
    ws.on("message", (data, isBinary) => {
      if (device.link !== ws) return;
      device.answered = true;
      if (isBinary) return;
      const said = attempt(() => ticketsSchema.parse(JSON.parse(String(data))));
      if (!said) return ws.terminate();
      Object.assign(device, { tickets: said.tickets, channels: said.channels ? channels : undefined });
      if (!said.leaving) return;
      unlink();
      device.left?.terminate();
      device.left = ws;
      channels.end();
    });
  }

  /** The id under which a key's device is known, and the device if it has asked for a link here. */
  #find(kid: string): { id: string; device?: Device } {
    const peer = this.deps.pins.withId(kid);
    const id = this.#cluster?.carried(kid)?.id ?? (peer ? rootOf(peer) : kid);
    return { id, device: this.#devices.get(id) ?? (peer && this.#devices.get(rootOf(peer))) };
  }

  /** A ticket gets no more connections than remain free, so that its holder cannot shut the others out. */
  #hasRoom({ connections }: Device, holder: string): boolean {
    const held = [...connections.values()].filter((each) => each === holder).length;
    return held < LIMITS.hubConnections - connections.size && this.#connections < MAX_CONNECTIONS;
  }

  #count(device: Device, holder: string, connection: Duplex): void {
    this.#connections++;
    device.connections.set(connection, holder);
    connection.once("close", () => {
      this.#connections--;
      device.connections.delete(connection);
    });
  }

  /** It takes the ticket for any device that is linked here. Each channel then shows the ticket for its own. */
  #openTrunk(kid: string, holder: string, socket: Duplex, accept: Accept): void {
    if (!this.#find(kid).device?.tickets?.includes(holder))
      return void refuse(socket, 403, "hub_refused", "no device here knows that ticket");
    const held = [...this.#trunks.values()].filter((trunk) => trunk.holder === holder).length;
    if (held >= MAX_TRUNKS.each || this.#trunks.size >= MAX_TRUNKS.all)
      return void refuse(socket, 503, "hub_refused", FULL);
    accept((ws) => {
      const channels = new Channels(ws, LIMITS.trunkChannels, (channel, text) => this.#connectChannel(channel, text));
      this.#trunks.set(ws, { holder, channels });
      ws.once("close", () => this.#trunks.delete(ws));
    });
  }

  /** A refusal gives no reason, since the caller then tries a WebSocket of its own. */
  #connectChannel(ours: Duplex, text: string): void {
    const [kid = "", ticket = ""] = text.split(" ", 2);
    const [{ device }, holder] = [this.#find(kid), sha256(ticket)];
    const theirs = device?.tickets?.includes(holder) && this.#hasRoom(device, holder) && device.channels?.open();
    if (!device || !theirs) return void ours.destroy();
    this.#count(device, holder, ours);
    ours.pipe(theirs).pipe(ours);
  }

  #connect(request: IncomingMessage, kid: string, ticket: string, socket: Duplex, accept: Accept): void {
    const { id, device } = this.#find(kid);
    if (!device?.link || !device.tickets) return void this.#forward(request, id, socket);
    const holder = sha256(ticket);
    if (!device.tickets.includes(holder)) {
      const why = "the device does not know your ticket: it has removed your key, or the invitation expired long ago";
      return void refuse(socket, 403, "hub_refused", why);
    }
    if (!this.#hasRoom(device, holder)) return void refuse(socket, 503, "hub_refused", FULL);
    const token = randomToken();
    const timeout = setTimeout(() => refuse(socket, 504, "hub_offline", HUB_OFFLINE), LIMITS.connectMs);
    this.#count(device, holder, socket);
    socket.once("close", () => {
      clearTimeout(timeout);
      this.#expected.delete(token);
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

  async #forward(request: IncomingMessage, id: string, socket: Duplex): Promise<void> {
    const hubs = request.headers[FORWARDED_HEADER] ? [] : (this.#cluster?.locate(id) ?? []);
    if (hubs.length > 0 && this.#forwarded.size >= MAX_FORWARDED) return refuse(socket, 503, "hub_refused", FULL);
    this.#forwarded.add(socket.once("close", () => this.#forwarded.delete(socket)));
    if (!(await forward(request, socket, hubs))) refuse(socket, 503, "hub_offline", HUB_OFFLINE);
  }

  #review(): void {
    this.#cluster?.publish(
      this.deps.pins.all().filter((peer) => {
        const root = rootOf(peer);
        return this.#allowed({ name: peer.name, root, id: root, narrowed: [] });
      }),
    );
    for (const device of this.#devices.values()) if (!device.isAllowed()) this.#drop(device);
  }

  /** Sends new entries of the fleet's log down the links of its devices. */
  #tellFleet(entries: Entry[]): void {
    const { fleet, pins } = this.deps;
    const messages = entries.map((entry) => Buffer.from(JSON.stringify({ entry })));
    for (const key of messages.length > 0 ? fleet.devices.enrolments.keys() : []) {
      const { kid } = jwkOf(key);
      const peer = pins.withId(kid);
      const link = this.#devices.get(peer ? rootOf(peer) : kid)?.link;
      for (const message of messages) link?.send(message, { binary: false });
    }
  }

  #tellHubs(): void {
    const before = this.#hubs;
    this.#hubs = this.#cluster && encodeHubs(this.#cluster.hubs);
    if (this.#hubs === undefined || this.#hubs === before) return;
    for (const { link } of this.#devices.values()) link?.send(JSON.stringify({ hubs: this.#hubs }));
  }

  #allowed(caller: Caller): boolean {
    const { gate } = this.deps;
    const tools = gate.scopeOf(caller)?.tools ?? [];
    return listed(tools, hubLink.name) && this.#isOn(caller.name);
  }

  #isOn(name: string): boolean {
    const { gate, config } = this.deps;
    return !gate.deps.switches.ofCall(name, hubLink) && !policyRefusal(config.current.policy, hubLink);
  }

  /** Pings keep sockets open in NATs and proxies. Only a link must answer: the others may be under backpressure. */
  #ping(): void {
    for (const device of this.#devices.values()) {
      if (device.link && !device.answered) this.#drop(device);
      device.answered = false;
    }
    for (const [ws, { channels }] of this.#trunks) if (channels.size === 0) ws.terminate();
    for (const ws of this.#server.clients) ws.ping();
  }

  #drop(device: Device): void {
    for (const ws of [device.link, device.left]) ws?.terminate();
    for (const socket of device.connections.keys()) socket.destroy();
    this.#expected.delete(device.token ?? "");
    this.#devices.delete(device.id);
  }
}

function refuse(socket: Duplex, status: number, code: string, detail: string): void {
  const body = JSON.stringify({ title: STATUS_CODES[status], status, code, detail });
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\ncontent-type: application/problem+json`;
  socket.end(`${head}\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`, () => socket.destroy());
}
