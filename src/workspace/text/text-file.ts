import { Failure } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { OpenFile } from "../confine.ts";
import { type Bytes, chunks, fileBytes, gunzipped, isGzip } from "./bytes.ts";
import { ENCODING_HINT, Format } from "./format.ts";

export interface TextFile {
  /** Its real path, with control characters escaped. */
  name: string;
  bytes: Bytes;
  format: Format;
}

/** `call.signal` is created lazily, so it is accessed only once a file turns out to be long. */
const abortCheck = (call: CallContext) => (): void => call.signal.throwIfAborted();

export function textFile(call: CallContext, { fd, stat, verdict }: OpenFile, encoding?: string): TextFile {
  const bytes = fileBytes(fd, stat.size, abortCheck(call));
  return { name: oneLine(verdict.what), bytes, format: new Format(bytes.head, encoding) };
}

/** The text inside a gzip file, or the file itself. */
export async function decompressed(call: CallContext, file: TextFile, encoding?: string): Promise<TextFile> {
  if (!isGzip(file.bytes)) return file;
  const bytes = await gunzipped(file.bytes, abortCheck(call));
  return { ...file, bytes, format: new Format(bytes.head, encoding) };
}

export async function isUtf8({ bytes, format }: TextFile): Promise<boolean> {
  const decoder = format.decoder(true);
  try {
    for await (const chunk of chunks(bytes)) decoder.decode(chunk, { stream: true });
    decoder.decode();
    return true;
  } catch (error) {
    if (error instanceof TypeError) return false;
    throw error;
  }
}

export const encodingNeeded = (why: string, next = ENCODING_HINT): Failure =>
  new Failure("encoding_needed", `${why}, so nothing was changed. ${next} With "utf-8" it is written all the same.`);

/** Refuses to search for or write UTF-8 text in a file that is evidently in another encoding. */
export async function refuseMixedEncoding(file: TextFile, text: string): Promise<void> {
  const { name, format } = file;
  if (format.looksLikeUtf16) throw encodingNeeded(`${name} holds NUL bytes, as UTF-16 does`);
  if (!format.encodingAssumed || Buffer.byteLength(text) === text.length || (await isUtf8(file))) return;
  throw encodingNeeded(`${name} is not UTF-8 and your text goes beyond ASCII`);
}
