import { Failure } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { Opened } from "../confine.ts";
import { type Bytes, chunks, fileBytes, gunzipped, isGzip } from "./bytes.ts";
import { Format, NAME_ENCODING } from "./format.ts";

export interface TextFile {
  /** Its real path, fit to show. */
  name: string;
  bytes: Bytes;
  format: Format;
}

/** The signal is made on first use, so it is asked for only once a file proves long. */
const checking = (call: CallContext) => (): void => call.signal.throwIfAborted();

export function textFile(call: CallContext, { fd, stat, verdict }: Opened, encoding?: string): TextFile {
  const bytes = fileBytes(fd, stat.size, checking(call));
  return { name: oneLine(verdict.what), bytes, format: new Format(bytes.head, encoding) };
}

/** The text inside a gzip file, or the file itself. */
export async function unpacked(call: CallContext, file: TextFile, encoding?: string): Promise<TextFile> {
  if (!isGzip(file.bytes)) return file;
  const bytes = await gunzipped(file.bytes, checking(call));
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

export const encodingNeeded = (why: string, next = NAME_ENCODING): Failure =>
  new Failure("encoding_needed", `${why}, so nothing was changed. ${next} With "utf-8" it is written all the same.`);

/** Refuses to look for, or put, UTF-8 in a file that is evidently something else. */
export async function refuseMixing(file: TextFile, text: string): Promise<void> {
  const { name, format } = file;
  if (format.looksWide) throw encodingNeeded(`${name} holds NUL bytes, as UTF-16 does`);
  if (!format.assumed || Buffer.byteLength(text) === text.length || (await isUtf8(file))) return;
  throw encodingNeeded(`${name} is not UTF-8 and your text goes beyond ASCII`);
}
