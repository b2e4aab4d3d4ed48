// The kernel lets no command remove a mount point, and a labelled file gets a mount as soon as it is made. So the `rm`
// of a sandbox asks postern to remove what is busy, with a link beside it. postern does so for a labelled file that the
// caller made, an empty folder, and the mounts that are left of a repository.

import fs from "node:fs";
import path from "node:path";
import { attempt } from "../../lib/errors.ts";
import { statOf } from "../../lib/fs/files.ts";
import { withHeld } from "../../lib/fs/hold.ts";
import { withinAny } from "../../lib/paths.ts";
import { COPY_FOLDER } from "../../trust/git.ts";
import { randomId } from "../../trust/keys.ts";
import type { Layout } from "../layout.ts";
import type { Found } from "../masks/scanner.ts";
import type { Guard, Writer } from "./guard.ts";
import { inFolderOf, readVersion } from "./version.ts";

const REQUEST = ".postern-remove-";
const MAX_MADE = 2000;
/** A file's times come from a clock that lags by up to one tick of the kernel's. */
const CLOCK_LAG_MS = 20;

export const isRequest = (file: string): boolean => file.includes(`/${REQUEST}`);

/** Runs the system's `rm` again for as long as postern removes something. Its errors quote each name as bash reads it. */
export const RM = `#!/bin/bash -p
[ -t 0 ] && [[ " $* " != *" -"*f* ]] && PATH=/usr/bin:/bin exec rm "$@"
exec 3>&1
said=$(LC_ALL=C command -p rm "$@" 2>&1 >&3)
code=$? before= missing=
while [[ $said = *": Device or resource busy"* && $said != "$before" ]]; do
  while IFS= read -r line; do
    [[ $line = *": No such file or directory" ]] && missing+=$line$'\\n'
    [[ $line =~ ^rm:\\ cannot\\ remove\\ (.*):\\ Device\\ or\\ resource\\ busy$ ]] || continue
    eval "file=\${BASH_REMATCH[1]}"
    request=$(dirname -- "$file")/${REQUEST}$$
    ln -s -- "$(basename -- "$file")" "$request" 2>/dev/null || continue
    for _ in {1..1000}; do [ -L "$request" ] && sleep 0.01 || break; done
    command -p rm -f -- "$request"
  done <<<"$said"
  before=$said
  said=$(LC_ALL=C command -p rm -f "$@" 2>&1 >&3)
  code=$?
done
[ -z "$missing" ] || code=1
printf %s "$missing\${said:+$said$'\\n'}" >&2
exit $code
`;

/** The labelled files that callers made, each with the caller's key and the file's inode and time of change. */
export type Made = Map<string, { root: string; stamp: string }>;

const stampOf = (file: string, stat = statOf(file)): string => `${stat?.ino} ${stat?.birthtimeMs} ${stat?.mtimeMs}`;

export class Removals {
  /** The labelled paths at the last look, and when that was. */
  #last: { paths: Set<string>; at: number } | undefined;
  /** The time of the look before that, since a file can be born while a scan is under way. */
  #since = 0;

  constructor(
    private readonly guard: Guard,
    private readonly writer: Writer,
    private readonly layout: Layout,
  ) {}

  /** A labelled file counts as the caller's if it came into being while the caller's processes ran. */
  note(found: readonly Found[]): void {
    const { made } = this.guard;
    const [last, paths] = [this.#last, new Set(found.flatMap(({ path, why }) => (why === "label" ? [path] : [])))];
    this.#last = { paths, at: Date.now() };
    for (const file of paths) {
      const known = made.get(file);
      if (!last || (last.paths.has(file) && !known)) continue;
      // A process that has it open can go on writing under the mask, so the question is about its folder.
      if (!this.writer.mayHaveWritten(path.dirname(file))) {
        if (known?.root === this.writer.caller.root && known.stamp !== stampOf(file)) made.delete(file);
        continue;
      }
      const stat = statOf(file);
      const isNew = !last.paths.has(file) && (stat?.birthtimeMs ?? 0) >= this.#since;
      if (!isNew && !known?.stamp.startsWith(`${stat?.ino} ${stat?.birthtimeMs} `)) continue;
      made.set(file, { root: isNew || !known ? this.writer.caller.root : known.root, stamp: stampOf(file, stat) });
      if (made.size > MAX_MADE) made.delete(made.keys().next().value as string);
    }
    this.#since = (last?.at ?? Date.now()) - CLOCK_LAG_MS;
  }

  /** Removes what a request names, if it may, and then the request. */
  answer(request: string): void {
    const name = readVersion(request)?.link;
    if (name === undefined || !withinAny(this.layout.write, request)) return;
    const file = path.join(path.dirname(request), name);
    if (path.dirname(file) === path.dirname(request)) attempt(() => this.#remove(file));
    attempt(() => inFolderOf(request, (link) => fs.unlinkSync(link)));
  }

  #remove(file: string): void {
    const folder = path.dirname(file);
    const made = this.guard.made.get(file);
    if (this.layout.copies.some(({ gitDir }) => gitDir === folder) || this.layout.hooks.includes(`${folder}/hooks`)) {
      if (!statOf(`${folder}/HEAD`) && !statOf(`${folder}/objects`)) removeRemains(folder);
    } else if (
      this.#last?.paths.has(file) &&
      (made?.root !== this.writer.caller.root || made.stamp !== stampOf(file))
    ) {
      return;
    } else if (statOf(file)?.isDirectory()) inFolderOf(file, (name) => fs.rmdirSync(name));
    else if (this.#last?.paths.has(file)) {
      const content = readVersion(file)?.content;
      if (!content) return;
      this.guard.keep(file, content, `removed-${randomId()}`);
      inFolderOf(file, (name) => fs.unlinkSync(name));
      this.guard.made.delete(file);
    }
  }
}

function removeRemains(gitDir: string): void {
  for (const folder of [`${gitDir}/hooks`, `${gitDir}/${COPY_FOLDER}`]) {
    attempt(() => {
      for (const name of withHeld(folder, ({ at }) => fs.readdirSync(at)))
        inFolderOf(`${folder}/${name}`, (at) => fs.unlinkSync(at));
      inFolderOf(folder, (at) => fs.rmdirSync(at));
    });
  }
  inFolderOf(`${gitDir}/config`, (at) => fs.unlinkSync(at));
}
