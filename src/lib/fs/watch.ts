// Watches folders one by one. A recursive watch costs ten times the memory, and misses saves by rename.
import fs from "node:fs";
import { setImmediate as turn } from "node:timers/promises";

const MAX_WATCHES = 30_000;

/** The kernel's queue overflows silently, by default at 16,384 events. This many at once count as an overflow. */
const BURST = 2000;

/** NFS, SMB, CIFS, SMB2, FUSE, 9P and Ceph, which do not report what other machines change. */
const REMOTE = new Set([0x6969, 0x517b, 0xff534d42, 0xfe534d42, 0x65735546, 0x01021997, 0x00c36400]);

// All the watches of a process share one queue, so these are counted for the process.
let watches = 0;
let events = 0;
let overflows = 0;
const closing: fs.FSWatcher[] = [];

function count(): void {
  if (events++ === 0) setImmediate(() => (events = 0));
  if (events === BURST) overflows++;
}

/** Closing a watch queues a kernel event too, so they are closed in batches too small to look like an overflow. */
function closeBatch(): void {
  for (const watcher of closing.splice(0, BURST / 4)) {
    count();
    watcher.close();
  }
  if (closing.length > 0) setImmediate(closeBatch);
}

/** Resolves once the events of all earlier changes have been delivered. */
export async function caughtUp(): Promise<void> {
  await turn();
  await turn();
}

/** Grows whenever events may have been lost. */
export const overflowCount = (): number => overflows;

/** `rename` is a name that comes or goes, and `change` new content or a new mode. */
export type WatchEvent = "rename" | "change";

/** Reports the changes in one folder. Returns how to stop, or undefined if it cannot be watched. */
export function watchFolder(
  folder: string,
  changed: (name: string, event: WatchEvent) => void,
): (() => void) | undefined {
  try {
    if (watches >= MAX_WATCHES || REMOTE.has(fs.statfsSync(folder).type >>> 0)) return undefined;
    let wanted = true;
    const watcher = fs.watch(folder, { persistent: false }, (event, name) => {
      count();
      if (wanted) changed(name ?? "", event);
    });
    watcher.on("error", () => overflows++);
    watches++;
    return () => {
      wanted = false;
      watches--;
      if (closing.push(watcher) === 1) setImmediate(closeBatch);
    };
  } catch {
    return undefined;
  }
}
