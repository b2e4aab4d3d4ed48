// Looks from outside at what the processes of a sandbox have open. `pid` is its first process.
import fs from "node:fs";
import { codeOf } from "../../lib/errors.ts";
import { within } from "../../lib/paths.ts";

function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (codeOf(error) === "EACCES") throw error;
    return undefined;
  }
}

/** The processes that can still read at or below one of these paths, by their ids in the sandbox. */
export function holdersOf(pid: number, paths: readonly string[]): { pid: number; file: string }[] {
  const proc = `/proc/${pid}/root/proc`;
  const heldBy = (id: string): string | undefined => {
    // A process that has made a mount namespace of its own, as older sandboxes allow, gets no new mask.
    const namespaces = [id, "1"].map((each) => unlessGone(() => fs.readlinkSync(`${proc}/${each}/ns/mnt`)));
    if (namespaces[0] && namespaces[0] !== namespaces[1]) return paths[0];
    const links = ["cwd", ...(unlessGone(() => fs.readdirSync(`${proc}/${id}/fd`)) ?? []).map((fd) => `fd/${fd}`)];
    for (const link of links) {
      const target = unlessGone(() => fs.readlinkSync(`${proc}/${id}/${link}`)) ?? "";
      const file = paths.find((each) => within(each, target));
      // The link's own mode says how it was opened. One that only writes is making the file.
      if (file && (unlessGone(() => fs.lstatSync(`${proc}/${id}/${link}`).mode & 0o700) ?? 0o300) !== 0o300)
        return file;
    }
    return undefined;
  };
  const ids = (unlessGone(() => fs.readdirSync(proc)) ?? []).filter((name) => Number(name) > 1);
  return ids.flatMap((id) => {
    let file: string | undefined;
    try {
      file = heldBy(id);
    } catch {
      // What it has open cannot be seen.
      file = paths[0];
    }
    return file ? [{ pid: Number(id), file }] : [];
  });
}
