import type { Command } from "commander";
import { clip, oneLine } from "../../lib/text.ts";
import type { ModelUse, WorkItem } from "../../operator/work.ts";
import { command, JSON_FLAG, operate, print, printContent, show, table } from "../common.ts";

const row = ({ id, kind, caller, state, started, title }: WorkItem): string[] =>
  [id, kind, caller, state, started, clip(title, 80)].map(oneLine);

function lines({ pieces, models }: { pieces: WorkItem[]; models: ModelUse[] }): string[] {
  const spent = models.map(({ caller, queries, tokens, limit }) => [caller, queries, tokens, limit ?? ""].map(String));
  return [
    ...(pieces.length > 0
      ? table([["ID", "KIND", "CALLER", "STATE", "STARTED", "WHAT"], ...pieces.map(row)])
      : ["There is no job, task or coding run."]),
    ...(spent.length > 0 ? ["", ...table([["MODEL USE TODAY", "QUERIES", "TOKENS", "LIMIT"], ...spent])] : []),
  ];
}

export function workCommands(program: Command): void {
  const work = command(program, "work", "List jobs, tasks and coding runs, and today's model use.", "postern work")
    .option(...JSON_FLAG)
    .action(async (options) => show(options, await operate("work", {}), lines));

  command(work, "show <id>", "Show the end of its output so far.", "postern work show 5f3a9c01be72").action(
    async (id: string) => {
      const piece = await operate("workShow", { id });
      show(work.opts(), piece, () => table([row(piece)]));
      if (!work.opts().json) printContent(`${piece.output}\n`);
    },
  );

  command(work, "cancel <id>", "End it, and all that it started.", "postern work cancel 5f3a9c01be72").action(
    async (id: string) =>
      print((await operate("workCancel", { id })) ? `Cancelled ${id}.` : `${id} had already ended.`),
  );
}
