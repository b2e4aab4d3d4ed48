// The part-files of uploads: how many there may be, and which are open.
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../../lib/errors.ts";
import { newFileMode } from "../../lib/fs/access.ts";
import { hold, moved } from "../../lib/fs/hold.ts";
import { Part, refuseIfNoRoom } from "../../lib/fs/part-file.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import type { Wanted } from "../../protocol/copy.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { Drafts, Upload } from "../drafts.ts";
import { holdOrMake } from "../replace.ts";

const MAX_PER_KEY = 8;
const MAX_IN_ALL = 64;
const SWEEP_MS = 3_600_000;

/** Each is named by its real path. Work on one only in its turn. */
export class Parts {
  readonly turns = new KeyedMutex();
  readonly #open = new Map<string, Part>();

  constructor(private readonly drafts: Drafts) {
    setInterval(() => this.#evict((draft) => drafts.isAbandoned(draft)), SWEEP_MS).unref();
  }

  /** Makes one, unless it is there from before. Returns its size. */
  async make(call: CallContext, draft: string, upload: Upload, wanted: Wanted): Promise<number> {
    const { uploads } = this.drafts;
    const part = await this.find(draft);
    const had = part?.size;
    // One that will replace a file stays private until it is given that file's access.
    const replaces = upload.old !== "absent";
    if (part && replaces) part.makePrivate();
    if (had === undefined) await this.#makeWay(upload);
    const folder = holdOrMake(call, path.dirname(draft), wanted.folder_modes);
    try {
      refuseIfNoRoom(folder.at, wanted.size - (had ?? 0), upload.target);
      if (had === undefined && (uploads.size >= MAX_IN_ALL || this.#of(upload.root).length >= MAX_PER_KEY)) {
        const most = `${MAX_PER_KEY} for a key, and ${MAX_IN_ALL} in all`;
        throw new Failure("too_many_uploads", `Too many uploads are unfinished: at most ${most}. Try again later.`);
      }
      this.drafts.note(draft, upload);
      if (had !== undefined) return had;
      const at = path.join(folder.at, path.basename(draft));
      fs.rmSync(at, { force: true });
      fs.writeFileSync(at, "", { flag: "wx", mode: replaces ? 0o600 : newFileMode(wanted) });
      return 0;
    } catch (error) {
      if (had === undefined) this.drafts.forget(draft);
      throw error;
    } finally {
      folder.release();
    }
  }

  /** One that another program has touched is read afresh, so that its hash is always that of the file. */
  async find(draft: string): Promise<Part | undefined> {
    if (!this.drafts.uploads.has(draft)) return undefined;
    const known = this.#open.get(draft);
    if (known && !known.disturbed && fs.existsSync(draft)) return known;
    await this.#close(draft);
    try {
      const part = await Part.of(openOwn(draft));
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

  /** A key's earlier try at the same file goes, and so does its oldest upload if it has too many. */
  async #makeWay({ root, target }: Upload): Promise<void> {
    await this.#evict(
      (draft, other) => (other.root === root && other.target === target) || this.drafts.isAbandoned(draft),
    );
    const own = this.#of(root);
    if (own.length < MAX_PER_KEY) return;
    const idle = own.find((draft) => !this.turns.busy(draft));
    await this.#evict((draft) => draft === idle);
  }

  #of(root: string): string[] {
    return [...this.drafts.uploads].filter(([, upload]) => upload.root === root).map(([draft]) => draft);
  }

  async #evict(unwanted: (draft: string, upload: Upload) => boolean): Promise<void> {
    for (const [draft, upload] of [...this.drafts.uploads]) {
      if (!this.turns.busy(draft) && unwanted(draft, upload)) await this.turns.run(draft, () => this.drop(draft));
    }
  }

  async #close(draft: string): Promise<void> {
    const part = this.#open.get(draft);
    this.#open.delete(draft);
    await part?.close();
  }
}

/** A link of either kind in its place would lead the chunks into another file. */
function openOwn(draft: string): number {
  const { at, stat, release } = hold(draft);
  try {
    if (!stat.isFile() || stat.nlink > 1) throw moved(draft);
    return fs.openSync(at, "r+");
  } finally {
    release();
  }
}
