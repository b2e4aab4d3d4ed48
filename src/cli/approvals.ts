import type { Command } from "commander";
import { waitingLines } from "../gate/approval-text.ts";
import { connectToService } from "../home/lock.ts";
import { codeOf, messageOf } from "../trust/errors.ts";
import { howToAnswer, watchDesks } from "./approvals-watch.ts";
import { command, home, JSON_FLAG, operate, print, show, table, warn } from "./common.ts";
import { answeredFor, approverDesks, type Desk, deskAt, localDesk } from "./desk.ts";

const PEER_FLAG = [
  "--peer <peer>",
  "on that peer, where this device holds the approver role or has an approver key",
] as const;

/** This device if it serves, and every peer that the approver key may answer for. */
async function everyDesk(): Promise<Desk[]> {
  const peers = answeredFor();
  if (peers.length === 0) return [localDesk];
  const service = await connectToService(home());
  service?.destroy();
  if (!service) return approverDesks(peers);
  if (process.stdin.isTTY) return [localDesk, ...(await approverDesks(peers))];
  warn(`Without a terminal for the passphrase, ${peers.join(", ")} cannot be watched.`);
  return [localDesk];
}

/** A held call's message names no peer, so an id that is unknown here is looked for wherever the approver key answers. */
async function answer(peer: string | undefined, id: string, allow: boolean, always?: boolean): Promise<string> {
  if (peer) return (await deskAt(peer)).answer(id, allow, always);
  try {
    return await localDesk.answer(id, allow, always);
  } catch (error) {
    const peers = codeOf(error) === "approval_unknown" ? answeredFor() : [];
    if (peers.length === 0) throw error;
    const has = async (desk: Desk): Promise<Desk> => {
      const waiting = await desk.list().catch((fault) => void warn(messageOf(fault)));
      if (waiting?.some((one) => one.id === id)) return desk;
      throw error;
    };
    const desk = await Promise.any((await approverDesks(peers)).map(has)).catch(() => Promise.reject(error));
    return desk.answer(id, allow, always);
  }
}

export function approvalCommands(program: Command): void {
  const approvals = command(program, "approvals", "List the calls that wait for approval.", "postern approvals --watch")
    .option(
      "--watch",
      "keep watching, here and wherever the approver key answers; a new call then waits up to 25 s for your answer",
    )
    .option(...PEER_FLAG)
    .option(...JSON_FLAG)
    .action(async (options: { watch?: boolean; peer?: string; json?: boolean }) => {
      const desk = options.peer ? await deskAt(options.peer) : localDesk;
      if (options.watch) return watchDesks(options.peer ? [desk] : await everyDesk(), options.json === true);
      const elsewhere = options.peer ? [] : answeredFor();
      show(options, await desk.list(), (all) =>
        all.length === 0
          ? ["No call is waiting."]
          : all.flatMap((one) => [...waitingLines(one), howToAnswer(desk, one.id), ""]),
      );
      if (elsewhere.length > 0) warn(`That is this device alone. For ${elsewhere.join(", ")}, add --watch or --peer.`);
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
      print(await answer(peer, id, true, always)),
    );

  command(program, "deny <id>", "Refuse a waiting call.", "postern deny 5f3a9c01be72")
    .option(...PEER_FLAG)
    .action(async (id: string, { peer }: { peer?: string }) => print(await answer(peer, id, false)));
}
