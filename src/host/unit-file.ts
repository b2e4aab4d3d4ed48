// The service's own systemd unit: what it says, and where it is.
import fs from "node:fs";
import path from "node:path";
import template from "../../config/postern.service";
import { usage } from "../lib/errors.ts";
import { namesIn, readText } from "../lib/fs/files.ts";
import type { Account } from "../lib/fs/owner.ts";
import { oneLine } from "../lib/text.ts";
import { sha256 } from "../trust/keys.ts";
import type { Unit } from "./systemd.ts";

const SYSTEM_FOLDER = "/etc/systemd/system";
const SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/** In a user unit these need a user namespace, in which the user's groups are lost. */
const SYSTEM_ONLY = ["ProtectSystem=yes", "ReadWritePaths=-/usr/local", "ProtectKernelModules=yes"];

/** The absolute paths that a unit starts the service with. */
interface Launch {
  node: string;
  bundle: string;
  home: string;
}

export interface UnitFile extends Unit {
  file: string;
}

/** systemd.syntax(7): a quoted word, with C escapes, in which % starts a specifier. */
const word = (text: string): string => JSON.stringify(text).replaceAll("%", "%%");

/** In a command's arguments, but not in its program, $ starts a variable. */
const argument = (text: string): string => word(text).replaceAll("$", "$$$$");

export function unitText({ user }: Unit, launch: Launch, { name, uid }: Account): string {
  const { node, bundle, home } = launch;
  const unusable = /["'\\]/.test(node) ? node : [node, bundle, home].find((file) => /\p{Cc}/u.test(file));
  if (unusable)
    throw usage(`systemd cannot take the path ${oneLine(unusable)}. Move it to one with plainer characters.`);
  // Node's own folder comes first, so that npx and the like are found when Node comes from a version manager.
  const folders = new Set([...[path.dirname(node)].filter((own) => !SYSTEM_PATH.includes(own)), ...SYSTEM_PATH]);
  const system = [`User=${name}`, ...(uid === 0 ? [] : ["CapabilityBoundingSet="]), ...SYSTEM_ONLY];
  const fields: Record<string, string> = {
    node: word(node),
    arguments: `${argument(bundle)} --home ${argument(home)} serve`,
    path: word(`PATH=${[...folders].join(":")}`),
    system: user ? "" : `${system.join("\n")}\n`,
    target: user ? "default.target" : "multi-user.target",
  };
  return template.replace(/\{\{(\w+)\}\}/g, (_, field) => fields[field] ?? "");
}

/** Reads back what `unitText` wrote, in any version: the flags for Node vary. Undefined for any other unit. */
export function launchIn(file: string): Launch | undefined {
  const text = fs.existsSync(file) ? readText(file) : undefined;
  const words = /^ExecStart=("[^"]*")(?: --\S+)* ("(?:[^"\\]|\\["\\])*") --home ("(?:[^"\\]|\\["\\])*") serve\b/m.exec(
    text ?? "",
  );
  if (!words) return undefined;
  const [node = "", ...rest] = words.slice(1).map((quoted) => quoted.slice(1, -1).replaceAll("%%", "%"));
  const [bundle = "", home = ""] = rest.map((text) => text.replace(/\\(.)|\$(\$)/g, "$1$2"));
  return { node, bundle, home };
}

function folderFor(user: boolean, owner: Account): string {
  if (!user) return SYSTEM_FOLDER;
  const own = owner.uid === process.getuid?.() ? process.env.XDG_CONFIG_HOME : undefined;
  return path.join(own || path.join(owner.folder, ".config"), "systemd/user");
}

/** The system's units and a user's own that start postern, each with the home that it serves. */
export const installedUnits = (owner: Account): { unit: UnitFile; home: string }[] =>
  [false, true].flatMap((user) => {
    const folder = folderFor(user, owner);
    const names = namesIn(folder).filter((name) => /^postern.*\.service$/.test(name));
    return names.flatMap((name) => {
      const file = path.join(folder, name);
      const home = launchIn(file)?.home;
      return home ? { unit: { name, user, file }, home } : [];
    });
  });

export const findUnit = (home: string, owner: Account): UnitFile | undefined =>
  installedUnits(owner).find((found) => found.home === home)?.unit;

/** Where a new unit goes. A second home on one machine gets a name of its own. */
export function newUnit(home: string, owner: Account, user: boolean): UnitFile {
  const folder = folderFor(user, owner);
  const taken = namesIn(folder).includes("postern.service");
  const name = taken ? `postern-${sha256(home).replace(/\W/g, "").slice(0, 8)}.service` : "postern.service";
  return { name, user, file: path.join(folder, name) };
}
