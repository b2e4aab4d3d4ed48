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
  readonly #home: Home;
  readonly #values = new Map<string, string>();
  /** Each spelling of a secret, longest first, with its name. */
  #spellings: [string, string][] = [];

  constructor(home: Home) {
    this.#home = home;
    for (const name of namesIn(home.certs("secrets")).filter((name) => NAME.test(name))) {
      this.#values.set(name, readText(home.certs("secrets", name)) ?? "");
    }
    this.#spell();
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
    writeAtomic(this.#home.certs("secrets", checkedName("secret", name)), value);
    this.#values.set(name, value);
    this.#spell();
  }

  remove(name: string): void {
    this.get(name);
    removeFile(this.#home.certs("secrets", name));
    this.#values.delete(name);
    this.#spell();
  }

  redact(text: string): string {
    return this.#spellings.reduce((rest, [spelling, name]) => rest.replaceAll(spelling, `[secret ${name}]`), text);
  }

  /** For text that is shown line by line: each line of a secret goes too. */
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
    if (this.#spellings.length === 0) return value;
    const text = JSON.stringify(value);
    if (!this.#spellings.some(([spelling]) => text.includes(JSON.stringify(spelling).slice(1, -1)))) return value;
    return JSON.parse(text, (_, inner) => {
      if (typeof inner === "string") return this.redact(inner);
      if (typeof inner !== "object" || inner === null || Array.isArray(inner)) return inner;
      return Object.fromEntries(Object.entries(inner).map(([key, member]) => [this.redact(key), member]));
    });
  }

  /** How many characters at the end of a text could be the start of a secret. */
  #openEnd(text: string): number {
    for (let length = Math.min(text.length, (this.#spellings[0]?.[0].length ?? 0) - 1); length > 0; length--) {
      const end = text.slice(-length);
      if (this.#spellings.some(([spelling]) => spelling.length > length && spelling.startsWith(end))) return length;
    }
    return 0;
  }

  /** Splits a stream's text into what can go out now, redacted, and the rest, which waits for the next piece. */
  redactStart(text: string): [shown: string, held: string] {
    let cut = text.length - this.#openEnd(text);
    // A whole secret across the cut waits too: it may turn out to be the start of a longer one.
    for (let before = -1; cut !== before; ) {
      before = cut;
      for (const [spelling] of this.#spellings) {
        const at = text.indexOf(spelling, cut - spelling.length + 1);
        if (at >= 0 && at < cut) cut = at;
      }
    }
    return [this.redact(text.slice(0, cut)), text.slice(cut)];
  }

  #spell(): void {
    this.#spellings = [...this.#values]
      .filter(([, value]) => value.length >= MIN_REDACTED_LENGTH)
      .flatMap(([name, value]) => {
        const spellings = new Set([
          value,
          encodeURIComponent(value),
          JSON.stringify(value).slice(1, -1),
          ...inBase64(value),
        ]);
        return [...spellings].map((spelling): [string, string] => [spelling, name]);
      })
      .sort(([a], [b]) => b.length - a.length);
  }
}
