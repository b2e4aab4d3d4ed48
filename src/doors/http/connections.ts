// Shares the port among its clients, so that none can keep another out.
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { FairLru } from "./fair-lru.ts";
import { FairScheduler } from "./fair-scheduler.ts";

/** Connections on which no request has been let in yet, shared by address. */
const MAX_STRANGERS = 1024;
/** The others, shared by key. */
const MAX_KNOWN = 1024;
/** Requests sent on one connection ahead of their answers. */
const MAX_PIPELINED = 32;
/** How many requests start in one turn of the event loop: of one key, and of each line of strangers. */
const A_TURN = { key: 16, strangers: 4 };
/** A good caller is let in by then: it needs a request for the card, and one for the epoch. */
const FIRST_REQUESTS = 4;

/** The connection that was accepted, also where TLS lies over it. */
const beneath = (socket: Duplex): Duplex => (socket as { _parent?: Duplex })._parent ?? socket;

export class Connections {
  /** How many requests are being answered. */
  busy = 0;
  readonly #unanswered = new WeakMap<Duplex, number>();
  readonly #strangers = new FairLru<Duplex>(MAX_STRANGERS);
  readonly #known = new FairLru<Duplex>(MAX_KNOWN, (socket) => Boolean(this.#unanswered.get(socket)));
  readonly #lines = new FairScheduler<Duplex>();
  readonly #asked = new WeakMap<Duplex, number>();

  accept(socket: Socket): void {
    socket.once("close", () => this.forget(socket));
    this.#strangers.add(socket, socket.remoteAddress ?? "")?.destroy();
  }

  /** A request of this pinned key was let in on the connection. */
  vouch(socket: Duplex, root: string): void {
    const accepted = beneath(socket);
    if (!this.#strangers.has(accepted) && !this.#known.has(accepted)) return;
    this.#strangers.delete(accepted);
    this.#known.add(accepted, root)?.destroy();
  }

  /** For a connection that has ended, or that the hub has taken and counts itself. */
  forget(socket: Duplex): void {
    for (const table of [this.#strangers, this.#known]) table.delete(beneath(socket));
    this.#lines.leave(beneath(socket));
  }

  /** Calls `answer` when it is the request's turn: one at a time on each connection. */
  serve(request: IncomingMessage, response: ServerResponse, answer: () => void): void {
    const socket = beneath(request.socket);
    const count = (change: number): number => {
      const unanswered = (this.#unanswered.get(socket) ?? 0) + change;
      this.#unanswered.set(socket, unanswered);
      return unanswered;
    };
    if (count(1) > MAX_PIPELINED) return void request.socket.destroy();
    const start = (): void => {
      if (request.socket.destroyed) return;
      this.busy++;
      response.once("close", () => {
        this.busy--;
        count(-1);
      });
      answer();
    };
    if (response.socket) this.#lineUp(socket, start);
    else response.once("socket", () => queueMicrotask(() => this.#lineUp(socket, start)));
  }

  /** A stranger's first few requests have a line of their own, apart from the floods. */
  #lineUp(socket: Duplex, start: () => void): void {
    if (this.#strangers.has(socket)) {
      const asked = this.#asked.get(socket) ?? 0;
      this.#asked.set(socket, asked + 1);
      this.#lines.join(asked < FIRST_REQUESTS ? "early" : "late", A_TURN.strangers, socket, start);
    } else {
      // A connection through a hub is counted by its link, and has no owner here.
      this.#lines.join(this.#known.ownerOf(socket) ?? "carried", A_TURN.key, socket, start);
    }
  }
}
