// Tests this process's real access to the folders, device nodes and systemd units that grants name. Each remedy
// gives the least privilege that would do. Both `postern grant` and `postern doctor` run these checks.
import fs from "node:fs";
import path from "node:path";
import { logObstacle } from "../host/logs.ts";
import { hasSystemd } from "../host/systemd.ts";
import { findNamed, restartObstacle } from "../host/units.ts";
import { codeOf } from "../lib/errors.ts";
import { realPath } from "../lib/fs/files.ts";
import { groupName, ownName } from "../lib/fs/owner.ts";
import { oneLine, quoted } from "../lib/text.ts";
import { nodesOf } from "../sandbox/view.ts";
import { listed, type Permissions } from "../trust/grant.ts";
import { asWarnings, checkEach, type Finding, fault, ok, warning } from "./findings.ts";

const { R_OK, W_OK, X_OK } = fs.constants;

const RESTART = "then restart the service";

/** The error code from access(2). It opens nothing, since that can reset a serial board or start a watchdog. */
export function accessError(file: string, mode: number): string | undefined {
  try {
    return void fs.accessSync(file, mode);
  } catch (error) {
    return codeOf(error);
  }
}

export function folderFinding(folder: string, write: boolean): Finding {
  const code = accessError(folder, R_OK | X_OK | (write ? W_OK : 0));
  if (code === "ENOENT") return fault(`${folder} is gone.`, "Make or mount it, or sign the grant again without it.");
  if (realPath(folder) !== folder) {
    return fault(
      `${folder} now leads to ${oneLine(realPath(folder))}, so it counts for nothing.`,
      "Sign the grant again.",
    );
  }
  if (!code) return ok(`${folder} is ${write ? "writable" : "readable"}`);
  if (code === "EROFS") {
    const remedy = `If its disk is writable, add ReadWritePaths=${folder} to the unit with systemctl edit, ${RESTART}.`;
    return fault(`${folder} is on a read-only mount.`, remedy);
  }
  const user = ownName();
  const text = `${user} cannot ${write ? "write" : "read"} ${folder} (${code}).`;
  if (code !== "EACCES") return fault(text, "Check the disk that holds it.");
  const parents = folder.split("/").map((_, index, names) => names.slice(0, index).join("/"));
  const rights = write ? "rwX" : "rX";
  const commands = [
    ...parents
      .filter((parent) => parent && accessError(parent, X_OK))
      .map((parent) => `-m u:${user}:x ${quoted(parent)}`),
    `-R -m u:${user}:${rights},d:u:${user}:${rights} ${quoted(folder)}`,
  ];
  return fault(text, `Run: ${commands.map((words) => `sudo setfacl ${words}`).join(" && ")}`);
}

export function folderFindings(grants: Permissions[]): Finding[] {
  const written = new Set(grants.flatMap(({ write }) => write));
  const all = new Set([...written, ...grants.flatMap(({ read, toolFolders }) => [...read, ...toolFolders])]);
  return [...all].map((folder) => folderFinding(folder, written.has(folder)));
}

function nodeFinding(node: string): Finding {
  const code = accessError(node, R_OK | W_OK);
  if (!code) return ok(`${node} is readable and writable`);
  const user = ownName();
  const text = `${user} cannot use ${node} (${code}).`;
  if (code !== "EACCES") return fault(text, `Allow it with DeviceAllow=${node} in the unit, ${RESTART}.`);
  const { gid, mode } = fs.statSync(node);
  if (gid !== 0 && (mode & 0o060) === 0o060) {
    return fault(text, `Run this, ${RESTART}: sudo usermod -aG ${groupName(gid)} ${user}`);
  }
  const rule = `KERNEL=="${path.basename(realPath(node))}", OWNER="${user}"`;
  const add = `echo ${quoted(rule)} | sudo tee -a /etc/udev/rules.d/90-postern.rules`;
  return fault(text, `Run: ${add} && sudo udevadm control --reload && sudo udevadm trigger ${quoted(node)}`);
}

export function deviceFindings(grants: Permissions[]): Finding[] {
  return [...new Set(grants.flatMap(({ devices }) => devices))].flatMap((device) => {
    const nodes = nodesOf(device);
    return nodes.length > 0 ? nodes.map(nodeFinding) : warning(`${device} is not there.`, "Plug it in.");
  });
}

export async function unitFindings(grants: Permissions[]): Promise<Finding[]> {
  const [readers = [], restarters = []] = ["host_read", "host_restart"].map((tool) =>
    grants.filter(({ tools }) => listed(tools, tool)),
  );
  const names = new Set([...readers, ...restarters].flatMap((grant) => grant.units));
  let hasSystemUnit = false;
  const findings = await checkEach([...names], async (name) => {
    const unit = await findNamed(name);
    hasSystemUnit ||= !unit.user;
    if (!restarters.some((grant) => grant.units.includes(name))) return [ok(`${name} is there`)];
    const obstacle = await restartObstacle(unit);
    return [obstacle ? fault(obstacle.text, obstacle.remedy) : ok(`${name} can be restarted`)];
  });
  if (!hasSystemd() || (!hasSystemUnit && readers.length === 0)) return findings;
  const closed = await logObstacle();
  // If no system unit is granted, only the kernel's log is lost.
  return [...findings, closed ? (hasSystemUnit ? fault : warning)(closed.text, closed.remedy) : ok("logs can be read")];
}

export async function accessWarnings(permissions: Permissions): Promise<string[]> {
  const grants = [permissions];
  return asWarnings([...folderFindings(grants), ...deviceFindings(grants), ...(await unitFindings(grants))]);
}
