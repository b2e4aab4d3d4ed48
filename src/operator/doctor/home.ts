// Checks of what is in the home.
import fs from "node:fs";
import path from "node:path";
import { ConfigFile } from "../../home/config/config.ts";
import { loadIdentity } from "../../home/home.ts";
import { namesIn } from "../../lib/fs/files.ts";
import { ownerOf } from "../../lib/fs/owner.ts";
import { quoted } from "../../lib/text.ts";
import { fault, ok } from "../findings.ts";
import type { Check } from "./check.ts";

/** Files below this depth belong to commands and connectors. */
const MAX_DEPTH = 3;

export const key: Check = ({ home }) => [ok(loadIdentity(home).jwk.kid)];

export const config: Check = ({ home, deps }) => {
  const { file, fault: why } = deps?.config ?? new ConfigFile(home);
  return [why ? fault(why, "The last good config stays in force. Mend the file before the next start.") : ok(file)];
};

function entriesOf(file: string, uid: number, depth: number): { file: string; stat: fs.Stats }[] {
  const stat = fs.lstatSync(file, { throwIfNoEntry: false });
  if (!stat) return [];
  const names =
    depth > 0 && stat.isDirectory() && stat.uid === uid && (stat.mode & 0o500) === 0o500 ? namesIn(file) : [];
  return [{ file, stat }, ...names.flatMap((name) => entriesOf(path.join(file, name), uid, depth - 1))];
}

const some = ([first, ...rest]: { file: string }[]): string =>
  `${first?.file}${rest.length > 0 ? ` and ${rest.length} more` : ""}`;

export const files: Check = ({ home }) => {
  if (process.platform === "win32" || !fs.existsSync(home.dir)) return [];
  const { name, uid } = ownerOf(home.dir);
  const entries = entriesOf(home.dir, uid, MAX_DEPTH).filter(({ stat }) => !stat.isSymbolicLink());
  const foreign = entries.filter(({ stat }) => stat.uid !== uid);
  const open = entries.filter(
    ({ file, stat }) => stat.mode & 0o077 && (file === home.dir || file.startsWith(home.certs())),
  );
  const dir = quoted(home.dir);
  const faults = [
    foreign.length > 0 && fault(`${name} does not own ${some(foreign)}.`, `Run: sudo chown -R ${name}: ${dir}`),
    open.length > 0 && fault(`The mode of ${some(open)} lets other users in.`, `Run: chmod -R go= ${dir}`),
  ].filter((found) => found !== false);
  return faults.length > 0 ? faults : [ok(`${home.dir} is private to ${name}`)];
};

export const journal: Check = ({ deps }) => {
  if (!deps) return [];
  return [deps.journal.fault ? fault(deps.journal.fault.message) : ok("open; prove it with: postern journal verify")];
};
