import fs from "node:fs";
import os from "node:os";
import path, { type PlatformPath } from "node:path";
import type { Home } from "../../home/home.ts";
import { usage } from "../../lib/errors.ts";
import { realPath } from "../../lib/fs/files.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { foldName, slashed, within, withinAny } from "../../lib/paths.ts";
import { accessError, folderFinding } from "../access.ts";
import { asWarnings } from "../findings.ts";

// These match a path in lower case and with `/`, since a laptop's file system often ignores case.
const KEY_FOLDERS =
  /\/\.(ssh|gnupg|aws|azure|kube|docker|password-store)(\/|$)|^(\/private)?\/etc\/(ssh|ssl\/private|wireguard)(\/|$)|\/library\/keychains(\/|$)|\/programdata\/ssh(\/|$)|\/appdata\/(roaming|local)\/(gnupg|microsoft)(\/|$)/;
const USER_HOME = /^\/(root|(home|users)(\/[^/]+)?)$/;
/** They hold other programs' tokens and what runs at login. */
const USER_SETTINGS = /^\/users\/[^/]+\/(library|appdata(\/(roaming|local))?)$/;
/** A drive, a share, or a Windows drive as WSL mounts it. */
const WINDOWS_VOLUME = /^(\/\/[?.]\/unc\/[^/]+\/[^/]+|\/\/[^/]+\/[^/]+|[a-z]:|\/mnt\/[a-z](?=\/users(\/|$)))/;

/** Why a real path cannot be granted, if it cannot. `own` holds postern's home and the user's. */
export function whyNotGrantable(
  folder: string,
  write: boolean,
  own: { postern: string; user: string },
  paths: PlatformPath = path,
): string | undefined {
  const plain = (file: string): string => foldName(slashed(file, paths));
  const whole = plain(folder);
  const inVolume = whole.replace(WINDOWS_VOLUME, "");
  if (folder === "/") return "it is the whole machine";
  if (inVolume === "" || inVolume === "/") return "it is a whole drive";
  if (withinAny(["/run", "/proc", "/dev"], folder) && !folder.startsWith("/run/media/")) {
    return "it holds the machine's sockets, processes or devices (for a device node, use --devices)";
  }
  if (write && within("/sys", folder)) return "writing there changes the kernel";
  if (paths.sep !== "/" && (within("/windows", inVolume) || inVolume === "/programdata")) {
    return "it holds the system's own files and keys";
  }
  if (within(whole, plain(own.postern)) || within(plain(own.postern), whole)) {
    return `it overlaps postern's own home, ${own.postern}`;
  }
  if (within(whole, plain(own.user)) || USER_HOME.test(inVolume)) {
    return "it is a user's whole home folder, with keys and start-up files";
  }
  if (USER_SETTINGS.test(inVolume)) return "it holds a user's settings, with keys and start-up files";
  return KEY_FOLDERS.test(inVolume) ? "it is a folder of keys" : undefined;
}

/** The real path of a folder that may be granted. */
export function grantableFolder(home: Home, given: string, write: boolean): string {
  const folder = realPath(given);
  const why = whyNotGrantable(folder, write, { postern: home.dir, user: realPath(os.homedir()) });
  if (why) throw usage(`${given} cannot be granted: ${why}. Grant the folder that holds the work.`);
  if (accessError(folder, fs.constants.F_OK) === "EACCES")
    throw usage(asWarnings([folderFinding(folder, write)]).join());
  const stat = fs.statSync(folder, { throwIfNoEntry: false });
  if (!stat) throw usage(`${given} does not exist. Check the path, or make the folder first.`);
  if (!stat.isDirectory()) throw usage(`${given} is not a folder. Grant the folder that holds it.`);
  return folder;
}

/** Replaces the folders that the operator typed with their real paths. It throws if one cannot be granted. */
export function resolveFolders(home: Home, lists: { read?: string[]; write?: string[]; toolFolders?: string[] }): void {
  for (const key of ["read", "write", "toolFolders"] as const) {
    const folders = lists[key]?.map((folder) => grantableFolder(home, typedPath(folder), key === "write"));
    if (folders) lists[key] = [...new Set(folders)];
  }
}
