// The scanner reports a folder that is labelled or closed only as a whole. A command can make one so, with a hook or an
// editor's file in it, so the guard searches such a folder itself until it is masked.
import fs from "node:fs";
import { attempt } from "../../lib/errors.ts";
import { withHeld } from "../../lib/fs/hold.ts";
import { type Found, isGuarded, isRepository } from "../masks/scanner.ts";

const MAX_FOLDERS = 5000;
const READ_AND_ENTER = 0o500;

/** Folders that their owner may not read are opened, until `close` gives them their modes back. */
export function searchUnscanned(tops: readonly string[]): { found: Found[]; close(): void } {
  const [folders, found, opened] = [[...tops], [] as Found[], [] as [string, number][]];
  const entriesOf = (folder: string): fs.Dirent[] =>
    withHeld(folder, ({ at, stat: { mode, uid } }) => {
      if (uid !== 0 && uid === process.getuid?.() && (mode & READ_AND_ENTER) !== READ_AND_ENTER) {
        fs.chmodSync(at, mode | READ_AND_ENTER);
        opened.unshift([folder, mode]);
      }
      return fs.readdirSync(at, { withFileTypes: true });
    });
  for (const folder of folders) {
    const entries = attempt(() => entriesOf(folder)) ?? [];
    const isGit = isRepository(entries);
    if (isGit) found.push({ path: folder, isFolder: true, why: "repository" });
    for (const entry of entries) {
      const path = `${folder}/${entry.name}`;
      if (!entry.isDirectory()) {
        if (isGuarded(path, entry)) found.push({ path, isFolder: false, why: "protected" });
      } else if (!(isGit && entry.name === "objects") && folders.length < MAX_FOLDERS) folders.push(path);
    }
  }
  const close = (): void => {
    for (const [folder, mode] of opened) attempt(() => withHeld(folder, ({ at }) => fs.chmodSync(at, mode)));
  };
  return { found, close };
}
