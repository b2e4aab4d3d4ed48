import fs from "node:fs";
import type { Command } from "commander";
import { approverFile } from "../../home/approver.ts";
import { command, home, JSON_FLAG, operate, show, warn } from "../common.ts";

export function keyCommands(program: Command): void {
  const key = command(program, "key", "Manage this device's key.", "postern key rotate");

  command(key, "rotate", "Replace the key with one that the old key signs for. Peers follow.", "postern key rotate")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const rotated = await operate("keyRotate", {});
      show(options, rotated, ({ was, kid, told }) => [
        `The fingerprint is now ${kid}. It was ${was}.`,
        ...told.map(({ name, fault }) =>
          fault
            ? `${name} still takes the old key, until this device next calls it: ${fault.split("\n")[0]}`
            : `${name} has pinned the new key.`,
        ),
        "Peers that call this device follow at their next call.",
        ...(fs.existsSync(approverFile(home())) ? ["The approver key is a key of its own, and works as before."] : []),
      ]);
      for (const warning of rotated.warnings) warn(`Warning: ${warning}`);
    });
}
