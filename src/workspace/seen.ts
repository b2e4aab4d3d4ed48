// Remembers which version of each file a caller has read, so that it does not overwrite what it has not seen.
import type fs from "node:fs";
import { Failure } from "../lib/errors.ts";
import { contentStampOf } from "../lib/fs/part-file.ts";
import { oneLine } from "../lib/text.ts";
import type { Caller } from "../trust/scope.ts";

/** For each pinned key, with its sub-grants. The file that was read longest ago is forgotten first. */
const MAX_FILES = 10_000;

export class SeenVersions {
  readonly #byKey = new Map<string, Map<string, string>>();

  read({ root, id }: Caller, real: string, stat: fs.Stats): void {
    const versions = this.#byKey.get(root) ?? new Map<string, string>();
    this.#byKey.set(root, versions);
    versions.delete(id + real);
    versions.set(id + real, contentStampOf(stat));
    if (versions.size > MAX_FILES) versions.delete(versions.keys().next().value as string);
  }

  /** After the caller's own write, it knows the new version as well as it knew the old. */
  wrote(caller: Caller, real: string, old: fs.Stats | undefined, stat: fs.Stats | undefined): void {
    const known = this.#versionKnown(caller, real);
    if (known && stat && (!old || known === contentStampOf(old))) this.read(caller, real, stat);
  }

  refuseStale(caller: Caller, real: string, stat: fs.Stats | undefined): void {
    const known = this.#versionKnown(caller, real);
    if (!known || !stat || known === contentStampOf(stat)) return;
    const next = "Read it again, and keep what is new in it. To change only a part, use file_edit.";
    throw new Failure(
      "file_changed",
      `${oneLine(real)} has changed since you read it, so nothing was written. ${next}`,
    );
  }

  #versionKnown({ root, id }: Caller, real: string): string | undefined {
    return this.#byKey.get(root)?.get(id + real);
  }
}
