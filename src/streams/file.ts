// Follows a log file by its name, through rotation and truncation. It polls, which works on every file system.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { attempt } from "../lib/errors.ts";
import { openHeld } from "../lib/fs/hold.ts";
import { linesTo, type Source } from "./source.ts";

const POLL_MS = 200;
const CHUNK_BYTES = 64 * 1024;
/** How much of what the file already holds is read. */
const BACKLOG_BYTES = 256 * 1024;
/** Each read repeats this much of the last, to notice a file that was emptied and has grown again. */
const OVERLAP_BYTES = 64;

const read = promisify(fs.read);

/** `locate` gives the file's present real path. `onData` is called with the open file's before each delivery. */
export const fileSource =
  (locate: () => string, onData: (real: string) => void): Source =>
  async (sink, signal) => {
    let real = locate();
    let fd = openHeld(real, "r");
    try {
      const [buffer, lines] = [Buffer.alloc(CHUNK_BYTES), linesTo(sink)];
      let offset = Math.max(0, fs.fstatSync(fd).size - BACKLOG_BYTES);
      let [last, isMidLine] = [Buffer.alloc(0), offset > 0];
      const startOver = (): void => {
        lines(Buffer.from("\n"));
        [offset, last, isMidLine] = [0, Buffer.alloc(0), false];
      };
      const drain = async (): Promise<void> => {
        while (!signal.aborted) {
          const { bytesRead } = await read(fd, buffer, 0, CHUNK_BYTES, offset - last.length);
          const chunk = buffer.subarray(0, bytesRead);
          if (!chunk.subarray(0, last.length).equals(last)) {
            startOver();
            sink.note("The file was emptied or rewritten here. Lines from just before that may be missing.");
            continue;
          }
          const fresh = chunk.subarray(last.length);
          if (fresh.length === 0) return;
          onData(real);
          const start = isMidLine ? fresh.indexOf("\n") : 0;
          isMidLine = start < 0;
          if (!isMidLine) lines(Buffer.from(fresh.subarray(start)));
          [offset, last] = [offset + fresh.length, Buffer.from(chunk.subarray(-OVERLAP_BYTES))];
        }
      };
      await drain();
      sink.opened();
      for (;;) {
        await sleep(POLL_MS, undefined, { signal });
        const next = attempt(locate, "ENOENT");
        const [named, open] = [next && fs.statSync(next, { throwIfNoEntry: false }), fs.fstatSync(fd)];
        await drain();
        // After a rotation, a program writes to the old file until it has opened the new one.
        if (!next || !named || named.size === 0 || (named.ino === open.ino && named.dev === open.dev)) continue;
        const rotated = fd;
        [real, fd] = [next, openHeld(next, "r")];
        fs.closeSync(rotated);
        startOver();
        await drain();
      }
    } finally {
      fs.closeSync(fd);
    }
  };
