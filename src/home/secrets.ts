import { Failure } from "../lib/errors.ts";
import { namesIn, readText, removeFile, writeAtomic } from "../lib/fs/files.ts";
import { checkedName, type Home, NAME } from "./home.ts";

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

/** The stored secrets: one private file each, holding the bare value. */
export class Secrets {
  readonly #values = new Map<string, string>();
  /** Each encoded form of each secret, longest first, with the name of the secret. */
  #encodings: [string, string][] = [];

  constructor(private readonly home: Home) {
    for (const name of namesIn(home.certs("secrets")).filter((name) => NAME.test(name))) {
      this.#values.set(name, readText(home.certs("secrets", name)) ?? "");
    }
    this.#reindex();
  }

  names(): string[] {
    return [...this.#values.keys()];
  }

  get(name: string): string {
    const value = this.#values.get(name);
    if (value !== undefined) return value;
    throw new Failure(
      "secret_missing",
      `There is no secret "${name}". The operator stores it with: postern secret set ${name}`,
    );
  }

  set(name: string, value: string): void {
    writeAtomic(this.home.certs("secrets", checkedName("secret", name)), value);
    this.#values.set(name, value);
    this.#reindex();
  }

  remove(name: string): void {
    this.get(name);
    removeFile(this.home.certs("secrets", name));
    this.#values.delete(name);
    this.#reindex();
  }

  redact(text: string): string {
    return this.#encodings.reduce((rest, [encoded, name]) => rest.replaceAll(encoded, `[secret ${name}]`), text);
  }

  /** For text that is shown line by line: also redacts each single line of a multi-line secret. */
  redactLine(line: string): string {
    const parts = [...this.#values].flatMap(([name, value]) =>
      value.split("\n").map((part) => [part.trim(), name] as const),
    );
    return parts
      .filter(([part]) => part.length >= MIN_REDACTED_LENGTH)
      .reduce((rest, [part, name]) => rest.replaceAll(part, `[secret ${name}]`), this.redact(line));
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
    for (let length = Math.min(text.length, (this.#encodings[0]?.[0].length ?? 0) - 1); length > 0; length--) {
      const end = text.slice(-length);
      if (this.#encodings.some(([encoded]) => encoded.length > length && encoded.startsWith(end))) return length;
    }
    return 0;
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

  #reindex(): void {
    this.#encodings = [...this.#values]
      .filter(([, value]) => value.length >= MIN_REDACTED_LENGTH)
      .flatMap(([name, value]) => {
        const forms = [value, encodeURIComponent(value), JSON.stringify(value).slice(1, -1), ...inBase64(value)];
        return [...new Set(forms)].map((encoded): [string, string] => [encoded, name]);
      })
      .sort(([a], [b]) => b.length - a.length);
  }
}
