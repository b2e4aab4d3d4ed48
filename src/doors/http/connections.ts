// Shares the port fairly among its clients, so that none can keep another out.
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { FairLru } from "./fair-lru.ts";
import { FairScheduler } from "./fair-scheduler.ts";

/** Connections on which no request has been admitted yet, shared by address. */
const MAX_ANONYMOUS = 1024;
/** The others, shared by key. */
const MAX_AUTHENTICATED = 1024;
/** Requests sent on one connection ahead of their answers. */
const MAX_PIPELINED = 32;
/** How many requests start in one turn of the event loop: from a key's queue, and from each anonymous queue. */
const STARTS_PER_TURN = { key: 16, anonymous: 4 };
/** A real caller is admitted within this many requests: it first needs one for the card, and one for the epoch. */
const FIRST_REQUESTS = 4;

interface Connection {
  socket: Socket;
  unanswered: number;
  anonymousRequests: number;
}

const endpointsOf = ({ localAddress, localPort, remoteAddress, remotePort }: Socket): string =>
  `${localAddress} ${localPort} ${remoteAddress} ${remotePort}`;

export class Connections {
  /** How many requests are being answered. */
  busy = 0;
  /** Under TLS, requests come on another socket object than the accepted one. The two have the same endpoints. */
  readonly #byEndpoints = new Map<string, Connection>();
  readonly #bySocket = new WeakMap<Socket, Connection>();
  readonly #anonymous = new FairLru<Connection>(MAX_ANONYMOUS);
  readonly #authenticated = new FairLru<Connection>(MAX_AUTHENTICATED, ({ unanswered }) => unanswered > 0);
  readonly #scheduler = new FairScheduler<Connection>();

  accept(socket: Socket): void {
    const [connection, endpoints] = [{ socket, unanswered: 0, anonymousRequests: 0 }, endpointsOf(socket)];
    this.#bySocket.set(socket, connection);
    this.#byEndpoints.set(endpoints, connection);
    socket.once("close", () => {
      this.forget(socket);
      if (this.#byEndpoints.get(endpoints) === connection) this.#byEndpoints.delete(endpoints);
    });
    this.#anonymous.add(connection, socket.remoteAddress ?? "")?.socket.destroy();
  }

  /** Counts the connection against a pinned key, once a request of that key has been admitted on it. */
  assign(socket: Socket, root: string): void {
    const connection = this.#of(socket);
    if (!this.#anonymous.has(connection) && !this.#authenticated.has(connection)) return;
    this.#anonymous.delete(connection);
    this.#authenticated.add(connection, root)?.socket.destroy();
  }

  /** For a connection that has ended, or that the hub has taken over and counts itself. */
  forget(socket: Socket): void {
    const connection = this.#of(socket);
    for (const table of [this.#anonymous, this.#authenticated]) table.delete(connection);
    this.#scheduler.leave(connection);
  }

  /** Calls `answer` when it is the request's turn: one at a time on each connection. */
  serve({ socket }: IncomingMessage, response: ServerResponse, answer: () => void): void {
    const connection = this.#of(socket);
    if (++connection.unanswered > MAX_PIPELINED) return void socket.destroy();
    const start = (): void => {
      if (socket.destroyed) return;
      this.busy++;
      response.once("close", () => {
        this.busy--;
        connection.unanswered--;
      });
      answer();
    };
    // A pipelined response gets the socket only once the one before it has ended.
    if (response.socket) this.#enqueue(connection, start);
    else response.once("socket", () => queueMicrotask(() => this.#enqueue(connection, start)));
  }

  #of(socket: Socket): Connection {
    const found = this.#bySocket.get(socket) ?? this.#byEndpoints.get(endpointsOf(socket));
    const connection = found ?? { socket, unanswered: 0, anonymousRequests: 0 };
    this.#bySocket.set(socket, connection);
    return connection;
  }

  #enqueue(connection: Connection, start: () => void): void {
    // A connection through a hub has no port here, and is counted by its link.
    const owner = connection.socket.localPort === undefined ? "hub" : this.#authenticated.ownerOf(connection);
    if (owner) return void this.#scheduler.join(owner, STARTS_PER_TURN.key, connection, start);
    // A connection's first few requests have a queue of their own, so that a flood does not delay a new caller.
    const queue = connection.anonymousRequests++ < FIRST_REQUESTS ? "early" : "late";
    this.#scheduler.join(queue, STARTS_PER_TURN.anonymous, connection, start);
  }
}
