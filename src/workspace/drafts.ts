// Tracks drafts, the temporary files of writes and uploads in callers' folders. Each has a record in the home, so that
// it is removed after a crash or once it is abandoned.
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { readStored, storedText, writeStored } from "../home/stored.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { makeFolder, namesIn } from "../lib/fs/files.ts";
import { withHeld } from "../lib/fs/hold.ts";
import { isAbandoned } from "../lib/fs/part-file.ts";
import { log } from "../lib/log.ts";
import { sha256 } from "../trust/keys.ts";

const uploadSchema = z.object({
  /** A hash of the caller and of the file that it may create. */
  key: z.string(),
  root: z.string(),
  target: z.string(),
  /** The version stamp of the file that it may replace, and the objections that an approval has answered. */
  old: z.string(),
  answered: z.array(z.string()),
});

export type Upload = z.infer<typeof uploadSchema>;

const recordSchema = z.object({
  draft: z.string(),
  /** The other drafts of a folder's copy. */
  others: z.array(z.string()).optional(),
  upload: uploadSchema.optional(),
});

export class Drafts {
  /** By the real path of the part-file, oldest first. */
  readonly uploads = new Map<string, Upload>();

  /** Removes the drafts from before a restart, except uploads that can be resumed. */
  constructor(private readonly folder: string) {
    for (const name of namesIn(folder)) {
      try {
        const {
          draft,
          others = [],
          upload,
        } = readStored(path.join(folder, name), recordSchema) as z.infer<typeof recordSchema>;
        others.forEach(unlink);
        if (upload && !this.isAbandoned(draft)) this.uploads.set(draft, upload);
        else this.remove(draft);
      } catch (error) {
        if (codeOf(error) === "file_damaged") fs.rmSync(path.join(folder, name), { force: true });
        else log("warn", `A draft is left where it is. ${messageOf(error)}`);
      }
    }
  }

  /** Call this before creating the draft. Only an upload's record is synced: a plain write should not wait for that. */
  track(draft: string, upload?: Upload): void {
    if (upload) {
      this.#record(() => writeStored(this.#recordFile(draft), { draft, upload }));
      this.uploads.set(draft, upload);
    } else this.trackAll(draft, []);
  }

  /** One record for many drafts, under the name of the first. */
  trackAll(draft: string, others: string[]): void {
    this.#record(() => {
      makeFolder(this.folder);
      fs.writeFileSync(this.#recordFile(draft), storedText({ draft, others }), { mode: 0o600 });
    });
  }

  /** The caller's folder may be on another disk, with room. */
  #record(write: () => void): void {
    try {
      write();
    } catch (error) {
      if (codeOf(error) !== "ENOSPC") throw error;
      throw new Failure(
        "disk_full",
        "The disk is full where postern has its home. Free some space there, then try again.",
      );
    }
  }

  /** Removes the record of a draft that no longer exists. */
  untrack(draft: string): void {
    this.uploads.delete(draft);
    fs.rmSync(this.#recordFile(draft), { force: true });
  }

  remove(draft: string): void {
    unlink(draft);
    this.untrack(draft);
  }

  isAbandoned(draft: string): boolean {
    return !fs.existsSync(draft) || isAbandoned(fs.lstatSync(draft));
  }

  #recordFile(draft: string): string {
    return path.join(this.folder, `${sha256(draft)}.json`);
  }
}

function unlink(draft: string): void {
  try {
    withHeld(path.dirname(draft), ({ at }) => fs.unlinkSync(path.join(at, path.basename(draft))));
  } catch (error) {
    if (codeOf(error) !== "ENOENT") log("warn", `The draft ${draft} could not be removed: ${messageOf(error)}`);
  }
}
