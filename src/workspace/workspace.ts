import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { Failure } from "../lib/errors.ts";
import { createAll, type NewFile } from "../lib/fs/create-all.ts";
import { draftName } from "../lib/fs/draft-name.ts";
import { statOf } from "../lib/fs/files.ts";
import { moved } from "../lib/fs/hold.ts";
import { KeyedMutex } from "../lib/mutex.ts";
import { withinAny } from "../lib/paths.ts";
import { oneLine } from "../lib/text.ts";
import { allowed, type CallContext, type Effect, type EffectVerdict, MAX_PREVIEW_BYTES } from "../trust/effects.ts";
import { randomId } from "../trust/keys.ts";
import type { Plan } from "./change.ts";
import {
  allowedPath,
  asFailure,
  type OpenFile,
  openIfExists,
  openRegularFile,
  refuseDraft,
  refuseFolderName,
  usingFile,
  withAllowedPath,
  withStat,
} from "./confine.ts";
import { Drafts } from "./drafts.ts";
import { type ListOptions, list } from "./list.ts";
import { namingNearMiss } from "./near-miss.ts";
import { type ReadCall, type ReadOptions, type ReadResult, read } from "./read.ts";
import { holdOrCreateFolder, type Replacement, replace } from "./replace.ts";
import { withNotes } from "./reply.ts";
import type { Query } from "./search/search.ts";
import { SeenVersions } from "./seen.ts";
import { chunks } from "./text/bytes.ts";
import { textFile } from "./text/text-file.ts";
import { type Entry, LeftOut, walk } from "./walk.ts";

const EDIT_DIFF_BYTES = 4000;

/** Keeps what a write replaces, so that it can be put back. `loss` says what it could not keep. */
export interface WriteTracker {
  write<T>(call: CallContext, real: string, work: () => Promise<T>): Promise<{ result: T; loss?: string }>;
  /** As one change under the id of the call `id`. Within `work`, a `write` of this call costs nothing more. */
  writeAll<T>(call: CallContext, id: string, paths: string[], work: () => Promise<T>): Promise<T>;
  created(call: CallContext, real: string, stat: fs.Stats, sha256: string): void;
  isTooLarge(real: string): boolean;
}

/**
 * The entry point of the file tools. Each method takes the path as the caller gave it, and asks the gate about it
 * (confine.ts). Before any content goes to the caller, `call.saw` records the file's label, which may taint the caller.
 */
export class Workspace {
  readonly #mutex = new KeyedMutex();
  readonly #seen = new SeenVersions();

  /** The folder for a file's old content, while the file is overwritten in place. */
  readonly backups: string;
  readonly drafts: Drafts;
  /** Hears of a file's new content before it is written. */
  onWrite: (real: string, content: Replacement["content"]) => Promise<void> = async () => {};

  /** `state` is the path of the home's state/ folder. */
  constructor(
    state: string,
    readonly tracker: WriteTracker,
  ) {
    this.backups = path.join(state, "backups");
    this.drafts = new Drafts(path.join(state, "drafts"));
  }

  /** Opens a regular file, records it as read, and runs `use` on it. `precheck` may throw before it counts as read. */
  async open<T>(
    call: CallContext,
    givenPath: string,
    use: (file: OpenFile) => Promise<T>,
    precheck?: (file: EffectVerdict) => Promise<void>,
  ): Promise<T> {
    const file = await namingNearMiss(call, givenPath, () => withAllowedPath(call, "read", givenPath, openRegularFile));
    return usingFile(file.verdict.what, file, async () => {
      await precheck?.(file.verdict);
      await call.saw(file.verdict);
      return use(file);
    });
  }

  /** The effect of replacing a file whole. */
  async replacing(call: CallContext, givenPath: string): Promise<Effect> {
    const { what, denial } = await call.judge({ kind: "write", path: givenPath });
    return { kind: "write", path: givenPath, ...(!denial && this.tracker.isTooLarge(what) && { uncovered: true }) };
  }

  /** Notes that a caller has been shown a file as it is now. */
  shown(call: CallContext, file: OpenFile): OpenFile {
    this.#seen.read(call.caller, file.verdict.what, file.stat);
    return file;
  }

  /** A plan that fails if the file has changed since the caller was shown it. */
  unlessStale(plan: Plan): Plan {
    return (call, real, old) => {
      this.#seen.refuseStale(call.caller, real, old?.stat);
      return plan(call, real, old);
    };
  }

  /** The first `maxBytes` bytes of a file, as text. */
  readText(
    call: CallContext,
    givenPath: string,
    maxBytes: number,
    precheck?: (file: EffectVerdict) => Promise<void>,
  ): Promise<{ text: string; size: number }> {
    const start = async (file: OpenFile): Promise<{ text: string; size: number }> => {
      const { bytes, format } = textFile(call, file);
      const { size } = file.stat;
      const part = await bytes.read(format.start, maxBytes - format.start);
      return { text: format.decoder(false).decode(part, { stream: size > maxBytes }), size };
    };
    return this.open(call, givenPath, start, precheck);
  }

  /** For file_read. If a followed log is rotated, this reads the new file from its start. */
  async read(call: ReadCall, givenPath: string, options: ReadOptions): Promise<ReadResult> {
    const started = performance.now();
    const result = await this.open(call, givenPath, (file) => read(call, this.shown(call, file), options));
    if (result) return result;
    const follow_s = Math.max(0, Math.round((options.follow_s ?? 0) - (performance.now() - started) / 1000));
    const fromStart = { byte: 0, follow_s, limit: options.limit, encoding: options.encoding };
    const reopened = await this.open(call, givenPath, (file) => read(call, this.shown(call, file), fromStart));
    if (!reopened) throw moved(givenPath);
    return "text" in reopened
      ? { text: `[The file was replaced or emptied. This is its new start.]\n${reopened.text}` }
      : reopened;
  }

  list(call: CallContext, givenPath: string, options: ListOptions): Promise<string> {
    return namingNearMiss(call, givenPath, () =>
      withStat(call, givenPath, (root, stat) => list(call, root, stat, options)),
    );
  }

  async search(call: CallContext, givenPath: string, query: Query): Promise<{ text: string; failed: boolean }> {
    const { search } = await import("./search/search.ts");
    return namingNearMiss(call, givenPath, () =>
      withStat(call, givenPath, (root, stat) => search(call, root, stat, query)),
    );
  }

  /** The regular files in and below a folder that the caller may read. None counts as read; `left` counts the rest. */
  async *files(call: CallContext, givenPath: string, left = new LeftOut()): AsyncGenerator<Entry> {
    const { what } = await withStat(call, givenPath, async (root) => root);
    try {
      for await (const entry of walk(call, what, left)) if (entry.kind === "file") yield entry;
    } catch (error) {
      throw asFailure(error, what);
    }
  }

  /** Creates or replaces a file atomically. Writes to one path are serialised, so none loses another's work. */
  async replace<T extends Replacement>(
    call: CallContext,
    givenPath: string,
    plan: (call: CallContext, real: string, old: OpenFile | undefined) => Promise<T>,
  ): Promise<T & { splitLinks: boolean; loss?: string }> {
    refuseFolderName(givenPath);
    const real = await allowedPath(call, "write", givenPath);
    return this.#mutex.run(real, async () => {
      const old = await withAllowedPath(call, "write", real, (file) => {
        if (file.what !== real) throw moved(real);
        return openIfExists(file, "r+");
      });
      return usingFile(real, old, async () => {
        const planned = await plan(call, real, old);
        await this.onWrite(real, planned.content);
        const { result: inPlace, loss } = await this.tracker.write(call, real, async () => {
          const inPlace = await replace(call, real, old, planned, this);
          this.#seen.wrote(call.caller, real, old?.stat, statOf(real));
          return inPlace;
        });
        return { ...planned, loss, splitLinks: !inPlace && (old?.stat.nlink ?? 0) > 1 };
      });
    });
  }

  /**
   * Creates many files at real paths, with a few syncs for all. Call it within `tracker.writeAll`. `check` throws to
   * leave a file out, and the others go on unless `failed` throws.
   */
  async createAll<T extends NewFile & { sha256: string }>(
    call: CallContext,
    files: T[],
    check: (file: T) => void,
    failed: (file: T, error: unknown) => void,
  ): Promise<void> {
    const prefix = randomId().slice(0, 8);
    const idOf = (index: number): string => prefix + index.toString(36).padStart(4, "0");
    const drafts = new Map(files.map((file, index) => [file, draftName(path.basename(file.path), idOf(index))]));
    const [first, ...others] = [...drafts].map(([file, draft]) => `${path.dirname(file.path)}${path.sep}${draft}`);
    if (!first) return;
    this.drafts.trackAll(first, others);
    await createAll(files, {
      draftOf: (file) => drafts.get(file) as string,
      mayMake: (folder) => withinAny(call.callerState().scope.write, folder),
      prepare: (file) => {
        refuseDraft(file.path);
        check(file);
        return this.onWrite(file.path, () => [file.bytes]);
      },
      confirm: (file) => void allowed(call.peek({ kind: "write", path: file.path })),
      created: (file, stat) => {
        this.#seen.wrote(call.caller, file.path, undefined, stat);
        this.tracker.created(call, file.path, stat, file.sha256);
      },
      failed,
    }).finally(() => this.drafts.untrack(first));
  }

  /** Resolves a path, and says whether it is a folder. Nothing counts as read. */
  resolve(call: CallContext, givenPath: string): Promise<{ path: string; folder: boolean }> {
    return withAllowedPath(call, "read", givenPath, ({ what }) => ({
      path: what,
      folder: fs.lstatSync(what, { throwIfNoEntry: false })?.isDirectory() ?? false,
    }));
  }

  /** Creates a folder and its parents, and returns its real path. */
  async makeFolder(call: CallContext, givenPath: string, modes?: number[]): Promise<string> {
    const real = await allowedPath(call, "write", givenPath);
    return (await this.tracker.write(call, real, () => this.#makeFolder(call, real, modes))).result;
  }

  #makeFolder(call: CallContext, real: string, modes?: number[]): Promise<string> {
    return withAllowedPath(call, "write", real, ({ what }) => {
      const { stat, release } = holdOrCreateFolder(call, what, modes);
      release();
      if (!stat.isDirectory())
        throw new Failure("not_a_folder", `${oneLine(what)} is there already, and is no folder.`);
      return what;
    });
  }

  /** Applies a write or an edit, and returns the reply that describes it. */
  async change(call: CallContext, givenPath: string, plan: Plan, { diff }: { diff: boolean }): Promise<string> {
    const { lines, splitLinks, loss } = await this.replace(call, givenPath, async (_, real, old) => {
      const change = await plan(call, real, old);
      const lines = diff ? [change.summary, await change.diff(EDIT_DIFF_BYTES)] : [change.summary];
      return { content: change.content, lines };
    });
    return withNotes(lines, [splitLinks && "It had other hard links, which keep the old content.", loss]);
  }

  /** The diff of a change, without applying it. `state` is a hash of the file, to detect that it changed meanwhile. */
  async preview(call: CallContext, givenPath: string, plan: Plan): Promise<{ text: string; state: string }> {
    const open = (file: EffectVerdict) => ({ real: file.what, old: openIfExists(file, "r") });
    const { real, old } = await withAllowedPath(call, "read", givenPath, open);
    return usingFile(real, old, async () => {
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
