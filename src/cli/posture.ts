import type { Command } from "commander";
import { showLabel } from "../trust/labels/labels.ts";
import { command, JSON_FLAG, operate, show } from "./common.ts";

export function postureCommands(program: Command): void {
  const posture = command(
    program,
    "posture",
    "Lower what a caller counts as having seen.",
    "postern posture reset laptop",
  );

  command(
    posture,
    "reset <name>",
    "Reopen a caller's ways out, and show what it had read.",
    "postern posture reset laptop",
  )
    .option(...JSON_FLAG)
    .action(async (name: string, options) =>
      show(options, await operate("postureReset", { name }), ({ readings }) => [
        `The posture of ${name} is clean.${readings.length > 0 ? " It had read:" : ""}`,
        ...readings.map(
          ({ what, label, untrusted, call }) =>
            `  ${what} (${untrusted ? "untrusted" : showLabel(label)})${call ? ` in call ${call}` : ""}`,
        ),
      ]),
    );
}
