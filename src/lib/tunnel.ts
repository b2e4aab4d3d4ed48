// Carries many TCP connections over one, each with its own backpressure and half-close, as ssh's channels do.
// HTTP/2 would serve, but over a stream that is not a socket, Node's ends the process on a failed assertion.
//
// A frame is a type (1 byte), a channel (4), a number (4) and, for DATA and RESET, that many bytes.
import type { Socket } from "node:net";
import { type Duplex, Writable } from "node:stream";

/** A CREDIT lets the other end send that much more. A RESET's bytes say why the connection failed, or are absent. */
const [OPEN, DATA, CREDIT, END, RESET, PING] = [1, 2, 3, 4, 5, 6];
const HEAD_BYTES = 9;
const MAX_PAYLOAD_BYTES = 64 * 1024;
/** Counted for each DATA frame, so that a window also bounds the number of small writes that wait. */
const FRAME_COST = 256;
/** DATA waits for the wire. Only an end that has stopped reading lets other frames pile up to this. */
const MAX_UNSENT_BYTES = 24 * 1024 * 1024;
const PING_MS = 15_000;
const SILENCE_MS = 60_000;

interface Channel {
  /** Absent while the accepting end is still dialling. */
  socket?: Socket;
  /** What this end may still send, and what the other may. The last frame may overdraw either. */
  credit: number;
  granted: number;
  /** The other end has sent all. */
  isEnded?: true;
  /** Goes on with a write that waits for credit or for the wire. */
  resume?(): void;
}

interface TunnelOptions {
  /** How much of one connection is held here while its socket takes nothing. */
  windowBytes: number;
  /** Dials for a connection that the other end opens. It must bound how many it takes. */
  accept?(): Promise<Socket>;
  /** Gets the message of the other end's failed `accept`. */
  refused?(reason: string): void;
}

/** So that a cut transfer never looks complete. A socket that has shut down, with all written, cannot be reset. */
export const reset = (socket: Socket): void =>
  void (socket.writableEnded && socket.writableLength === 0
    ? socket.destroy()
    : socket.destroyed || socket.resetAndDestroy());

export class Tunnel {
  /** Resolves when the wire has closed, and with it every connection. */
  readonly closed: Promise<void>;
  readonly #channels = new Map<number, Channel>();
  #next = 0;
  #unread: Buffer = Buffer.alloc(0);

  constructor(
    private readonly wire: Duplex,
    private readonly options: TunnelOptions,
  ) {
    const close = (): void => void wire.destroy();
    const silence = setTimeout(close, SILENCE_MS);
    const pings = setInterval(() => this.#send(PING, 0), PING_MS);
    this.closed = new Promise((resolve) =>
      wire.once("close", () => {
        clearTimeout(silence);
        clearInterval(pings);
        for (const id of this.#channels.keys()) this.#drop(id);
        resolve();
      }),
    );
    wire.on("error", close).on("end", close);
    wire.on("drain", () => [...this.#channels.values()].map((channel) => channel.resume?.()));
    wire.on("data", (chunk: Buffer) => {
      silence.refresh();
      if (!this.#read(chunk)) close();
    });
  }

  /** Has the other end dial, and joins this socket to that one. */
  open(socket: Socket): void {
    if (this.wire.destroyed) return void reset(socket);
    const id = this.#next++ >>> 0;
    this.#channels.set(id, { credit: 0, granted: 0 });
    this.#send(OPEN, id);
    this.#join(id, socket);
  }

  #join(id: number, socket: Socket): void {
    const channel = this.#channels.get(id);
    socket.on("error", () => {});
    if (!channel || channel.socket) return void reset(socket);
    if (socket.destroyed) return void this.#fail(id);
    channel.socket = Object.assign(socket, { allowHalfOpen: true });
    const sink = new Writable({
      write: (chunk: Buffer, _, done) => this.#write(id, channel, chunk, done),
      final: (done) => {
        this.#send(END, id);
        if (socket.closed) this.#channels.delete(id);
        done();
      },
    });
    socket.once("close", () => {
      if (!socket.readableEnded || !socket.writableFinished) this.#fail(id);
      else if (sink.writableFinished) this.#channels.delete(id);
    });
    socket.pipe(sink);
    if (channel.isEnded) socket.end();
    this.#grant(id, channel, this.options.windowBytes);
  }

  #write(id: number, channel: Channel, chunk: Buffer, done: () => void): void {
    channel.resume = undefined;
    for (let rest = chunk; rest.length > 0; rest = rest.subarray(MAX_PAYLOAD_BYTES)) {
      if (channel.credit <= 0 || this.wire.writableNeedDrain) {
        channel.resume = () => this.#write(id, channel, rest, done);
        return;
      }
      const payload = rest.subarray(0, MAX_PAYLOAD_BYTES);
      channel.credit -= payload.length + FRAME_COST;
      this.#send(DATA, id, payload.length, payload);
    }
    // To the back of the queue, so that a busy connection does not keep the wire from the others.
    if (this.#channels.get(id) === channel && this.#channels.delete(id)) this.#channels.set(id, channel);
    done();
  }

  #grant(id: number, channel: Channel, bytes: number): void {
    channel.granted += bytes;
    this.#send(CREDIT, id, bytes);
  }

  #fail(id: number, reason = ""): void {
    const payload = Buffer.from(reason).subarray(0, MAX_PAYLOAD_BYTES);
    if (this.#channels.has(id)) this.#send(RESET, id, payload.length, payload);
    this.#drop(id);
  }

  #drop(id: number): void {
    const socket = this.#channels.get(id)?.socket;
    this.#channels.delete(id);
    if (socket) reset(socket);
  }

  #send(type: number, id: number, number = 0, payload?: Buffer): void {
    const frame = Buffer.allocUnsafe(HEAD_BYTES + (payload?.length ?? 0));
    frame.writeUInt8(type, 0);
    frame.writeUInt32BE(id, 1);
    frame.writeUInt32BE(number, 5);
    payload?.copy(frame, HEAD_BYTES);
    if (this.wire.writableLength > MAX_UNSENT_BYTES) this.wire.destroy();
    else this.wire.write(frame);
  }

  /** Returns false if the other end has broken the protocol. */
  #read(chunk: Buffer): boolean {
    let bytes = this.#unread.length > 0 ? Buffer.concat([this.#unread, chunk]) : chunk;
    while (bytes.length >= HEAD_BYTES && !this.wire.destroyed) {
      const [type, id, number] = [bytes.readUInt8(0), bytes.readUInt32BE(1), bytes.readUInt32BE(5)];
      const size = HEAD_BYTES + (type === DATA || type === RESET ? number : 0);
      if (size > HEAD_BYTES + MAX_PAYLOAD_BYTES) return false;
      if (bytes.length < size) break;
      if (!this.#take(type, id, number, bytes.subarray(HEAD_BYTES, size))) return false;
      bytes = bytes.subarray(size);
    }
    this.#unread = bytes;
    return true;
  }

  #take(type: number, id: number, number: number, payload: Buffer): boolean {
    const channel = this.#channels.get(id);
    if (type === OPEN) {
      if (channel || !this.options.accept) return false;
      this.#channels.set(id, { credit: 0, granted: 0 });
      this.options.accept().then(
        (socket) => this.#join(id, socket),
        (error: Error) => this.#fail(id, error.message),
      );
    } else if (!channel) {
      // A frame may cross the RESET of its channel.
      return type > OPEN && type <= PING;
    } else if (type === DATA) {
      if (channel.granted <= 0) return false;
      const cost = payload.length + FRAME_COST;
      channel.granted -= cost;
      // A copy, since a slice would keep the whole chunk in memory.
      channel.socket?.write(Buffer.from(payload), () => this.#grant(id, channel, cost));
    } else if (type === CREDIT) {
      channel.credit += number;
      channel.resume?.();
    } else if (type === END) {
      channel.isEnded = true;
      channel.socket?.end();
    } else if (type === RESET) {
      if (number > 0) this.options.refused?.(payload.toString());
      this.#drop(id);
    } else return type === PING;
    return true;
  }
}
