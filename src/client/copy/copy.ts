// Copies a file or a folder to a peer, from one, or between two, by scp's rules.
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { folderModeToCopy } from "../../lib/fs/access.ts";
import { isDraft } from "../../lib/fs/draft-name.ts";
import { linkFreePath } from "../../lib/fs/files.ts";
import { holdFolder } from "../../lib/fs/hold.ts";
import { oneLine } from "../../lib/text.ts";
import { type Found, foundSchema, MAX_COPY_DEPTH, placeSchema, type RemoteFolder } from "../../protocol/copy.ts";
import { relayFile } from "./between.ts";
import { downloadFile, type MaySave } from "./download.ts";
import { explaining, isInside, isPlainName, nameOf, TakenNames } from "./paths.ts";
import type { CopySession } from "./session.ts";
import { uploadFile } from "./upload.ts";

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

const modesOf = (folders: Ancestor[]): number[] => folders.flatMap(({ mode }) => mode ?? []);

/** The copy of one source. Its counters stay valid after a failure. */
export class Copy {
  files = 0;
  bytes = 0;
  /** How many entries failed, which another run may copy. The session's `note` has said why. */
  faults = 0;
  /** The peer left entries out of a listing. Another run would get no more of them. */
  withheld = false;
  /** Where the source went, once that is known. */
  target: string | undefined;
  isFolder = false;

  constructor(
    private readonly session: CopySession,
    private readonly admit: Admit = (file) => linkFreePath(path.resolve(file)),
    private readonly maySave?: MaySave,
  ) {}

  /** `into` demands that the target is a folder, as with several sources. */
  async up(source: string, typed: string, into = false): Promise<void> {
    await explaining(source, async () => {
      this.isFolder = fs.statSync(this.admit(source, "read")).isDirectory();
      await this.#up(source, await this.#aim(typed, nameOf(source, path), into), []);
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
      await this.#down(found, this.target, []);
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

  #find(source: string, session = this.session): Promise<Found & { bytes: Uint8Array }> {
    return session.retry(() => session.call("file_get", { path: source }, foundSchema));
  }

  async #up(source: string, target: string, above: Ancestor[]): Promise<void> {
    const real = this.admit(source, "read");
    const stat = fs.statSync(real);
    if (stat.isFile()) {
      return this.#count(await uploadFile(this.session, real, target, above.length > 0 ? modesOf(above) : undefined));
    }
    if (!stat.isDirectory()) throw new Failure("not_a_file", `${oneLine(source)} is not a regular file or a folder.`);
    const entered = enter(source, { path: real, mode: folderModeToCopy(real) }, above);
    const names = fs.readdirSync(real).filter((name) => !isDraft(name));
    if (names.length === 0) await this.#makeFolder(target, entered);
    for (const name of names.sort()) {
      const inner = path.join(source, name);
      await this.#skipping(inner, () => this.#up(inner, path.posix.join(target, name), entered));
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
        await this.#across(from, await this.#find(inner, from), path.posix.join(target, name), entered);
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

  async #down(found: Found & { bytes: Uint8Array }, target: string, above: Ancestor[]): Promise<void> {
    const modes = above.map(({ mode }) => mode);
    if (found.kind === "file") {
      await downloadFile(this.session, found, target, modes, this.maySave);
      return this.#count(found.size);
    }
    const entered = enter(target, found, above);
    // As in an upload, files make the folders above them. So a download that is refused leaves none.
    if (!fs.statSync(target, { throwIfNoEntry: false })?.isDirectory()) {
      if (fs.existsSync(target))
        throw new Failure("not_a_file", `${oneLine(target)} is a file, where a folder is needed.`);
      if (found.names.length === 0) {
        await this.maySave?.(found, target);
        holdFolder(target, [...modes, found.mode]).release();
      }
    }
    this.#noteLeftOut(found);
    const taken = new TakenNames();
    for (const name of found.names) {
      await this.#skipping(path.join(target, name), async () => {
        const inner = below(target, name, this.target);
        taken.take(target, name);
        const source = await this.#find(`${found.path}/${name}`);
        await this.#down(source, this.admit(inner, "write", source), entered);
      });
    }
  }

  #count(size: number): void {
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
