// Copies a file or a folder to a peer, from one, or between two, by scp's rules.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { folderModeToCopy } from "../../lib/fs/access.ts";
import { isDraft } from "../../lib/fs/draft-name.ts";
import { headOf, linkFreePath, statOf } from "../../lib/fs/files.ts";
import { holdFolder } from "../../lib/fs/hold.ts";
import { forEachAtOnce } from "../../lib/parallel.ts";
import { foldName } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";
import {
  excluder,
  type Found,
  foundSchema,
  MAX_COPY_DEPTH,
  manySchema,
  placeSchema,
  type RemoteFolder,
  SMALL_FILE_BYTES,
} from "../../protocol/copy.ts";
import { relayFile } from "./between.ts";
import { downloadFile, keepTime, type MaySave } from "./download.ts";
import { explaining, isInside, isPlainName, nameOf, TakenNames } from "./paths.ts";
import { type CopySession, isLost } from "./session.ts";
import { uploadFile } from "./upload.ts";
import { type Tree, uploadTree } from "./upload-folder.ts";

/** These concern one file, so the rest of its folder is still copied. */
const PER_FILE_ERRORS = [
  ...["held", "approval_denied", "arguments_invalid", "call_failed", "not_cleared", "write_down", "file_too_large"],
  ...["source_changed", "digest_wrong", "target_busy", "not_a_file", "local_fault", "local_refused", "name_refused"],
  ...["file_busy", "path_moved"],
];

/**
 * Returns the real path of a file on this machine, or throws if the copy may not use it. To `locate` is only to find
 * where a target leads. A `write` comes with its source.
 */
export type Admit = (file: string, use: "read" | "locate" | "write", source?: Found) => string;

/** A source folder above the current entry. */
type Ancestor = { path: string; mode?: number };

type Source = Found & { bytes: Uint8Array };

/** An entry of a folder that is being downloaded. `has` is the SHA-256 of the local file, and `claim` gives its real path. */
type Wanted = { name: string; source: string; local: string; above: Ancestor[]; has?: string; claim(): string };

/** As the flags of `cp`. */
export interface CopyOptions {
  preserve?: boolean;
  exclude?: string[];
  delete?: boolean;
}

const PATHS_IN_A_CALL = 1000;
const SAVES_AT_ONCE = 16;

function smallHashOf(file: string): string | undefined {
  const content = (statOf(file)?.size ?? Infinity) <= SMALL_FILE_BYTES ? headOf(file, SMALL_FILE_BYTES) : undefined;
  return content && crypto.hash("sha256", content);
}

const modesOf = (folders: Ancestor[]): number[] => folders.flatMap(({ mode }) => mode ?? []);

/** The copy of one source. Its counters stay valid after a failure. */
export class Copy {
  files = 0;
  bytes = 0;
  /** Of the files, those that the target had already. */
  unchanged = 0;
  removed = 0;
  /** How many entries failed, which another run may copy. The session's `note` has said why. */
  faults = 0;
  /** The peer left entries out of a listing. Another run would get no more of them. */
  withheld = false;
  /** Where the source went, once that is known. */
  target: string | undefined;
  isFolder = false;
  readonly #excludes: ReturnType<typeof excluder>;

  constructor(
    private readonly session: CopySession,
    private readonly admit: Admit = (file) => linkFreePath(path.resolve(file)),
    private readonly maySave?: MaySave,
    private readonly options: CopyOptions = {},
  ) {
    this.#excludes = excluder(options.exclude ?? []);
  }

  /** `into` demands that the target is a folder, as with several sources. */
  async up(source: string, typed: string, into = false): Promise<void> {
    await explaining(source, async () => {
      this.isFolder = fs.statSync(this.admit(source, "read")).isDirectory();
      await this.#up(source, await this.#aim(typed, nameOf(source, path), into));
    });
  }

  /** As `up`, with a source on the peer of `from`. */
  async across(from: CopySession, source: string, typed: string, into = false): Promise<void> {
    const found = await this.#find(source, from);
    this.isFolder = found.kind === "folder";
    const target = await this.#aim(typed, nameOf(source, path.posix), into);
    if (from.remote.name === this.session.remote.name && isInside(found.path, target, path.posix))
      throw new Failure("usage", `${oneLine(found.path)} cannot be copied onto or into itself.`, 2);
    await this.#across(from, found, target, []);
  }

  async down(source: string, typed: string, into = false): Promise<void> {
    await explaining(typed, async () => {
      const root = this.admit(typed, "locate");
      const isThere = fs.statSync(root, { throwIfNoEntry: false })?.isDirectory();
      const slashed = typed.endsWith("/") || typed.endsWith(path.sep);
      if (into && !isThere && !slashed) throw notAFolder(typed);
      const found = await this.#find(source);
      this.isFolder = found.kind === "folder";
      const inside = isThere || into || (slashed && !this.isFolder);
      const name = inside ? nameOf(source, path.posix) : "";
      this.target = this.admit(name ? below(root, name) : root, "write", found);
      await this.#down(found, this.target);
    });
  }

  /** Sets the target of an upload whose source has this `name`. */
  async #aim(typed: string, name: string, into: boolean): Promise<string> {
    const place = await this.#place(typed);
    if (into && !place.folder && !typed.endsWith("/")) throw notAFolder(typed);
    // A missing folder that is written with a slash is made, as file_write makes it.
    const inside = place.folder || into || (typed.endsWith("/") && !this.isFolder);
    this.target = path.posix.join(place.path, inside ? name : "");
    return this.target;
  }

  /** Resolves an upload's target. One outside the grant is passed on, since the write's denial gives better advice. */
  #place(typed: string): Promise<z.infer<typeof placeSchema>> {
    return this.session
      .retry(() => this.session.call("file_put_place", { path: typed }, placeSchema))
      .catch((error) => (codeOf(error) === "path_outside" ? { path: typed, folder: false } : Promise.reject(error)));
  }

  async #find(source: string, session = this.session): Promise<Source> {
    return this.#timed(await session.retry(() => session.call("file_get", { path: source }, foundSchema)));
  }

  async #up(source: string, target: string): Promise<void> {
    const { session } = this;
    const preserve = this.options.preserve === true;
    if (!this.isFolder)
      return this.#count(await uploadFile(session, this.#regular(source).real, target, undefined, preserve));
    const tree: Tree = { files: [], folders: new Map(), empty: [] };
    await this.#walk(source, ".", [], tree);
    // As in rsync: a source that could not be read whole must not empty its copy.
    const removes = this.options.delete && this.faults === 0;
    if (this.options.delete && !removes)
      session.options.note("Nothing is deleted, since not all of the source could be read.");
    await uploadTree(
      {
        ...{ session, source, target, preserve, removeAllBut: removes ? (this.options.exclude ?? []) : undefined },
        each: (name, work) => this.#skipping(path.join(source, name), work),
        count: (size, isSame) => this.#count(size, isSame),
        removed: (count) => (this.removed += count),
      },
      tree,
    );
  }

  #regular(source: string): { real: string; stat: fs.Stats } {
    const real = this.admit(source, "read");
    const stat = fs.statSync(real);
    if (stat.isFile() || stat.isDirectory()) return { real, stat };
    throw new Failure("not_a_file", `${oneLine(source)} is not a regular file or a folder.`);
  }

  async #walk(source: string, name: string, above: Ancestor[], tree: Tree): Promise<void> {
    const { real, stat } = this.#regular(source);
    if (stat.isFile()) return void tree.files.push({ name, real, size: stat.size });
    const mode = folderModeToCopy(real);
    const entered = enter(source, { path: real, mode }, above);
    const entries = fs
      .readdirSync(real, { withFileTypes: true })
      .filter(
        (entry) => !isDraft(entry.name) && !this.#excludes(path.posix.join(name, entry.name), entry.isDirectory()),
      );
    tree.folders.set(name, mode);
    if (entries.length === 0) tree.empty.push(name);
    for (const entry of entries.map((each) => each.name).sort()) {
      const inner = path.join(source, entry);
      await this.#skipping(inner, () => this.#walk(inner, path.posix.join(name, entry), entered, tree));
    }
  }

  async #across(from: CopySession, found: Found & { bytes: Uint8Array }, target: string, above: Ancestor[]) {
    if (found.kind === "file") {
      await relayFile(from, found, this.session, target, above.length > 0 ? modesOf(above) : undefined);
      return this.#count(found.size);
    }
    const entered = enter(found.path, found, above);
    if (found.names.length === 0) await this.#makeFolder(target, entered);
    this.#noteLeftOut(found);
    for (const name of found.names) {
      const inner = `${found.path}/${name}`;
      await this.#skipping(inner, async () => {
        if (!isPlainName(name, false)) throw new Failure("name_refused", `"${oneLine(name)}" cannot name a file.`);
        const to = path.posix.join(target, name);
        const isExcluded = (isFolder: boolean) => this.#excludes(path.posix.relative(this.target ?? "", to), isFolder);
        const entry = isExcluded(false) ? undefined : await this.#find(inner, from);
        if (entry && !isExcluded(entry.kind === "folder")) await this.#across(from, entry, to, entered);
      });
    }
  }

  /** Files make the folders above them, so that only an empty one needs a call, or an approval, of its own. */
  async #makeFolder(target: string, folders: Ancestor[]): Promise<void> {
    if ((await this.#place(target)).folder) return;
    const args = { path: target, folder_modes: modesOf(folders) };
    await this.session.retry(() => this.session.call("file_put_folder", args, z.object({})));
  }

  #noteLeftOut({ path, leftOut }: RemoteFolder): void {
    for (const note of leftOut) {
      this.withheld = true;
      this.session.options.note(`${oneLine(path)}: ${note.split("\n").map(oneLine).join("\n  ")}`);
    }
  }

  /** Takes a folder level by level, many paths in each call. */
  async #down(found: Source, target: string): Promise<void> {
    if (found.kind === "file") return this.#save(found, target, []);
    const queue = await this.#enter(found, { name: "", target, above: [] });
    const whole = { name: found.path, done: 0, size: 0 };
    this.session.whole = whole;
    try {
      while (queue.length > 0) {
        const asked = queue.slice(0, PATHS_IN_A_CALL);
        const answers = await this.#findMany(asked);
        queue.splice(0, answers.length);
        for (const answer of answers) whole.size += answer?.kind === "file" ? answer.size : 0;
        const save = (answer: Source | undefined, index: number): Promise<void> => {
          const { name, local, source, above, has, claim } = asked[index] as Wanted;
          return this.#skipping(local, async () => {
            const inner = claim();
            const entry = answer ?? (await this.#find(source));
            if (this.#excludes(name, entry.kind === "folder")) return;
            const target = this.admit(inner, "write", entry);
            if (entry.kind === "folder")
              for (const next of await this.#enter(entry, { name, target, above })) queue.push(next);
            else
              await this.#save(entry, target, above, answer !== undefined && has !== undefined && entry.sha256 === has);
            whole.done += entry.kind === "file" ? entry.size : 0;
          });
        };
        // Saves that run together share the disk's syncs. Names that may be one on this file system must go in turn.
        const isSerial = this.maySave || new Set(asked.map(({ local }) => foldName(local))).size < asked.length;
        const isPlain = answers.every((answer) => answer && (answer.kind === "folder" || answer.sha256));
        await forEachAtOnce(answers, isSerial || !isPlain ? 1 : SAVES_AT_ONCE, save);
      }
    } finally {
      this.session.whole = undefined;
    }
  }

  /** At least one answer. Where it is undefined, the path must be asked for alone, which gives the reason. */
  async #findMany(asked: Wanted[]): Promise<(Source | undefined)[]> {
    const files = asked.map(({ source, has }) => ({ path: source, has }));
    const many = await this.session
      .retry(() => this.session.call("file_get_many", { files }, manySchema))
      .catch((error) => (isLost(error) || codeOf(error) === "held" ? Promise.reject(error) : undefined));
    if (!many?.found.length) return asked.map(() => undefined);
    let offset = 0;
    return many.found.slice(0, asked.length).map((entry, index) => {
      const size = entry?.kind === "file" && entry.sha256 && entry.sha256 !== asked[index]?.has ? entry.size : 0;
      offset += size;
      return entry ? this.#timed({ ...entry, bytes: many.bytes.subarray(offset - size, offset) }) : undefined;
    });
  }

  async #save(file: Source & { kind: "file" }, target: string, above: Ancestor[], isSame = false): Promise<void> {
    if (isSame && (file.executable === ((fs.statSync(target).mode & 0o100) !== 0) || process.platform === "win32")) {
      keepTime(target, file);
      return this.#count(file.size, true);
    }
    const source = isSame ? ((await this.#find(file.path)) as typeof file) : file;
    await downloadFile(
      this.session,
      source,
      target,
      above.map(({ mode }) => mode),
      this.maySave,
    );
    this.#count(file.size);
  }

  /** Returns the entries of a folder that are to be fetched. */
  async #enter(
    found: RemoteFolder,
    { name, target, above }: { name: string; target: string; above: Ancestor[] },
  ): Promise<Wanted[]> {
    const entered = enter(target, found, above);
    // As in an upload, files make the folders above them. So a download that is refused leaves none.
    if (!fs.statSync(target, { throwIfNoEntry: false })?.isDirectory()) {
      if (fs.existsSync(target))
        throw new Failure("not_a_file", `${oneLine(target)} is a file, where a folder is needed.`);
      if (found.names.length === 0) {
        await this.maySave?.(found, target);
        holdFolder(target, [...above.map(({ mode }) => mode), found.mode]).release();
      }
    } else if (this.options.delete && found.leftOut.length === 0)
      this.#prune(target, name, new Set(found.names.map(foldName)));
    this.#noteLeftOut(found);
    const taken = new TakenNames();
    const wanted = found.names.filter((entry) => !this.#excludes(path.posix.join(name, entry), false));
    return wanted.map((entry) => {
      const claim = (): string => {
        const inner = below(target, entry, this.target);
        taken.take(target, entry);
        return inner;
      };
      const local = path.join(target, entry);
      // Only a plain name is looked up here, so that the peer learns nothing of other files.
      const has = !this.maySave && isPlainName(entry) ? smallHashOf(local) : undefined;
      return {
        name: path.posix.join(name, entry),
        source: `${found.path}/${entry}`,
        local,
        above: entered,
        has,
        claim,
      };
    });
  }

  /** Removes what a local folder holds beyond `kept`, apart from what is excluded. */
  #prune(folder: string, prefix: string, kept = new Set<string>()): void {
    for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
      const [file, name] = [path.join(folder, entry.name), path.posix.join(prefix, entry.name)];
      if (kept.has(foldName(entry.name)) || isDraft(entry.name) || this.#excludes(name, entry.isDirectory())) continue;
      if (entry.isDirectory()) this.#prune(file, name);
      if (entry.isDirectory() && fs.readdirSync(file).length > 0) continue;
      (entry.isDirectory() ? fs.rmdirSync : fs.unlinkSync)(file);
      this.removed++;
    }
  }

  /** A source's time counts only under `preserve`. */
  #timed(found: Source): Source {
    return this.options.preserve || found.kind === "folder" ? found : { ...found, mtime: undefined };
  }

  #count(size: number, isSame = false): void {
    if (isSame) this.unchanged++;
    this.files++;
    this.bytes += size;
  }

  #skipping(local: string, work: () => Promise<void>): Promise<void> {
    return explaining(local, work).catch((error) => {
      if (!PER_FILE_ERRORS.includes(codeOf(error) ?? "")) throw error;
      this.faults++;
      this.session.options.note(`Not copied: ${oneLine(local)}\n${messageOf(error)}`);
    });
  }
}

const notAFolder = (typed: string): Failure =>
  new Failure("not_a_folder", `${oneLine(typed)} is not a folder. End it with / to have it made.`, 2);

/** Adds a folder to the ancestors. Refuses a loop of links, and too great a depth. */
function enter(shown: string, folder: Ancestor, above: Ancestor[]): Ancestor[] {
  if (!above.some(({ path }) => path === folder.path) && above.length < MAX_COPY_DEPTH) return [...above, folder];
  const why = `links to a folder above it, or lies ${MAX_COPY_DEPTH} levels deep`;
  throw new Failure("not_a_file", `${oneLine(shown)} ${why}.`);
}

/** Joins a name from the peer to a folder. Refuses one that would leave `root`, also through a symlink. */
function below(folder: string, name: string, root = folder): string {
  const real = isPlainName(name) && linkFreePath(path.join(folder, name));
  if (real && isInside(root, real)) return real;
  const why = real ? `is a link that leads out of ${oneLine(root)}` : "cannot name a file here";
  throw new Failure("name_refused", `"${oneLine(name)}" ${why}.`);
}
