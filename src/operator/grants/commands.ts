import fs from "node:fs";
import { listed, type Permissions } from "../../trust/grant.ts";
import type { Parts } from "../parts.ts";

/** Warnings about what would keep commands from working. */
export async function checkCommands({ sandbox }: Parts, powers: Permissions): Promise<string[]> {
  if (!listed(powers.tools, "shell_exec")) return [];
  const fault = await sandbox.unavailable();
  if (fault) return [`shell_exec does not work on this device. ${fault}`];
  const others = powers.write.filter((folder) => {
    const stat = fs.statSync(folder, { throwIfNoEntry: false });
    return process.getuid?.() === 0 && stat && stat.uid !== 0 && (stat.mode & 0o002) === 0;
  });
  const remedy = "Run postern as its owner.";
  return others.map((folder) => `Commands have none of root's privileges, so they cannot write ${folder}. ${remedy}`);
}
