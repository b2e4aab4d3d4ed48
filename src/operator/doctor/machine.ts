// Checks of this machine: what is in the home, and the disk, clock, port and sandbox that the service needs.

import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { ConfigFile } from "../../home/config/config.ts";
import { loadIdentity } from "../../home/home.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import { namesIn } from "../../lib/fs/files.ts";
import { ownerOf } from "../../lib/fs/owner.ts";
import { machineSize } from "../../lib/machine.ts";
import { quoted } from "../../lib/text.ts";
import { probe } from "../../sandbox/bubblewrap/bubblewrap.ts";
import { listed } from "../../trust/grant.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { defaultLimits } from "../../trust/shared-limits.ts";
import { fault, ok, warning } from "../findings.ts";
import type { Check } from "./check.ts";

/** Files below this depth belong to commands and connectors. */
const MAX_DEPTH = 3;
const FULL_MIB = 16;
const LOW_MIB = 256;
/** A clock that shows an earlier time must be wrong. */
const EARLIEST = Date.parse("2026-01-01");
const NOTICEABLE_MS = 60_000;

export const key: Check = ({ home }) => [ok(loadIdentity(home).jwk.kid)];

export const config: Check = ({ home, deps }) => {
  const { file, fault: why } = deps?.config ?? new ConfigFile(home);
  const state = deps?.config.suspended
    ? "No caller is served."
    : "The last good config stays in force until a restart.";
  return [why ? fault(why, `${state} Mend the file, or run: postern config restore`) : ok(file)];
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

export const disk: Check = ({ home }) => {
  if (!fs.existsSync(home.dir)) return [];
  const { bavail, bsize, files, ffree } = fs.statfsSync(home.dir);
  const mib = Math.floor((bavail * bsize) / 2 ** 20);
  const text = `${mib} MiB are free for ${home.dir}`;
  const remedy = "Free some space: on a full disk, callers can only look and delete, until the reserve is spent too.";
  if (files > 0 && ffree === 0) return [fault(`The disk of ${home.dir} has no inode left.`, remedy)];
  return [mib < LOW_MIB ? (mib < FULL_MIB ? fault : warning)(`Only ${text}.`, remedy) : ok(text)];
};

export const clock: Check = ({ deps }) => {
  const [system, device] = [new Date(), new Date(deps?.clock.now() ?? Date.now())];
  const said = `The system clock says ${system.toISOString()}`;
  if (system.getTime() < EARLIEST) {
    const remedy = "Set it with: sudo timedatectl set-ntp true";
    return [warning(`${said}. Calls work, but certificates of web pages and models will be refused.`, remedy)];
  }
  if (device.getTime() - system.getTime() > NOTICEABLE_MS) {
    const remedy = "If the system clock is right, run: postern clock set";
    return [warning(`${said}, but grants expire by device time, which is ${device.toISOString()}.`, remedy)];
  }
  return [ok(system.toISOString())];
};

export const port: Check = async ({ home, config, deps }) => {
  if (deps?.url) return [ok(`listening on ${deps.url}`)];
  if (!config) return [];
  const { host, port, tls } = config.listen;
  const where = `under "listen" in ${home.config("postern.jsonc")}`;
  if (!tls && !isLoopback(host)) return [fault(`${host} is not served without TLS.`, `Set "tls" ${where}.`)];
  const server = net.createServer((socket) => socket.destroy());
  try {
    await once(server.listen(port, host === "localhost" ? "127.0.0.1" : host), "listening");
    await once(server.close(), "close");
    return [ok(`${host}:${port} is free`)];
  } catch (error) {
    const remedy =
      codeOf(error) === "EADDRINUSE"
        ? `Set another port ${where}, or see what holds it with: sudo ss -ltnp sport = :${port}`
        : `Set one of this machine's addresses and a port above 1023 ${where}.`;
    return [fault(`${host}:${port} cannot be opened (${codeOf(error) ?? messageOf(error)}).`, remedy)];
  }
};

/** A device that grants no commands does without a sandbox. */
export const sandbox: Check = async (input) => {
  const probed = await probe();
  if (probed.fault === undefined) return [ok(`${await probed.backend.version()} starts one`), ...(await limits(input))];
  return [(input.grants.some(({ tools }) => listed(tools, "shell_exec")) ? fault : warning)(probed.fault)];
};

/** Only the service can tell whether it has a cgroup. */
const limits: Check = ({ home, deps }) => {
  if (process.platform !== "linux" || !deps?.url) return [];
  const { memory_mb, processes, disk_mb } = defaultLimits(machineSize(home.dir));
  const defaults = `By default a key has memory_mb=${memory_mb}, processes=${processes} and disk_mb=${disk_mb}`;
  const { delegation } = deps.sandbox.quotas;
  if (delegation.folder === undefined) {
    const unit = delegation.unitHelps ? "; the unit that postern service install writes has one" : "";
    return [ok(`limits are kept by polling, since ${delegation.why}${unit}. ${defaults}`)];
  }
  const missing = ["memory", "pids"].filter((name) => !delegation.controllers.includes(name));
  if (missing.length === 0)
    return [ok(`limits on memory and processes are kept by cgroup v2, and on disk by polling. ${defaults}`)];
  const remedy = "If /proc/cmdline has cgroup_disable=memory, as on a Raspberry Pi, boot with cgroup_enable=memory.";
  const text = `limits are kept by polling, since the service's cgroup has no ${missing.join(" or ")} controller. ${defaults}`;
  return [missing.includes("memory") ? warning(`${text}.`, remedy) : ok(text)];
};
