// Part-files hold unfinished uploads. This bounds their number, and keeps them open between chunks.
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../../lib/errors.ts";
import { newFileMode } from "../../lib/fs/access.ts";
import { moved, withHeld } from "../../lib/fs/hold.ts";
import { Part, refuseIfNoRoom } from "../../lib/fs/part-file.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import type { Wanted } from "../../protocol/copy.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { Drafts, Upload } from "../drafts.ts";
import { holdOrCreateFolder } from "../replace.ts";

const MAX_PER_KEY = 8;
const MAX_IN_ALL = 64;
const SWEEP_MS = 3_600_000;

/** A part-file is identified by its real path. Hold `mutex` for that path while using it. */
export class PartFiles {
  readonly mutex = new KeyedMutex();
  readonly #open = new Map<string, Part>();

  constructor(private readonly drafts: Drafts) {
    setInterval(() => this.#evict((draft) => drafts.isAbandoned(draft)), SWEEP_MS).unref();
  }

  /** Creates a part-file, unless it exists already. Returns its size. */
  async make(call: CallContext, draft: string, upload: Upload, wanted: Wanted): Promise<number> {
    const { uploads } = this.drafts;
    const part = await this.find(draft);
    // A part-file that will replace a file stays private until it gets that file's permissions.
    const replaces = upload.old !== "absent";
    if (part && replaces) part.makePrivate();
    if (!part) await this.#evictFor(upload);
    const folder = holdOrCreateFolder(call, path.dirname(draft), wanted.folder_modes);
    try {
      refuseIfNoRoom(folder.at, wanted.size - (part?.size ?? 0), upload.target);
      if (!part && (uploads.size >= MAX_IN_ALL || this.#uploadsOf(upload.root).length >= MAX_PER_KEY)) {
        const most = `${MAX_PER_KEY} for a key, and ${MAX_IN_ALL} in all`;
        throw new Failure("too_many_uploads", `Too many uploads are unfinished: at most ${most}. Try again later.`);
      }
      this.drafts.track(draft, upload);
      if (part) return part.size;
      const at = path.join(folder.at, path.basename(draft));
      fs.rmSync(at, { force: true });
      fs.writeFileSync(at, "", { flag: "wx", mode: replaces ? 0o600 : newFileMode(wanted) });
      return 0;
    } catch (error) {
      if (!part) this.drafts.untrack(draft);
      throw error;
    } finally {
      folder.release();
    }
  }

  /** If another program has changed the part-file, it is hashed again. */
  async find(draft: string): Promise<Part | undefined> {
    if (!this.drafts.uploads.has(draft)) return undefined;
    const known = this.#open.get(draft);
    if (known && !known.disturbed && fs.existsSync(draft)) return known;
    await this.#close(draft);
    try {
      const part = await Part.of(openPartFile(draft));
      this.#open.set(draft, part);
      return part;
    } catch (error) {
      await this.drop(draft);
      if (codeOf(error) === "ENOENT") return undefined;
      throw error;
    }
  }

  async drop(draft: string): Promise<void> {
    if (this.drafts.uploads.has(draft)) this.drafts.remove(draft);
    await this.#close(draft);
  }

  /** Drops abandoned uploads, the key's earlier upload to this target, and its oldest one if it has too many. */
  async #evictFor({ root, target }: Upload): Promise<void> {
    await this.#evict(
      (draft, other) => (other.root === root && other.target === target) || this.drafts.isAbandoned(draft),
    );
    const own = this.#uploadsOf(root);
    if (own.length < MAX_PER_KEY) return;
    const idle = own.find((draft) => !this.mutex.busy(draft));
    await this.#evict((draft) => draft === idle);
  }

  #uploadsOf(root: string): string[] {
    return [...this.drafts.uploads].filter(([, upload]) => upload.root === root).map(([draft]) => draft);
  }

  async #evict(unwanted: (draft: string, upload: Upload) => boolean): Promise<void> {
    for (const [draft, upload] of [...this.drafts.uploads]) {
      if (!this.mutex.busy(draft) && unwanted(draft, upload)) await this.mutex.run(draft, () => this.drop(draft));
    }
  }

  async #close(draft: string): Promise<void> {
    const part = this.#open.get(draft);
    this.#open.delete(draft);
    await part?.close();
  }
}

/** Refuses symlinks and hard links, which would send the chunks into another file. */
function openPartFile(draft: string): number {
  return withHeld(draft, ({ at, stat }) => {
    if (!stat.isFile() || stat.nlink > 1) throw moved(draft);
    return fs.openSync(at, "r+");
  });
}
