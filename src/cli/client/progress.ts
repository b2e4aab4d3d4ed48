// How a copy looks while it runs.
import path from "node:path";
import type { Watcher } from "../../client/copy/session.ts";
import { oneLine } from "../../lib/text.ts";
import { warn } from "../common.ts";

/** A terminal's line is redrawn often. A log gets a line now and then, and none for a quick copy. */
const EVERY_MS = { terminal: 200, log: 5000 };
const UNITS = ["bytes", "KB", "MB", "GB", "TB"];

export function amount(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), UNITS.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${bytes === 1 ? "byte" : UNITS[power]}`;
}

export function progressMeter(quiet: boolean): Watcher & { clear(): void } {
  const { stderr } = process;
  let shownAt = stderr.isTTY ? -Infinity : performance.now();
  let start = { of: "", at: 0, done: 0 };
  const clear = (): void => void (stderr.isTTY && !quiet && stderr.write("\r\x1b[K"));
  return {
    clear,
    note(message) {
      clear();
      warn(message);
    },
    progress(name, done, size, stage) {
      const now = performance.now();
      if (start.of !== stage + name || done < start.done) start = { of: stage + name, at: now, done };
      if (quiet || now - shownAt < (stderr.isTTY ? EVERY_MS.terminal : EVERY_MS.log)) return;
      shownAt = now;
      const rate = (1000 * (done - start.done)) / (now - start.at);
      const pace = rate > 0 ? `  ${amount(rate)}/s  ${Math.ceil((size - done) / rate)} s left` : "";
      const percent = size > 0 ? Math.floor((100 * done) / size) : 100;
      const figures = `  ${stage} ${percent}% of ${amount(size)}${pace}`;
      const shown = oneLine(path.basename(name));
      if (!stderr.isTTY) return warn(shown + figures);
      stderr.write(`\r${shown.slice(0, Math.max(8, (stderr.columns || 80) - figures.length - 1))}${figures}\x1b[K`);
    },
  };
}
