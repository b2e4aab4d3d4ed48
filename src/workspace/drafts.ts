// A note in the home of each draft that lies in a caller's folder, so that none outlives a crash or its use.
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { readStored, storedText, writeStored } from "../home/stored.ts";
import { codeOf, messageOf } from "../lib/errors.ts";
import { makeFolder, namesIn } from "../lib/fs/files.ts";
import { hold } from "../lib/fs/hold.ts";
import { isAbandoned } from "../lib/fs/part-file.ts";
import { log } from "../lib/log.ts";
import { sha256 } from "../trust/keys.ts";

const uploadSchema = z.object({
  /** The digest of the caller and of what it may make. */
  key: z.string(),
  root: z.string(),
  target: z.string(),
  /** The stamp of the file that it may replace, and the reasons to ask that an approval has answered. */
  old: z.string(),
  answered: z.array(z.string()),
});

export type Upload = z.infer<typeof uploadSchema>;

const noteSchema = z.object({ draft: z.string(), upload: uploadSchema.optional() });

export class Drafts {
  /** By the real path of the part-file, oldest first. */
  readonly uploads = new Map<string, Upload>();

  /** Only an upload is of use after a restart. */
  constructor(private readonly folder: string) {
    for (const name of namesIn(folder)) {
      try {
        const { draft, upload } = readStored(path.join(folder, name), noteSchema) as z.infer<typeof noteSchema>;
        if (upload && !this.isAbandoned(draft)) this.uploads.set(draft, upload);
        else this.remove(draft);
      } catch (error) {
        if (codeOf(error) === "file_damaged") fs.rmSync(path.join(folder, name), { force: true });
        else log("warn", `A draft is left where it is. ${messageOf(error)}`);
      }
    }
  }

  /** Comes before the draft is made. A write's note is not worth a wait for the disk. */
  note(draft: string, upload?: Upload): void {
    if (upload) {
      writeStored(this.#noteOf(draft), { draft, upload });
      this.uploads.set(draft, upload);
    } else {
      makeFolder(this.folder);
      fs.writeFileSync(this.#noteOf(draft), storedText({ draft }), { mode: 0o600 });
    }
  }

  /** For a draft that is gone. */
  forget(draft: string): void {
    this.uploads.delete(draft);
    fs.rmSync(this.#noteOf(draft), { force: true });
  }

  remove(draft: string): void {
    try {
      const { at, release } = hold(path.dirname(draft));
      try {
        fs.unlinkSync(path.join(at, path.basename(draft)));
      } finally {
        release();
      }
    } catch (error) {
      if (codeOf(error) !== "ENOENT") log("warn", `The draft ${draft} could not be removed: ${messageOf(error)}`);
    }
    this.forget(draft);
  }

  isAbandoned(draft: string): boolean {
    return !fs.existsSync(draft) || isAbandoned(fs.lstatSync(draft));
  }

  #noteOf(draft: string): string {
    return path.join(this.folder, `${sha256(draft)}.json`);
  }
}
