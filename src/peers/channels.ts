// Many byte streams in the binary messages of one WebSocket, so that each needs no connection and handshake of its own.
//
// A message is a type (1 byte), a channel's number (4 bytes) and a payload. Only one end opens channels. Each has its
// own window, so the WebSocket is never paused, and a slow reader holds up no other channel.
import { Duplex } from "node:stream";
import type { WebSocket } from "ws";

const [OPEN, DATA, ACK, CLOSE] = [1, 2, 3, 4];
const HEADER_BYTES = 5;
const MAX_DATA_BYTES = 16 * 1024;
/** The window counts messages, since a short one can keep as much memory in use as a long one. */
const WINDOW = 8;
/** How many messages one ACK says have been read. */
const ACK_COUNT = WINDOW / 2;
/** What a message that waits to be sent is taken to cost, besides its payload. */
const OVERHEAD_BYTES = 512;
/**
 * A channel waits for each DATA to leave before it sends the next. Beside it may wait an OPEN, two ACKs and a CLOSE,
 * and as much again of the closed channel whose place it took.
 */
const MAX_UNSENT_BYTES_EACH = 2 * (MAX_DATA_BYTES + 5 * OVERHEAD_BYTES);

const NOTHING = Buffer.alloc(0);

type Send = (type: number, payload?: Buffer, onSent?: () => void) => void;

class Channel extends Duplex {
  #credit = WINDOW;
  #unacknowledged = 0;
  #blockedWrite: (() => void) | undefined;
  #hasSentClose = false;

  constructor(private readonly send: Send) {
    super({ allowHalfOpen: false, highWaterMark: 1 });
    this.on("error", () => {});
  }

  /** Returns whether the message keeps to the protocol. */
  receive(type: number, payload: Buffer): boolean {
    if (type === DATA) {
      if (++this.#unacknowledged > WINDOW || payload.length > MAX_DATA_BYTES) return false;
      if (!this.#hasSentClose) this.push(payload);
      return true;
    }
    if (type === ACK) this.#credit += ACK_COUNT;
    else if (type === CLOSE) {
      this.#sendClose();
      // What came before it can still be read.
      this.push(null);
    } else return false;
    const write = this.#blockedWrite;
    this.#blockedWrite = undefined;
    write?.();
    return true;
  }

  override _read(): void {
    for (; this.#unacknowledged >= ACK_COUNT && !this.#hasSentClose; this.#unacknowledged -= ACK_COUNT) this.send(ACK);
  }

  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    if (chunk.length === 0 || this.#hasSentClose) done();
    else if (this.#credit === 0) this.#blockedWrite = () => this._write(chunk, encoding, done);
    else {
      this.#credit--;
      this.send(DATA, chunk.subarray(0, MAX_DATA_BYTES), () =>
        this._write(chunk.subarray(MAX_DATA_BYTES), encoding, done),
      );
    }
  }

  override _writev(writes: { chunk: Buffer }[], done: () => void): void {
    this._write(Buffer.concat(writes.map(({ chunk }) => chunk)), "binary", done);
  }

  override _final(done: () => void): void {
    done();
    this.destroy();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#sendClose();
    done(error);
  }

  #sendClose(): void {
    if (!this.#hasSentClose) this.send(CLOSE);
    this.#hasSentClose = true;
  }
}

export class Channels {
  /** Each stays until the other end has closed it too, so opening and closing fast cannot bury that end in work. */
  readonly #open = new Map<number, Channel>();
  #lastNumber = 0;
  #unsentBytes = 0;
  #isEnding = false;

  /** `onOpen` takes a channel that the other end opens, with the text that it gave. To refuse it, destroy it. */
  constructor(
    private readonly ws: WebSocket,
    private readonly max: number,
    private readonly onOpen?: (channel: Duplex, text: string) => void,
  ) {
    ws.on("message", (data: Buffer, isBinary) => {
      if (isBinary && ws.readyState === ws.OPEN && !this.#receive(data)) ws.terminate();
    });
    ws.once("close", () => {
      for (const channel of this.#open.values()) channel.receive(CLOSE, NOTHING);
      this.#open.clear();
    });
  }

  get size(): number {
    return this.#open.size;
  }

  get #hasRoom(): boolean {
    return this.size < this.max && !this.#isEnding && this.ws.readyState === this.ws.OPEN;
  }

  /** Undefined if there is no room. It can be written to at once, and ends if the other end refuses it. */
  open(text = ""): Duplex | undefined {
    if (!this.#hasRoom || this.#lastNumber === 2 ** 32 - 1) return undefined;
    this.#send(++this.#lastNumber, OPEN, Buffer.from(text));
    return this.#add(this.#lastNumber);
  }

  /** Takes no new channel, and ends the WebSocket after the last. */
  end(): void {
    this.#isEnding = true;
    if (this.size === 0) this.ws.close();
  }

  #add(number: number): Channel {
    const channel = new Channel((...message) => this.#send(number, ...message));
    this.#open.set(number, channel);
    return channel;
  }

  #receive(message: Buffer): boolean {
    if (message.length < HEADER_BYTES) return false;
    const [type, number, payload] = [message.readUInt8(0), message.readUInt32BE(1), message.subarray(HEADER_BYTES)];
    const channel = this.#open.get(number);
    if (type === OPEN) {
      if (channel || !this.onOpen) return false;
      if (this.#hasRoom) this.onOpen(this.#add(number), String(payload));
      else this.#send(number, CLOSE);
      return true;
    }
    const isValid = channel?.receive(type, payload) ?? true;
    if (type === CLOSE && this.#open.delete(number) && this.#isEnding) this.end();
    return isValid;
  }

  #send(number: number, type: number, payload: Buffer = NOTHING, onSent?: () => void): void {
    const message = Buffer.allocUnsafe(HEADER_BYTES + payload.length);
    payload.copy(message, message.writeUInt32BE(number, message.writeUInt8(type)));
    const cost = payload.length + OVERHEAD_BYTES;
    this.#unsentBytes += cost;
    // The other end goes on sending, but does not read.
    if (this.#unsentBytes > this.max * MAX_UNSENT_BYTES_EACH) this.ws.terminate();
    this.ws.send(message, () => {
      this.#unsentBytes -= cost;
      onSent?.();
    });
  }
}
