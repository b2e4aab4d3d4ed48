import fs from "node:fs";
import os from "node:os";
import { realPath } from "../home/files.ts";
import type { Home } from "../home/home.ts";
import { usage } from "../trust/errors.ts";
import { within, withinAny } from "../trust/paths.ts";
import { folderFinding, refusal } from "./doctor-access.ts";
import { troubles } from "./doctor-check.ts";

const OF_KEYS = /\/\.(ssh|gnupg|aws|azure|kube|docker|password-store)(\/|$)|^\/etc\/(ssh|ssl\/private|wireguard)(\/|$)/;

function fault(home: Home, folder: string, write: boolean): string | undefined {
  if (folder === "/") return "it is the whole machine";
  if (withinAny(["/run", "/proc", "/dev"], folder) && !folder.startsWith("/run/media/")) {
    return "it holds the machine's sockets, processes or devices (for a device node, use --devices)";
  }
  if (write && within("/sys", folder)) return "writing there changes the kernel";
  if (within(folder, home.dir) || within(home.dir, folder)) return `it overlaps postern's own home, ${home.dir}`;
  if (within(folder, realPath(os.homedir())) || /^\/(root|(home|Users)(\/[^/]+)?)$/.test(folder)) {
    return "it is a user's whole home folder, with keys and start-up files";
  }
  return OF_KEYS.test(folder) ? "it is a folder of keys" : undefined;
}

/** The real path of a folder that may be granted. */
export function grantableFolder(home: Home, given: string, write: boolean): string {
  const folder = realPath(given);
  const why = fault(home, folder, write);
  if (why) throw usage(`${given} cannot be granted: ${why}. Grant the folder that holds the work.`);
  if (refusal(folder, fs.constants.F_OK) === "EACCES") throw usage(troubles([folderFinding(folder, write)]).join());
  const stat = fs.statSync(folder, { throwIfNoEntry: false });
  if (!stat) throw usage(`${given} does not exist. Check the path, or make the folder first.`);
  if (!stat.isDirectory()) throw usage(`${given} is not a folder. Grant the folder that holds it.`);
  return folder;
}
