// Queries on the journal. They need no lock, and yield to the event loop after each block.
import { setImmediate } from "node:timers/promises";
import { usage } from "../lib/errors.ts";
import { type Block, blocksBefore, blocksFrom, linesIn, type Position } from "./lines.ts";
import { isBookkeeping, type JournalRecord, parseRecord } from "./record.ts";

const MAX_PAGE_SIZE = 10_000;

/** A record must pass every filter that is given. */
export interface Filter {
  caller?: string;
  /** Only verdicts on this tool. */
  tool?: string;
  /** Only verdicts with this decision. */
  decision?: Decision;
  /** Only denied calls, effects denied during a call, and requests refused before the gate. */
  denied?: boolean;
  /** Device time, in milliseconds since 1970. */
  since?: number;
  /** Checkpoints and keys too. */
  all?: boolean;
}

export interface Page {
  /** Newest first. */
  records: JournalRecord[];
  /** Where the next, older page starts. Absent once there can be none. */
  cursor?: string;
}

function isDenial(record: JournalRecord): boolean {
  // Every client's first request is refused with epoch_stale, as part of the handshake.
  if (record.kind === "refusals") return Object.keys(record.codes ?? {}).some((code) => code !== "epoch_stale");
  return record.kind === "denials" || decisionOf(record) === "deny";
}

function isAbout(record: JournalRecord, caller: string): boolean {
  if (record.kind === "refusals") return Object.hasOwn(record.callers ?? {}, caller);
  if (record.kind === "operator") return ["operator", record.by, record.detail?.name].includes(caller);
  return ("caller" in record && record.caller === caller) || (record.kind === "call" && record.holder === caller);
}

const isOfTool = (record: JournalRecord, tool: string): boolean =>
  record.kind === "denials"
    ? record.counts?.some((count) => count.tool === tool)
    : (record.kind === "call" || record.kind === "effect") && record.tool === tool;

const matches = (record: JournalRecord, { caller, tool, decision, denied, since, all }: Filter): boolean =>
  (all || !isBookkeeping(record)) &&
  (caller === undefined || isAbout(record, caller)) &&
  (tool === undefined || isOfTool(record, tool)) &&
  (decision === undefined || (record.kind === "call" && record.decision === decision)) &&
  (!denied || isDenial(record)) &&
  (since === undefined || Date.parse(record.time) >= since);

/** Searching bytes is many times faster than parsing them, and rules most blocks out. */
function mayMatch({ bytes }: Block, { caller, tool, decision, denied }: Filter): boolean {
  const has = (word: string | undefined): boolean => word === undefined || bytes.includes(JSON.stringify(word));
  return has(caller) && has(tool) && has(decision) && (!denied || has("deny") || has("denials") || has("refusals"));
}

const startsBefore = ({ bytes }: Block, since: number | undefined): boolean =>
  since !== undefined && Date.parse(/"time":"(.*?)"/.exec(bytes.toString("latin1", 0, 80))?.[1] ?? "") < since;

export function parseCursor(cursor: string): Position {
  const [, file, offset] = /^(\d{1,12})-(\d{1,12})$/.exec(cursor) ?? [];
  if (!file) throw usage("That is not a cursor of the journal. Start again without one.");
  return { file: Number(file), offset: Number(offset) };
}

/** One page of the records that pass a filter, newest first. A cursor stays good while the journal grows. */
export async function queryJournal(
  folder: string,
  { limit = 100, cursor, signal, ...filter }: Filter & { limit?: number; cursor?: string; signal?: AbortSignal } = {},
): Promise<Page> {
  const records: JournalRecord[] = [];
  for (const block of blocksBefore(folder, cursor === undefined ? undefined : parseCursor(cursor))) {
    for (const { text, whole, file, offset } of mayMatch(block, filter) ? linesIn(block).reverse() : []) {
      const record = whole ? parseRecord(text) : undefined;
      if (!record || !matches(record, filter)) continue;
      if (records.push(record) >= Math.min(limit, MAX_PAGE_SIZE)) return { records, cursor: `${file}-${offset}` };
    }
    if (startsBefore(block, filter.since)) break;
    await setImmediate(undefined, { signal });
  }
  return { records };
}

/** All records of a call, and the verdicts on the calls that it dispatched, oldest first. */
export async function recordsOfCall(folder: string, id: string): Promise<JournalRecord[]> {
  const found: JournalRecord[] = [];
  const needle = JSON.stringify(id);
  for (const block of blocksBefore(folder)) {
    for (const { text } of block.bytes.includes(needle) ? linesIn(block).reverse() : []) {
      const record = text.includes(needle) ? parseRecord(text) : undefined;
      if (!record || !("id" in record)) continue;
      if (record.id === id || (record.kind === "call" && record.parent === id)) found.push(record);
      // The verdict is written first, so nothing older can belong to the call.
      if (record.id === id && record.kind === "call") return found.reverse();
    }
    await setImmediate();
  }
  return found.reverse();
}

/** A position at or before the first record since that time. */
export function positionSince(folder: string, since: number): Position | undefined {
  for (const block of blocksBefore(folder)) if (startsBefore(block, since)) return block;
  return undefined;
}

/** The records that pass a filter, oldest first and a block at a time, each with the position to resume from. */
export function* recordsFrom(
  folder: string,
  from: Position | undefined,
  filter: Filter,
): Generator<{ records: JournalRecord[]; damaged: number; next: Position }> {
  for (const block of blocksFrom(folder, from)) {
    const lines = mayMatch(block, filter) ? linesIn(block).filter(({ whole }) => whole) : [];
    const parsed = lines.flatMap(({ text }) => parseRecord(text) ?? []);
    yield {
      records: parsed.filter((record) => matches(record, filter)),
      damaged: lines.length - parsed.length,
      next: { file: block.file, offset: block.offset + block.bytes.lastIndexOf("\n") + 1 },
    };
  }
}

export type Decision = "allow" | "deny" | "ask";

/** The decision on a call, or on an effect that was denied while it ran. */
export function decisionOf(record: JournalRecord | undefined): Decision | undefined {
  if (record?.kind === "call") return record.decision;
  return record?.kind === "effect" && record.denial ? "deny" : undefined;
}

const LINE = /\{"v":1,"seq":(\d+),"time":"([^"]+)","kind":"(\w+)"[^\n]*\n/g;

/**
 * Calls `count` for each verdict after record `after` and back to the time `since`. Returns the newest record's number.
 * For speed, an allowed call is matched as text. JSON escapes quotes, so no string can pass for a field.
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
    await setImmediate(undefined, { signal });
  }
  return newest;
}
