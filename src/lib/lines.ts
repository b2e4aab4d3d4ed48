/** What is kept from each end of a line that is too long. */
export const END_BYTES = 256;

/**
 * Returns a function that takes a stream's chunks, and calls `onLine` for each line, without its line feed. A line over
 * `maxBytes` is not `whole`: it is only its two ends, so that memory stays bounded.
 */
export function lineSplitter(maxBytes: number, onLine: (line: Buffer, whole: boolean) => void) {
  let pieces: Buffer[] = [];
  let size = 0;
  return (chunk: Buffer): void => {
    for (let start = 0; start < chunk.length; ) {
      const end = chunk.indexOf("\n", start);
      const piece = chunk.subarray(start, end < 0 ? undefined : end);
      start += piece.length + 1;
      size += piece.length;
      pieces.push(piece);
      if (size > maxBytes) {
        const all = Buffer.concat(pieces);
        pieces = [Buffer.concat([all.subarray(0, END_BYTES), all.subarray(-END_BYTES)])];
      }
      if (end < 0) return;
      const [line, whole] = [Buffer.concat(pieces), size <= maxBytes];
      [pieces, size] = [[], 0];
      onLine(line, whole);
    }
  };
}
