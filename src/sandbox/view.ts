// What a caller's commands may see and reach, as it follows from its grant and from what it has read.
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { namesIn, realPath } from "../lib/fs/files.ts";
import { within, withinAny } from "../lib/paths.ts";
import { entryCovers } from "../trust/commands.ts";
import type { CallerState } from "../trust/effects.ts";
import { listed, nameCovers } from "../trust/grant.ts";
import { grantsByName, isLoopback, parseHostRule, type Target } from "../trust/hosts.ts";
import { covers, type Label, PUBLIC } from "../trust/labels/labels.ts";
import { clearanceOf, type Scope } from "../trust/scope.ts";
import { mountTable, rowsOf } from "./mounts.ts";

export interface View {
  /** Includes `write`. */
  read: string[];
  write: string[];
  toolFolders: string[];
  devices: string[];
  /** Labelled files that its commands may read all the same. */
  secretFiles: string[];
  commands: Scope["commands"];
  /** Why it has no writable folder, network or device. */
  shut: "taint" | "plan" | undefined;
  /** The granted ports of the device's own loopback. */
  loopback: Target[];
  /** The granted Unix sockets. `id` changes when a server binds one anew, and is absent if it needs no mount. */
  sockets: { path: string; id?: string }[];
  clearance: Label;
  /** The label that has tainted the caller. */
  taint: Label;
  env: Record<string, string>;
  limits: Pick<Scope["limits"], "memory_mb" | "file_mb">;
  start: string | undefined;
}

const present = (folders: readonly string[]): string[] => folders.filter((folder) => fs.existsSync(folder));

export function viewOf({ scope, seen, tainted, untrusted }: CallerState): View {
  const shut = tainted ? "taint" : scope.mode === "plan" ? "plan" : undefined;
  return {
    read: present(scope.read),
    write: shut ? [] : present(scope.write),
    // As with a granted folder, one that has become a link counts for nothing.
    toolFolders: present(scope.toolFolders).filter((folder) => realPath(folder) === folder),
    secretFiles: scope.secretFiles ?? [],
    devices: shut ? [] : scope.devices.flatMap(nodesOf).filter((node) => !OWN_NODES.test(node) && !isInUse(node)),
    commands: scope.commands,
    shut,
    loopback: shut ? [] : loopbackOf(scope.hosts),
    sockets: shut || untrusted ? [] : (scope.sockets ?? []).map((socket) => socketAt(socket, scope)),
    clearance: clearanceOf(scope),
    taint: tainted ? seen : PUBLIC,
    env: scope.env,
    limits: { memory_mb: scope.limits.memory_mb, file_mb: scope.limits.file_mb },
    start: scope.start,
  };
}

/** A device node, or a folder of them such as /dev/snd. Anything else, such as /dev/shm, would be mounted unmasked. */
export function isDevice(given: string): boolean {
  const real = realPath(given);
  const stat = real !== "/dev" && within("/dev", real) ? attempt(() => fs.statSync(real)) : undefined;
  if (stat?.isDirectory()) return stat.dev === fs.statSync("/dev").dev;
  return stat !== undefined && (stat.isCharacterDevice() || stat.isBlockDevice());
}

/** Whether someone works in this pseudo-terminal. Their numbers are reused, so a granted one can become a login's. */
export function isInUse(device: string): boolean {
  const node = within("/dev/pts", realPath(device)) ? attempt(() => fs.statSync(device)) : undefined;
  // The pseudo-terminals of a sandbox or a container have the same numbers, in another file system.
  const fileSystemOf = (pid: number | "self") =>
    rowsOf(mountTable(pid)).findLast(({ at }) => at === "/dev/pts")?.device;
  const controls = (pid: number): boolean =>
    Number(fs.readFileSync(`/proc/${pid}/stat`, "latin1").split(") ").at(-1)?.split(" ")[4]) === node?.rdev &&
    fileSystemOf(pid) === fileSystemOf("self");
  return node !== undefined && namesIn("/proc").some((pid) => Number(pid) && attempt(() => controls(Number(pid))));
}

/** Every sandbox has its own. */
const OWN_NODES = /^\/dev\/(ptmx|pts\/ptmx|stdin|stdout|stderr)$/;

/** The devices that are present under a name, which may end in `*`, as in /dev/nvidia*. */
export function nodesOf(device: string): string[] {
  if (!device.endsWith("*")) return [device].filter(isDevice);
  const folder = path.dirname(device);
  return namesIn(folder)
    .map((name) => `${folder}/${name}`)
    .filter((node) => nameCovers(device, node) && isDevice(node));
}

/** One in a granted folder is there already. One that is missing or has become a link counts for nothing. */
function socketAt(path: string, { read, toolFolders }: Scope): View["sockets"][number] {
  const needsMount = !withinAny([...read, ...toolFolders], path);
  const stat = needsMount ? attempt(() => (realPath(path) === path ? fs.lstatSync(path) : undefined)) : undefined;
  return { path, id: stat?.isSocket() ? `${stat.ino} ${stat.birthtimeMs}` : undefined };
}

function loopbackOf(hosts: Scope["hosts"]): Target[] {
  const rules = hosts.flat().flatMap((rule) => parseHostRule(rule) ?? []);
  const single = rules.flatMap(({ ranges }) => ranges.flatMap(([address, bits]) => (bits === 32 ? `${address}` : [])));
  const addresses = [...new Set(["127.0.0.1", "[::1]", ...single.filter(isLoopback)])];
  return [...new Set(rules.flatMap(({ ports }) => ports))]
    .flatMap((port) => addresses.map((host) => ({ host, port })))
    .filter((target) => grantsByName(hosts, target));
}

/** Why a sandbox with this view must end, if it must. Whatever only widens leaves it running. */
export function withdrawn(view: View, { scope, seen, tainted, untrusted }: CallerState): string | undefined {
  const taint = tainted ? seen : PUBLIC;
  if (!covers(view.taint, taint) || (tainted && view.shut !== "taint")) return "you read data that taints";
  if (!covers(taint, view.taint)) return "your posture was reset";
  if (untrusted && view.sockets.length > 0) return "you read untrusted content, which closes your sockets";
  const { commands } = scope;
  const stands =
    (view.shut !== undefined || scope.mode !== "plan") &&
    view.read.every((folder) => withinAny(scope.read, folder)) &&
    view.write.every((folder) => withinAny(scope.write, folder)) &&
    view.toolFolders.every((folder) => withinAny([...scope.toolFolders, ...scope.read], folder)) &&
    view.sockets.every(({ path }) => scope.sockets?.includes(path)) &&
    view.devices.every((device) => listed(scope.devices, device)) &&
    (!commands || view.commands?.every((program) => commands.some((pattern) => entryCovers(pattern, program)))) &&
    view.secretFiles.every((file) => scope.secretFiles?.includes(file)) &&
    Object.keys(view.env).every((name) => name in scope.env) &&
    covers(clearanceOf(scope), view.clearance);
  return stands ? undefined : "your grant was narrowed";
}
