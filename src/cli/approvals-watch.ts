// `approvals --watch`: shows the calls that wait on any number of devices, newest first.
import { setTimeout as sleep } from "node:timers/promises";
import type { Waiting } from "../gate/approvals/approval.ts";
import { messageOf } from "../lib/errors.ts";
import { isConnectionLost } from "../peers/operator.ts";
import { type ApprovalClient, howToAnswer, linesAt, warnOf } from "./approval-clients.ts";
import { jsonText, printLines, warn } from "./common.ts";
import { promptLine } from "./prompt.ts";

const RETRY_MS = 3000;
/** When a question replaces another, what is typed within this time was meant for the old one, and is dropped. */
const SETTLE_MS = 1500;

interface Item {
  client: ApprovalClient;
  waiting: Waiting;
  /** It has been printed, or at a terminal answered or passed over. */
  done?: boolean;
  /** It was answered here, and the device may not have reported that yet. */
  answered?: boolean;
}

/** Keeps one device's items current, oldest first, through restarts and lost connections. */
async function follow(client: ApprovalClient, items: Map<string, Item>, onChange: () => void, isOnly: boolean) {
  const name = client.peer ?? "This device";
  let fault: string | undefined;
  const onWaiting = (all: Waiting[]): void => {
    if (fault) warn(`${name} is watched again.`);
    fault = undefined;
    const now = new Map(all.map((waiting) => [`${name} ${waiting.id}`, waiting]));
    for (const [key, item] of items) if (item.client === client && !now.has(key)) items.delete(key);
    for (const [key, waiting] of now) if (!items.has(key)) items.set(key, { client, waiting });
    onChange();
  };
  for (; ; await sleep(RETRY_MS)) {
    await client.watch(onWaiting).catch((error) => {
      const lost = isConnectionLost(error);
      // One device's trouble must not end the watch over the others.
      if (!lost && isOnly) throw error;
      const now = lost ? "It does not answer." : messageOf(error);
      if (now !== fault) warn(`${name} is not watched. Still trying.\n${now}`);
      fault = now;
    });
  }
}

const callLines = ({ client }: Item, waiting: Waiting): string[] => [
  "",
  ...(client.peer ? [`On ${client.peer}:`] : []),
  ...linesAt(client, waiting),
];

const summaryLine = ({ client, waiting: { id, caller, tool, risk } }: Item): string =>
  `  ${id}  ${caller} wants ${tool} (${risk})${client.peer ? ` on ${client.peer}` : ""}`;

/** Shows a call with all of its preview, and asks for the answer. Rejects if `signal` aborts first. */
async function ask(item: Item, all: Item[], options: { signal: AbortSignal; settleMs?: number }): Promise<void> {
  const { client, waiting: listed } = item;
  // The whole answer to `show` is signed, and a stream's events are not.
  const waiting = await client.show(listed.id);
  options.signal.throwIfAborted();
  if (all.length > 1) printLines(["", `${all.length} calls wait, newest first:`, ...all.map(summaryLine)]);
  printLines(callLines(item, waiting));
  const always = client.isOperator && waiting.always;
  const question = `Allow ${waiting.id}? yes, no${always ? `, always (${always})` : ""}, or Enter to leave it: `;
  const typed = waiting.more ? "" : (await promptLine(question, options)).trim().toLowerCase();
  item.done = true;
  const choice = ["yes", "no", "always"].find((word) => typed !== "" && word.startsWith(typed));
  if (!choice) return printLines([howToAnswer(client, waiting.id)]);
  printLines((await client.answer(waiting.id, choice !== "no", choice === "always")).split("\n"));
  item.answered = true;
}

/** Returns the function to call after each change. The open question is always about the newest call. */
function prompter(newestFirst: () => Item[]): () => void {
  let asking: { item: Item; abort: AbortController } | undefined;

  function update(settleMs?: number): void {
    const item = newestFirst().find(({ done }) => !done);
    if (asking) return void (asking.item === item || asking.item.done || asking.abort.abort());
    if (!item) return;
    const abort = new AbortController();
    asking = { item, abort };
    void ask(item, newestFirst(), { signal: abort.signal, settleMs })
      .catch((error) => {
        if (abort.signal.aborted && !item.done) {
          const why = newestFirst().includes(item) ? "still waits. A newer call comes first" : "waits no longer";
          return printLines(["", `${item.waiting.id} ${why}.`]);
        }
        item.done = true;
        warnOf(error);
      })
      .finally(() => {
        asking = undefined;
        update(abort.signal.aborted ? SETTLE_MS : undefined);
      });
  }
  return () => update();
}

/** At a terminal it asks for each answer. Elsewhere it prints each call once. */
export async function watchApprovals(clients: ApprovalClient[], json: boolean): Promise<void> {
  const items = new Map<string, Item>();
  const newestFirst = (): Item[] => [...items.values()].filter(({ answered }) => !answered).reverse();
  const printNew = (): void => {
    for (const item of newestFirst().filter(({ done }) => !done)) {
      const { client, waiting } = item;
      item.done = true;
      if (json) printLines([jsonText({ ...waiting, peer: client.peer })]);
      else printLines([...callLines(item, waiting), howToAnswer(client, waiting.id)]);
    }
  };
  const onChange = json || !process.stdin.isTTY ? printNew : prompter(newestFirst);
  const names = clients.map(({ peer }) => peer ?? "this device").join(", ");
  warn(`Watching ${names} for calls that need approval. Ctrl-C stops.`);
  const following = clients.map((client) => follow(client, items, onChange, clients.length === 1));
  // An open question must not keep the process alive after a failure.
  await Promise.all(following).finally(() => process.stdin.pause());
}
