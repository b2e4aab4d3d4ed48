// Questions to the journal. They need no lock, and let the event loop turn after each block.
import { setImmediate as turn } from "node:timers/promises";
import { usage } from "../lib/errors.ts";
import { type Block, blocksBefore, blocksFrom, linesIn, type Place } from "./lines.ts";
import { isBookkeeping, type JournalRecord, parseRecord } from "./record.ts";

const MAX_IN_A_PAGE = 10_000;

/** A record must pass every filter that is given. */
export interface Filter {
  caller?: string;
  /** Only verdicts on this tool. */
  tool?: string;
  /** Only verdicts with this decision. */
  decision?: "allow" | "deny" | "ask";
  /** Only denied calls, denials on the way, and refusals at admission. */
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
  if (record.kind === "call") return record.decision === "deny";
  if (record.kind === "denials") return true;
  // Every client's first message has a stale epoch.
  if (record.kind === "refusals") return Object.keys(record.codes ?? {}).some((code) => code !== "epoch_stale");
  return record.kind === "effect" && record.denial !== undefined;
}

function isAbout(record: JournalRecord, caller: string): boolean {
  if (record.kind === "refusals") return Object.hasOwn(record.callers ?? {}, caller);
  if (record.kind === "operator") return caller === "operator" || record.detail?.name === caller;
  return "caller" in record && record.caller === caller;
}

const isOfTool = (record: JournalRecord, tool: string): boolean =>
  record.kind === "denials"
    ? record.counts?.some((count) => count.tool === tool)
    : record.kind === "call" && record.tool === tool;

export const matches = (record: JournalRecord, { caller, tool, decision, denied, since, all }: Filter): boolean =>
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

export function placeOf(cursor: string): Place {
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
  for (const block of blocksBefore(folder, cursor === undefined ? undefined : placeOf(cursor))) {
    for (const { text, whole, file, offset } of mayMatch(block, filter) ? linesIn(block).reverse() : []) {
      const record = whole ? parseRecord(text) : undefined;
      if (!record || !matches(record, filter)) continue;
      if (records.push(record) >= Math.min(limit, MAX_IN_A_PAGE)) return { records, cursor: `${file}-${offset}` };
    }
    if (startsBefore(block, filter.since)) break;
    await turn(undefined, { signal });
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
    await turn();
  }
  return found.reverse();
}

/** A place that no record since that time lies before. */
export function placeSince(folder: string, since: number): Place | undefined {
  for (const block of blocksBefore(folder)) if (startsBefore(block, since)) return block;
  return undefined;
}

/** The records that pass a filter, oldest first and a block at a time, each with the place to go on from. */
export function* recordsFrom(
  folder: string,
  from: Place | undefined,
  filter: Filter,
): Generator<{ records: JournalRecord[]; damaged: number; next: Place }> {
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
