// The newest messages of one stream, in memory that is allocated once. A busy source leaves no long-lived garbage.

const MAX_MESSAGES = 50_000;
const MAX_BYTES = 4 * 2 ** 20;

export interface Message {
  /** When it arrived, in milliseconds since 1970. */
  time: number;
  /** Empty unless the source has topics. */
  topic: string;
  text: string;
  /** postern wrote it, to mark a gap. */
  isNote?: boolean;
}

export class Ring {
  /** The number of the oldest message that is kept, and of the next one to come. */
  first = 0;
  end = 0;
  readonly #bytes = Buffer.allocUnsafeSlow(MAX_BYTES);
  /** Where each message starts, counted in all the bytes that were ever written. */
  readonly #starts = new Float64Array(MAX_MESSAGES);
  readonly #times = new Float64Array(MAX_MESSAGES);
  readonly #lengths = new Uint32Array(MAX_MESSAGES);
  readonly #topicLengths = new Uint32Array(MAX_MESSAGES);
  readonly #notes = new Uint8Array(MAX_MESSAGES);
  #written = 0;

  push({ time, topic, text, isNote }: Message): void {
    const whole = topic + text;
    const [length, room] = [Buffer.byteLength(whole), MAX_BYTES - (this.#written % MAX_BYTES)];
    // A message never wraps around the end.
    const start = this.#written + (length > room ? room : 0);
    this.#written = start + length;
    const isOverwritten = (): boolean =>
      this.end - this.first >= MAX_MESSAGES ||
      this.#written - (this.#starts[this.first % MAX_MESSAGES] as number) > MAX_BYTES;
    while (this.first < this.end && isOverwritten()) this.first++;
    const slot = this.end++ % MAX_MESSAGES;
    this.#bytes.write(whole, start % MAX_BYTES);
    this.#starts[slot] = start;
    this.#times[slot] = time;
    this.#lengths[slot] = length;
    this.#topicLengths[slot] = topic.length;
    this.#notes[slot] = isNote ? 1 : 0;
  }

  /** `number` must be at least `first`, and below `end`. */
  at(number: number): Message {
    const slot = number % MAX_MESSAGES;
    const start = (this.#starts[slot] as number) % MAX_BYTES;
    const whole = this.#bytes.toString("utf8", start, start + (this.#lengths[slot] as number));
    const [time, split] = [this.#times[slot] as number, this.#topicLengths[slot]];
    return { time, topic: whole.slice(0, split), text: whole.slice(split), isNote: this.#notes[slot] === 1 };
  }
}
