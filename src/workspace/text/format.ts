// How a file's bytes spell text: a byte-order mark decides, else the caller's `encoding`, else UTF-8.
import { TextDecoder as Decoder, getBOMEncoding, normalizeEncoding } from "@exodus/bytes/encoding.js";
import { createMultibyteEncoder } from "@exodus/bytes/multi-byte.js";
import { createSinglebyteEncoder } from "@exodus/bytes/single-byte.js";
import { Failure } from "../../lib/errors.ts";

/** In these, a byte from the middle of a character can also be the start of another, or one by itself. */
const MULTIBYTE = ["big5", "euc-kr", "euc-jp", "shift_jis", "gbk", "gb18030"];

/** The other two cannot be read from the middle. */
export const isEncoding = (label: string): boolean =>
  ![null, "replacement", "iso-2022-jp"].includes(normalizeEncoding(label));

export const NAME_ENCODING = 'Give `encoding`, such as "latin1", "windows-1251", "shift_jis" or "utf-16le".';

export class Format {
  readonly encoding: string;
  /** The length of the byte-order mark. */
  readonly start: number;
  /** Bytes in a code unit. */
  readonly width: 1 | 2;
  /** What ends a line: LF, as for grep and compilers, unless the head has only CRs. */
  readonly newline: "\n" | "\r";
  /** Neither a mark nor the caller named the encoding. */
  readonly assumed: boolean;
  readonly #head: string;
  readonly #decoder: { decode(bytes: Uint8Array): string };

  constructor(head: Buffer, label?: string) {
    const marked = getBOMEncoding(head);
    this.encoding = marked ?? normalizeEncoding(label ?? "utf-8") ?? "utf-8";
    this.assumed = !marked && label === undefined;
    this.width = this.encoding.startsWith("utf-16") ? 2 : 1;
    this.start = marked ? (this.width === 2 ? 2 : 3) : 0;
    this.#head = this.units(head);
    // A CR at the very end may be half of a CRLF.
    this.newline = !this.#head.includes("\n") && this.#head.slice(0, -1).includes("\r") ? "\r" : "\n";
    this.#decoder = this.decoder(false);
  }

  /** The ending that all lines of the head share, else LF. */
  get ending(): string {
    return this.#head.includes("\n") && !/(?<!\r)\n/.test(this.#head) ? "\r\n" : this.newline;
  }

  /** A power cut leaves NULs in a log, so it takes other control bytes too. */
  get binary(): boolean {
    if (!this.assumed || !this.#head.includes("\0")) return false;
    const rest = this.#head.slice(0, 4096).replaceAll("\0", "");
    return [...rest].filter((unit) => unit < " " && !"\b\t\n\f\r\x1b".includes(unit)).length > rest.length / 50;
  }

  /** It starts as UTF-16 text with no byte-order mark does. */
  get looksWide(): boolean {
    return this.assumed && /^(?:[^\0]\0){4}|^(?:\0[^\0]){4}/.test(this.#head);
  }

  get multibyte(): boolean {
    return MULTIBYTE.includes(this.encoding);
  }

  decoder(fatal: boolean): InstanceType<typeof TextDecoder> {
    return new Decoder(this.encoding, { fatal, ignoreBOM: true });
  }

  decode(bytes: Uint8Array): string {
    return this.#decoder.decode(bytes);
  }

  decodes(bytes: Uint8Array): boolean {
    try {
      this.decoder(true).decode(bytes);
      return true;
    } catch {
      return false;
    }
  }

  /** One character for each code unit, with nothing lost. So an index times `width` is a place in the bytes. */
  units(bytes: Buffer): string {
    if (this.width === 1) return bytes.toString("latin1");
    const whole = bytes.subarray(0, bytes.length & ~1);
    return (this.encoding === "utf-16be" ? Buffer.from(whole).swap16() : whole).toString("utf16le");
  }

  /** Fails unless the bytes read back as exactly this text. */
  encode(text: string): Buffer {
    const bytes = this.#exactly(text);
    if (bytes) return bytes;
    const odd = JSON.stringify([...new Set(text)].find((character) => !this.#exactly(character)));
    throw new Failure("encoding_lacks", `${this.encoding} has no ${odd}, so nothing was changed. Use other text.`);
  }

  #exactly(text: string): Buffer | undefined {
    // Half of a surrogate pair is no character in any encoding.
    if (/\p{Cs}/u.test(text)) return undefined;
    if (this.encoding === "utf-8") return Buffer.from(text);
    if (this.encoding === "utf-16le") return Buffer.from(text, "utf16le");
    if (this.encoding === "utf-16be") return Buffer.from(text, "utf16le").swap16();
    try {
      const bytes = (this.multibyte ? createMultibyteEncoder : createSinglebyteEncoder)(this.encoding)(text);
      return this.decode(bytes) === text ? Buffer.from(bytes) : undefined;
    } catch {
      return undefined;
    }
  }
}

export function countOf(unit: string, text: string): number {
  let count = 0;
  for (let at = text.indexOf(unit); at >= 0; at = text.indexOf(unit, at + 1)) count++;
  return count;
}
