import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { Failure } from "../lib/errors.ts";
import { moved } from "../lib/fs/hold.ts";
import { KeyedMutex } from "../lib/mutex.ts";
import { oneLine } from "../lib/text.ts";
import { type CallContext, type EffectVerdict, MAX_PREVIEW_BYTES } from "../trust/effects.ts";
import type { Change } from "./change.ts";
import { explained, judged, type Opened, openRegular } from "./confine.ts";
import { Drafts } from "./drafts.ts";
import { type Edit, planEdit } from "./edit.ts";
import { type Listing, list } from "./list.ts";
import { closing, inspecting, openIfThere, refuseFolderName } from "./opening.ts";
import { type Range, type Reader, type Reading, read } from "./read.ts";
import { holdOrMake, type Replacement, replace } from "./replace.ts";
import type { Query } from "./search/search.ts";
import { chunks } from "./text/bytes.ts";
import { textFile } from "./text/text-file.ts";
import { type Entry, LeftOut, walk } from "./walk.ts";
import { withNotes } from "./words.ts";
import { planWrite } from "./write.ts";

const EDIT_DIFF_BYTES = 4000;

/** Says what would become of the file at a real path. `old` is absent if there is none yet. */
export type Plan = (call: CallContext, real: string, old: Opened | undefined) => Promise<Change>;

export const writing =
  (content: string, encoding?: string): Plan =>
  (call, real, old) =>
    planWrite(real, old && textFile(call, old, encoding), content, encoding);

export const editing =
  (edit: Edit): Plan =>
  async (call, real, old) => {
    if (!old) throw new Failure("not_found", `${oneLine(real)} does not exist. file_write creates a file.`);
    // The diff shows content, and so does the news that some text is or is not there.
    await call.saw(old.verdict);
    return planEdit(textFile(call, old, edit.encoding), edit, call.callerState().scope.limits.file_mb * 2 ** 20);
  };

/** The caller's files. */
export class Workspace {
  readonly #mutex = new KeyedMutex();

  /** Holds a file's old content while it is written in place. */
  readonly backups: string;
  readonly drafts: Drafts;

  /** `state` is the home's folder of that name. */
  constructor(state: string) {
    this.backups = path.join(state, "backups");
    this.drafts = new Drafts(path.join(state, "drafts"));
  }

  /** Lends out an open regular file, which counts as read. `admit` may throw to refuse it before that. */
  async open<T>(
    call: CallContext,
    given: string,
    use: (file: Opened) => Promise<T>,
    admit?: (file: EffectVerdict) => Promise<void>,
  ): Promise<T> {
    const file = await judged(call, "read", given, openRegular);
    return closing(file.verdict.what, file, async () => {
      await admit?.(file.verdict);
      await call.saw(file.verdict);
      return use(file);
    });
  }

  /** The first `most` bytes of a file, as text. */
  readText(
    call: CallContext,
    given: string,
    most: number,
    admit?: (file: EffectVerdict) => Promise<void>,
  ): Promise<{ text: string; size: number }> {
    const start = async (file: Opened): Promise<{ text: string; size: number }> => {
      const { bytes, format } = textFile(call, file);
      const { size } = file.stat;
      const part = await bytes.read(format.start, most - format.start);
      return { text: format.decoder(false).decode(part, { stream: size > most }), size };
    };
    return this.open(call, given, start, admit);
  }

  async read(call: Reader, given: string, range: Range): Promise<Reading> {
    const started = performance.now();
    const reading = await this.open(call, given, (file) => read(call, file, range));
    if (reading) return reading;
    const follow_s = Math.max(0, Math.round((range.follow_s ?? 0) - (performance.now() - started) / 1000));
    const anew = { byte: 0, follow_s, limit: range.limit, encoding: range.encoding };
    const again = await this.open(call, given, (file) => read(call, file, anew));
    if (!again) throw moved(given);
    return "text" in again
      ? { text: `[The file was replaced or emptied. This is its new start.]\n${again.text}` }
      : again;
  }

  list(call: CallContext, given: string, listing: Listing): Promise<string> {
    return inspecting(call, given, (root, stat) => list(call, root, stat, listing));
  }

  async search(call: CallContext, given: string, query: Query): Promise<{ text: string; failed: boolean }> {
    const { search } = await import("./search/search.ts");
    return inspecting(call, given, (root, stat) => search(call, root, stat, query));
  }

  /** The regular files in and below a folder that the caller may read. None counts as read; `left` counts the rest. */
  async *files(call: CallContext, given: string, left = new LeftOut()): AsyncGenerator<Entry> {
    const { what } = await inspecting(call, given, async (root) => root);
    try {
      for await (const entry of walk(call, what, left)) if (entry.kind === "file") yield entry;
    } catch (error) {
      throw explained(error, what);
    }
  }

  /** Creates or replaces a file, whole or not at all. Writers of one file take turns, so none loses another's work. */
  async replace<T extends Replacement>(
    call: CallContext,
    given: string,
    plan: (call: CallContext, real: string, old: Opened | undefined) => Promise<T>,
  ): Promise<T & { splitLinks: boolean }> {
    refuseFolderName(given);
    const real = await judged(call, "write", given, ({ what }) => what);
    return this.#mutex.run(real, async () => {
      const old = await judged(call, "write", real, (file) => {
        if (file.what !== real) throw moved(real);
        return openIfThere(file, "r+");
      });
      return closing(real, old, async () => {
        const planned = await plan(call, real, old);
        const inPlace = await replace(call, real, old, planned, this);
        return { ...planned, splitLinks: !inPlace && (old?.stat.nlink ?? 0) > 1 };
      });
    });
  }

  /** Where a path leads. Nothing counts as read. */
  place(call: CallContext, given: string): Promise<{ path: string; folder: boolean }> {
    return judged(call, "read", given, ({ what }) => ({
      path: what,
      folder: fs.lstatSync(what, { throwIfNoEntry: false })?.isDirectory() ?? false,
    }));
  }

  /** Returns its real path. */
  makeFolder(call: CallContext, given: string, modes?: number[]): Promise<string> {
    return judged(call, "write", given, ({ what }) => {
      const { stat, release } = holdOrMake(call, what, modes);
      release();
      if (!stat.isDirectory())
        throw new Failure("not_a_folder", `${oneLine(what)} is there already, and is no folder.`);
      return what;
    });
  }

  /** Makes a change and says what it did. */
  async change(call: CallContext, given: string, plan: Plan, { diff }: { diff: boolean }): Promise<string> {
    const { lines, splitLinks } = await this.replace(call, given, async (_, real, old) => {
      const change = await plan(call, real, old);
      const lines = diff ? [change.summary, await change.diff(EDIT_DIFF_BYTES)] : [change.summary];
      return { content: change.content, lines };
    });
    return withNotes(lines, [splitLinks && "It had other hard links, which keep the old content."]);
  }

  /** The diff of a change, without making it. `state` differs once the file does. */
  async preview(call: CallContext, given: string, plan: Plan): Promise<{ text: string; state: string }> {
    const [real, old] = await judged(call, "read", given, (file) => [file.what, openIfThere(file, "r")] as const);
    return closing(real, old, async () => {
      const digest = createHash("sha256");
      if (old) {
        await call.saw(old.verdict);
        for await (const chunk of chunks(textFile(call, old).bytes)) digest.update(chunk);
      }
      const text = await (await plan(call, real, old)).diff(MAX_PREVIEW_BYTES);
      return { text, state: old ? digest.digest("base64url") : "absent" };
    });
  }
}
