// A file's encoding and line endings. A byte-order mark decides the encoding, else the caller's `encoding`, else UTF-8.
import {
  createMultibyteEncoder,
  createSinglebyteEncoder,
  TextDecoder as Decoder,
  getBOMEncoding,
  normalizeEncoding,
} from "../../lib/encodings.shared.ts";
import { attempt, Failure } from "../../lib/errors.ts";

/** In these, a byte from the middle of a character can also be the start of another, or one by itself. */
const MULTIBYTE = ["big5", "euc-kr", "euc-jp", "shift_jis", "gbk", "gb18030"];

/** "replacement" decodes nothing, and ISO-2022-JP is stateful, so it cannot be decoded from the middle of a file. */
export const isEncoding = (label: string): boolean =>
  ![null, "replacement", "iso-2022-jp"].includes(normalizeEncoding(label));

export const ENCODING_HINT = 'Give `encoding`, such as "latin1", "windows-1251", "shift_jis" or "utf-16le".';

export class Format {
  readonly encoding: string;
  /** The length of the byte-order mark. */
  readonly start: number;
  /** Bytes in a code unit. */
  readonly width: 1 | 2;
  /** The line separator: LF, as for grep and compilers, unless the start of the file has only CRs. */
  readonly newline: "\n" | "\r";
  /** UTF-8 is only the default here: there is no byte-order mark, and the caller named no encoding. */
  readonly encodingAssumed: boolean;
  readonly #head: string;
  readonly #decoder: { decode(bytes: Uint8Array): string };

  constructor(head: Buffer, label?: string) {
    const marked = getBOMEncoding(head);
    this.encoding = marked ?? normalizeEncoding(label ?? "utf-8") ?? "utf-8";
    this.encodingAssumed = !marked && label === undefined;
    this.width = this.encoding.startsWith("utf-16") ? 2 : 1;
    this.start = marked ? (this.width === 2 ? 2 : 3) : 0;
    this.#head = this.units(head);
    // A CR at the very end may be half of a CRLF.
    this.newline = !this.#head.includes("\n") && this.#head.slice(0, -1).includes("\r") ? "\r" : "\n";
    this.#decoder = this.decoder(false);
  }

  /** The line ending that all lines at the start of the file share, else LF. */
  get ending(): string {
    return this.#head.includes("\n") && !/(?<!\r)\n/.test(this.#head) ? "\r\n" : this.newline;
  }

  /** NULs alone do not make a file binary, since a power cut leaves them in logs. Over 2% other control bytes do. */
  get binary(): boolean {
    if (!this.encodingAssumed || !this.#head.includes("\0")) return false;
    const rest = this.#head.slice(0, 4096).replaceAll("\0", "");
    return [...rest].filter((unit) => unit < " " && !"\b\t\n\f\r\x1b".includes(unit)).length > rest.length / 50;
  }

  /** Every other byte at its start is NUL, as in UTF-16 without a byte-order mark. */
  get looksLikeUtf16(): boolean {
    return this.encodingAssumed && /^(?:[^\0]\0){4}|^(?:\0[^\0]){4}/.test(this.#head);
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
    return attempt(() => this.decoder(true).decode(bytes)) !== undefined;
  }

  /** The bytes as a string of one character per code unit, undecoded. An index times `width` is a byte offset. */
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
    // No encoding can represent a lone surrogate.
    if (/\p{Cs}/u.test(text)) return undefined;
    if (this.encoding === "utf-8") return Buffer.from(text);
    if (this.encoding === "utf-16le") return Buffer.from(text, "utf16le");
    if (this.encoding === "utf-16be") return Buffer.from(text, "utf16le").swap16();
    const createEncoder = this.multibyte ? createMultibyteEncoder : createSinglebyteEncoder;
    const bytes = attempt(() => createEncoder(this.encoding)(text));
    return bytes && this.decode(bytes) === text ? Buffer.from(bytes) : undefined;
  }
}

export function countOf(unit: string, text: string): number {
  let count = 0;
  for (let at = text.indexOf(unit); at >= 0; at = text.indexOf(unit, at + 1)) count++;
  return count;
}
