import type { Command } from "commander";
import { waitingLines } from "../gate/approval-text.ts";
import { remoteNamed } from "../peers/remote.ts";
import { howToAnswer, watchDesks } from "./approvals-watch.ts";
import { command, home, JSON_FLAG, operate, print, show, table } from "./common.ts";
import { type Desk, localDesk, remoteDesk } from "./desk.ts";

const PEER_FLAG = ["--peer <peer>", "on that peer, where this key holds the approver role"] as const;

const deskAt = (peer: string | undefined): Desk => (peer ? remoteDesk(remoteNamed(home(), peer)) : localDesk);

export function approvalCommands(program: Command): void {
  const approvals = command(program, "approvals", "List the calls that wait for approval.", "postern approvals --watch")
    .option("--watch", "keep watching; a new call then waits up to 25 s for your answer")
    .option(...PEER_FLAG)
    .option(...JSON_FLAG)
    .action(async (options: { watch?: boolean; peer?: string; json?: boolean }) => {
      const desk = deskAt(options.peer);
      if (options.watch) return watchDesks([desk], options.json === true);
      show(options, await desk.list(), (all) =>
        all.length === 0
          ? ["No call is waiting."]
          : all.flatMap((one) => [...waitingLines(one), howToAnswer(desk, one.id), ""]),
      );
    });

  command(approvals, "rules", "List what is always allowed.", "postern approvals rules").action(async () =>
    show(approvals.opts(), await operate("ruleList", {}), (rules) =>
      rules.length === 0
        ? ["There is no rule. Make one with: postern approve ID --always"]
        : table([
            ["ID", "CALLER", "TOOL", "ON"],
            ...rules.map(({ id, caller, tool, subjects }) => [id, caller, tool, subjects.join(" ")]),
          ]),
    ),
  );

  command(
    approvals,
    "forget <id>",
    "Remove a rule, so that its call asks again.",
    "postern approvals forget 5f3a9c01be72",
  ).action(async (id: string) => {
    await operate("ruleRemove", { id });
    print(`Removed the rule ${id}.`);
  });

  command(program, "approve <id>", "Let a waiting call run, once.", "postern approve 5f3a9c01be72")
    .option("--always", "also allow exactly this command line or path for this caller from now on")
    .option(...PEER_FLAG)
    .action(async (id: string, { peer, always }: { peer?: string; always?: boolean }) =>
      print(await deskAt(peer).answer(id, true, always)),
    );

  command(program, "deny <id>", "Refuse a waiting call.", "postern deny 5f3a9c01be72")
    .option(...PEER_FLAG)
    .action(async (id: string, { peer }: { peer?: string }) => print(await deskAt(peer).answer(id, false)));
}
