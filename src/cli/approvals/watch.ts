import { setTimeout as sleep } from "node:timers/promises";
import type { Waiting } from "../../gate/approvals/approval.ts";
import { waitingLines } from "../../gate/approvals/text.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import { jsonText, print, printLines, warn } from "../common.ts";
import { promptLine } from "../prompt.ts";
import type { ApprovalClient } from "./client.ts";

const RETRY_MS = 3000;
const LOST = ["peer_unreachable", "outcome_unknown"];

export const howToAnswer = ({ peer }: ApprovalClient, id: string): string => {
  const where = peer ? ` --peer ${peer}` : "";
  return `Answer with: postern approve ${id}${where}, or: postern deny ${id}${where}`;
};

export const linesAt = ({ peer }: ApprovalClient, waiting: Waiting): string[] =>
  waitingLines(waiting, `postern approvals show ${waiting.id}${peer ? ` --peer ${peer}` : ""}`);

/** It asks for an answer only below the whole preview. */
async function present(client: ApprovalClient, listed: Waiting): Promise<void> {
  const waiting = listed.more && process.stdin.isTTY ? await client.show(listed.id).catch(() => listed) : listed;
  print("", ...(client.peer ? [`On ${client.peer}:`] : []));
  printLines(linesAt(client, waiting));
  if (!process.stdin.isTTY || waiting.more) return print(howToAnswer(client, waiting.id));
  const always = !client.peer && waiting.always;
  const choices = `yes, no${always ? `, always (${always})` : ""}`;
  const typed = (await promptLine(`Allow ${waiting.id}? ${choices}, or Enter to leave it: `)).trim().toLowerCase();
  const choice = ["yes", "no", "always"].find((word) => typed !== "" && word.startsWith(typed));
  if (!choice) return print(howToAnswer(client, waiting.id));
  await client.answer(waiting.id, choice !== "no", choice === "always").then(print, (error) => warn(messageOf(error)));
}

/** Shows each waiting call once, one at a time. At a terminal it asks for the answer. */
export async function watchApprovals(clients: ApprovalClient[], json: boolean): Promise<void> {
  let turn = Promise.resolve();
  warn(
    `Watching ${clients.map(({ peer }) => peer ?? "this device").join(", ")} for calls that need approval. Ctrl-C stops.`,
  );
  await Promise.all(
    clients.map(async (client) => {
      let open = new Set<string>();
      let fault: string | undefined;
      const onWaiting = (all: Waiting[]): void => {
        const before = open;
        if (fault) warn(`${client.peer ?? "This device"} is watched again.`);
        [open, fault] = [new Set(all.map(({ id }) => id)), undefined];
        for (const waiting of all.filter(({ id }) => !before.has(id))) {
          if (json) print(jsonText({ ...waiting, peer: client.peer }));
          else turn = turn.then(() => (open.has(waiting.id) ? present(client, waiting) : undefined));
        }
      };
      for (;;) {
        await client.watch(onWaiting).catch((error) => {
          const lost = LOST.includes(codeOf(error) ?? "");
          // One device's trouble must not end the watch over the others.
          if (!lost && clients.length === 1) throw error;
          const now = lost ? "lost" : messageOf(error);
          if (now !== fault)
            warn(
              `${client.peer ?? "This device"} is not watched. Still trying.\n${lost ? "It does not answer." : now}`,
            );
          fault = now;
        });
        await sleep(RETRY_MS);
      }
    }),
  );
}
