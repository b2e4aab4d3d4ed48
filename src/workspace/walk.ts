// Walks a folder, yielding only what the caller may read.
import fs from "node:fs";
import path from "node:path";
import { setImmediate as turn } from "node:timers/promises";
import { isDraft } from "../lib/fs/draft-name.ts";
import { realPath } from "../lib/fs/files.ts";
import { type Held, hold } from "../lib/fs/hold.ts";
import type { CallContext, EffectVerdict } from "../trust/effects.ts";
import { kindOf } from "./confine.ts";
import { counted } from "./words.ts";

const MAX_NAMES_IN_A_FOLDER = 100_000;
const MAX_DEPTH = 64;
/** Entries between two turns of the event loop, unless they take longer than this, as with a costly glob. */
const STRIDE = 128;
const STRIDE_MS = 10;
/** Large, and seldom what is looked for. They are entered only when the walk starts in them. */
const PASSED_OVER = [".git", "node_modules", "__pycache__", ".venv"];

export interface Entry {
  /** From the folder where the walk began. */
  name: string;
  kind: ReturnType<typeof kindOf>;
  /** For a link, of its target. */
  verdict: EffectVerdict;
  /** Only until the next entry is asked for. */
  stat(): fs.Stats | undefined;
}

/** What a walk did not yield or enter. */
export class LeftOut {
  denied = 0;
  unreadable = 0;
  overfull = 0;
  tooDeep = 0;
  readonly passedOver = new Set<string>();

  notes(): (string | false)[] {
    const { denied, unreadable, overfull, tooDeep, passedOver } = this;
    return [
      denied > 0 && `Left out: ${counted(denied, "entry", "entries")} that you may not read.`,
      unreadable > 0 && `Left out: ${counted(unreadable, "entry", "entries")} that the system would not open.`,
      overfull > 0 && `Only ${MAX_NAMES_IN_A_FOLDER} names were taken from ${counted(overfull, "larger folder")}.`,
      tooDeep > 0 && `Not entered: ${counted(tooDeep, "folder")} ${MAX_DEPTH} levels down.`,
      passedOver.size > 0 &&
        `Not entered: ${[...passedOver].join(", ")}. Give such a folder as the path to look in it.`,
    ];
  }
}

/** In order of name, each folder before what it holds. A link is yielded and never entered. */
export async function* walk(call: CallContext, root: string, left: LeftOut, depth = Infinity): AsyncGenerator<Entry> {
  let [steps, resumed] = [0, performance.now()];
  async function pause(): Promise<void> {
    await turn(undefined, { signal: call.signal });
    resumed = performance.now();
  }

  async function namesIn({ at }: Held): Promise<fs.Dirent[]> {
    const found: fs.Dirent[] = [];
    const folder = fs.opendirSync(at, { bufferSize: STRIDE });
    try {
      for (let entry = folder.readSync(); entry; entry = folder.readSync()) {
        if (found.length === MAX_NAMES_IN_A_FOLDER) {
          left.overfull++;
          break;
        }
        if (!isDraft(entry.name)) found.push(entry);
        if (++steps % STRIDE === 0) await pause();
      }
    } finally {
      folder.closeSync();
    }
    return found.sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  async function* enter(prefix: string, levels: number): AsyncGenerator<Entry> {
    let folder: Held | undefined;
    try {
      folder = hold(path.resolve(root, prefix));
      const { at } = folder;
      for (const entry of await namesIn(folder)) {
        if (++steps % STRIDE === 0 || performance.now() - resumed > STRIDE_MS) await pause();
        const [name, kind] = [prefix + entry.name, kindOf(entry)];
        const real = path.join(root, name);
        const verdict = call.peek({ kind: "read", path: kind === "link" ? realPath(real) : real });
        if (verdict.denial || (kind === "link" && call.peek({ kind: "read", path: real }).denial)) {
          left.denied++;
          continue;
        }
        yield { name, kind, verdict, stat: () => fs.lstatSync(`${at}/${entry.name}`, { throwIfNoEntry: false }) };
        if (kind === "folder" && levels === 1 && depth > MAX_DEPTH) left.tooDeep++;
        if (kind !== "folder" || levels === 1) continue;
        if (PASSED_OVER.includes(entry.name)) left.passedOver.add(entry.name);
        else yield* enter(`${name}/`, levels - 1);
      }
    } catch (error) {
      if (prefix === "" || call.signal.aborted) throw error;
      left.unreadable++;
    } finally {
      folder?.release();
    }
  }

  yield* enter("", Math.min(depth, MAX_DEPTH));
}
