// Replaces known secret values in text, in JSON and in streams of bytes.

/** Anything shorter turns up in ordinary text, which redacting it would wreck. */
export const MIN_REDACTED_LENGTH = 6;

/**
 * A value in Base64 and Base64url: alone, and inside longer data such as a Basic credential. There it may start at
 * any of the three places in a group of bytes, and the characters at its edges also depend on its neighbours.
 */
function inBase64(value: string): string[] {
  const bytes = Buffer.from(value);
  return (["base64", "base64url"] as const).flatMap((encoding) => [
    bytes.toString(encoding),
    ...[0, 1, 2].map((before) =>
      Buffer.concat([Buffer.alloc(before), bytes])
        .toString(encoding)
        .slice(Math.ceil((before * 4) / 3), Math.floor(((before + bytes.length) * 4) / 3)),
    ),
  ]);
}

/** A stream is searched as Latin-1, which keeps every byte. There a value stands as its bytes in UTF-8. */
const asBytes = (value: string): string => Buffer.from(value).toString("latin1");

export class Redactor {
  /** Each encoded form of each secret, longest first, with the name of the secret. */
  #encodings: [string, string][] = [];

  constructor(secrets: Iterable<readonly [name: string, value: string]> = []) {
    this.replaceSecrets(secrets);
  }

  replaceSecrets(secrets: Iterable<readonly [name: string, value: string]>): void {
    this.#encodings = [...secrets]
      .filter(([, value]) => value.length >= MIN_REDACTED_LENGTH)
      .flatMap(([name, value]) => {
        const inJson = JSON.stringify(value).slice(1, -1);
        const inTerminal = asBytes(value).replaceAll("\n", "\r\n");
        const forms = [value, inTerminal, asBytes(value), encodeURIComponent(value), inJson, ...inBase64(value)];
        return [...new Set(forms)].map((encoded): [string, string] => [encoded, name]);
      })
      .sort(([a], [b]) => b.length - a.length);
  }

  /** One that redacts what these two do now. */
  with(other: Redactor | undefined): Redactor {
    if (!other) return this;
    const both = new Redactor();
    both.#encodings = [...this.#encodings, ...other.#encodings].sort(([a], [b]) => b.length - a.length);
    return both;
  }

  redact(text: string): string {
    return this.#encodings.reduce((rest, [encoded, name]) => rest.replaceAll(encoded, `[secret ${name}]`), text);
  }

  /** A JSON value with every string in it redacted. */
  redactJson<T>(value: T): T {
    if (this.#encodings.length === 0) return value;
    const text = JSON.stringify(value);
    if (!this.#encodings.some(([encoded]) => text.includes(JSON.stringify(encoded).slice(1, -1)))) return value;
    return JSON.parse(text, (_, inner) => {
      if (typeof inner === "string") return this.redact(inner);
      if (typeof inner !== "object" || inner === null || Array.isArray(inner)) return inner;
      return Object.fromEntries(Object.entries(inner).map(([key, member]) => [this.redact(key), member]));
    });
  }

  /** How many characters at the end of a text could be the start of a secret. */
  #partialMatchLength(text: string): number {
    let start = text.length;
    for (const [encoded] of this.#encodings) {
      const first = encoded.charAt(0);
      let at = text.indexOf(first, text.length - encoded.length + 1);
      while (at >= 0 && at < start && !encoded.startsWith(text.slice(at))) at = text.indexOf(first, at + 1);
      if (at >= 0 && at < start) start = at;
    }
    return text.length - start;
  }

  /** Splits a stream's text into a redacted part that is safe to send, and a rest to prepend to the next chunk. */
  redactStart(text: string): [shown: string, held: string] {
    let cut = text.length - this.#partialMatchLength(text);
    // A complete secret across the cut is held back too: it may turn out to be the start of a longer one.
    for (let before = -1; cut !== before; ) {
      before = cut;
      for (const [encoded] of this.#encodings) {
        const at = text.indexOf(encoded, cut - encoded.length + 1);
        if (at >= 0 && at < cut) cut = at;
      }
    }
    return [this.redact(text.slice(0, cut)), text.slice(cut)];
  }
}

/** Redacts one stream of bytes, also where a secret lies across two chunks. */
export class StreamRedactor {
  /** Whether it has replaced anything. */
  changed = false;
  #held = "";

  constructor(private readonly redactor: Redactor) {}

  /** What can be passed on now. An end that may be the start of a secret is held back. */
  push(chunk: Buffer): Buffer {
    const text = this.#held + chunk.toString("latin1");
    const [shown, held] = this.redactor.redactStart(text);
    this.#held = held;
    this.changed ||= shown !== text.slice(0, text.length - held.length);
    return Buffer.from(shown, "latin1");
  }

  /** What was held back. */
  end(): Buffer {
    const shown = this.redactor.redact(this.#held);
    this.changed ||= shown !== this.#held;
    this.#held = "";
    return Buffer.from(shown, "latin1");
  }
}
