import type { Command } from "commander";
import { duration, milliseconds } from "../lib/duration.ts";
import { Failure } from "../lib/errors.ts";
import type { Selection } from "../operator/undo.ts";
import { lineOf, planLines } from "../undo/report.ts";
import { typedTime } from "./arguments.ts";
import { command, JSON_FLAG, operate, printContent, show } from "./common.ts";

/** For each call in a list of several. */
const MAX_FILES_LISTED = 20;

interface Options {
  caller?: string;
  since?: string;
  json?: boolean;
}

function selectionOf(id: string | undefined, { caller, since }: Options): Selection {
  if (since === undefined) return { id, caller };
  // A length of time is counted back on the device's own clock.
  if (duration.safeParse(since).success) return { id, caller, ago: milliseconds(since) };
  return { id, caller, since: typedTime(since, "30m, 8h, 7d, ") };
}

export function undoCommands(program: Command): void {
  command(
    program,
    "changes [id]",
    "List the files that calls changed. With an id, show the diff.",
    "--caller laptop --since 1h",
  )
    .option("--caller <name>", "only this caller's")
    .option("--since <time>", "only from this time on, such as 8h or 2027-01-31")
    .option(...JSON_FLAG)
    .action(async (id: string | undefined, options: Options) => {
      const changes = await operate("changes", selectionOf(id, options));
      show(options, changes, () => {
        const lines = changes.flatMap(({ id: own, time, caller, kind, files }) => {
          const listed = id === undefined ? files.slice(0, MAX_FILES_LISTED) : files;
          const more =
            files.length > listed.length ? [`  and ${files.length - listed.length} more: postern changes ${own}`] : [];
          return [
            `${own}  ${time.slice(0, 19)}Z  ${caller}  ${kind}`,
            ...listed.map((item) => `  ${lineOf(item)}`),
            ...more,
          ];
        });
        return lines.length > 0 ? lines : ["No changes are kept."];
      });
      for (const { diff } of options.json ? [] : changes.toReversed()) if (diff) printContent(`\n${diff}\n`);
    });

  command(
    program,
    "undo [id]",
    "Put back what a call, or a caller's calls, changed.",
    "3f9a1c0b7d2e\n--caller laptop --since 1h --dry-run",
  )
    .option("--caller <name>", "this caller's calls, with --since")
    .option("--since <time>", "from this time on, such as 30m or 2027-01-31")
    .option("--dry-run", "only show the list")
    .option("--force", "also put back files that have changed since")
    .option(...JSON_FLAG)
    .action(async (id: string | undefined, options: Options & { dryRun?: boolean; force?: boolean }) => {
      const { dryRun, force } = options;
      const done = await operate("undo", { ...selectionOf(id, options), dryRun, force });
      show(options, done, ({ id: own, files }) => {
        const end = own
          ? [`To take this back: postern undo ${own}`]
          : files.length > 0
            ? ["Nothing was changed: this was a dry run."]
            : [];
        const lines = [...planLines(files, done), ...end];
        return lines.length > 0 ? lines : ["There is nothing to undo."];
      });
      if (done.left.length === 0) return;
      const next = done.left.some(({ forcible }) => forcible)
        ? " To put back what has changed since too, add --force."
        : "";
      throw new Failure(
        "undo_incomplete",
        `${done.left.length} ${dryRun ? "would be" : done.left.length > 1 ? "were" : "was"} left as ${done.left.length > 1 ? "they are" : "it is"}.${next}`,
      );
    });
}
