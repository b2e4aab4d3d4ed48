// The guarded files that a command has changed and that are not yet checked, on disk, so that a kill of the service
// does not let such a change stand.
import fs from "node:fs";
import * as z from "zod";
import { readStored, writeStored } from "../../home/stored.ts";
import { attempt } from "../../lib/errors.ts";
import { namesIn } from "../../lib/fs/files.ts";
import { sha256 } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";

/** Past it, a change is checked as usual but not recorded. */
const MAX_PENDING = 100;

const schema = z.object({
  file: z.string(),
  /** The version to put back. `content` is Base64. */
  old: z.object({ content: z.string().optional(), link: z.string().optional(), mode: z.int() }).optional(),
  caller: z.custom<Caller>(),
  folders: z.array(z.string()),
  /** By the wall clock, which is the one that files are stamped with. */
  at: z.number(),
});

export type PendingChange = z.infer<typeof schema>;

export class Pending {
  /** Each with the time at which it was recorded. */
  readonly files = new Map<string, number>();

  constructor(private readonly folder: string) {}

  /** A full disk must not keep the check from running. */
  add(change: PendingChange): void {
    if (this.files.size >= MAX_PENDING && !this.files.has(change.file)) return;
    this.files.set(change.file, change.at);
    attempt(() => writeStored(this.#recordOf(change.file), change));
  }

  delete(file: string): void {
    if (this.files.delete(file)) fs.rmSync(this.#recordOf(file), { force: true });
  }

  /** Those that an earlier run of the service left. */
  load(): PendingChange[] {
    const left = (attempt(() => namesIn(this.folder)) ?? []).flatMap(
      (name) => attempt(() => readStored(`${this.folder}/${name}`, schema)) ?? [],
    );
    for (const { file, at } of left) this.files.set(file, at);
    return left;
  }

  #recordOf(file: string): string {
    return `${this.folder}/${sha256(file)}.json`;
  }
}
