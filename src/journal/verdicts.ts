// Verdicts alone, for counting a great many of them.
import { setImmediate as turn } from "node:timers/promises";
import { blocksBefore } from "./lines.ts";
import { type JournalRecord, parseRecord } from "./record.ts";

export type Decision = "allow" | "deny" | "ask";

/** Of a call, or of something that was denied while it ran. */
export function decisionOf(record: JournalRecord | undefined): Decision | undefined {
  if (record?.kind === "call") return record.decision;
  return record?.kind === "effect" && record.denial ? "deny" : undefined;
}

const LINE = /\{"v":1,"seq":(\d+),"time":"([^"]+)","kind":"(\w+)"[^\n]*\n/g;

/**
 * Tells `count` of each verdict after record `after`, back to the time `since`, and returns the newest record's number.
 * A call that was simply allowed is not parsed. A quote in a text is escaped, so no text can pass for a field.
 */
export async function countVerdicts(
  folder: string,
  query: { after: number; since: number; caller?: string; tool?: string; signal: AbortSignal },
  count: (time: number, decision: Decision, times: number) => void,
): Promise<number> {
  const { after, since, caller, tool, signal } = query;
  const fields = Object.entries({ caller, tool }).flatMap(([name, value]) =>
    value === undefined ? [] : `"${name}":${JSON.stringify(value)}`,
  );
  let newest = after;
  for (const { bytes } of blocksBefore(folder)) {
    const lines = [...bytes.toString().matchAll(LINE)];
    for (const [line, seq, time = "", kind] of lines) {
      newest = Math.max(newest, Number(seq));
      if (kind !== "call" && kind !== "effect" && kind !== "denials") continue;
      if (Number(seq) <= after || !fields.every((field) => line.includes(field))) continue;
      const isPlain = kind === "call" && !/"decision":"(deny|ask)"/.test(line);
      const record = isPlain ? undefined : parseRecord(line);
      const decision = isPlain ? "allow" : decisionOf(record);
      if (decision) count(Date.parse(time), decision, 1);
      for (const counted of record?.kind === "denials" ? record.counts : [])
        if (tool === undefined || counted.tool === tool) count(Date.parse(time), "deny", counted.count);
    }
    const [, oldest, began = ""] = lines[0] ?? [];
    if (Number(oldest) <= after || Date.parse(began) < since) break;
    await turn(undefined, { signal });
  }
  return newest;
}
