// Rewrites a small file that belongs to a person, such as an editor's config.
import fs from "node:fs";
import path from "node:path";
import { Failure, messageOf } from "../errors.ts";
import { copyAccess } from "./access.ts";
import { backupName } from "./draft-name.ts";
import { realPath, syncFolder, writeAtomic } from "./files.ts";

/** Follows a link, and keeps the file's owner, mode, ACL, extended attributes and hard links. A new file is private. */
export function rewriteFile(file: string, text: string): void {
  const real = realPath(file);
  if (!fs.existsSync(real)) return void writeAtomic(real, text);
  const draft = path.join(path.dirname(real), backupName(path.basename(real)));
  const old = fs.openSync(real, "r+");
  let [made, damaged]: [number | undefined, boolean] = [undefined, false];
  try {
    made = fs.openSync(draft, "wx", 0o600);
    fs.writeFileSync(made, text);
    const renames = fs.fstatSync(old).nlink === 1 && copyAccess(old, made);
    fs.fsyncSync(made);
    if (renames) fs.renameSync(draft, real);
    syncFolder(path.dirname(real));
    if (renames) return;
    damaged = true;
    fs.writeFileSync(old, text);
    fs.ftruncateSync(old, Buffer.byteLength(text));
    fs.fsyncSync(old);
    damaged = false;
  } catch (error) {
    if (!damaged) throw error;
    throw new Failure("file_damaged", `Writing ${real} failed halfway (${messageOf(error)}). Copy ${draft} over it.`);
  } finally {
    for (const fd of [old, made]) if (fd !== undefined) fs.closeSync(fd);
    if (!damaged) fs.rmSync(draft, { force: true });
  }
}
