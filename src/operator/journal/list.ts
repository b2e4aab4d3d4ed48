// Lists a journal in pages, oldest first. It needs only the folder, so the command line also runs it without the lock.
import { setImmediate } from "node:timers/promises";
import type { Position } from "../../journal/lines.ts";
import { type Filter, parseCursor, positionSince, queryJournal, recordsFrom } from "../../journal/read.ts";
import type { JournalRecord } from "../../journal/record.ts";
import { didYouMean, oneLine } from "../../lib/text.ts";

const PAGE_RECORDS = 1000;
const RECORDS_FOR_NAMES = 1000;

export interface ListQuery {
  filter: Filter;
  /** Only this many milliseconds back from device time, which is never behind the newest record. */
  within?: number;
  /** Only this many of the newest records. */
  last?: number;
  /** Set for every page but the first. */
  resume?: { from?: Position };
}

export interface ListPage {
  records: JournalRecord[];
  /** Some lines were not records. */
  damaged: boolean;
  warnings: string[];
  /** It reached the journal's present end. */
  done: boolean;
  /** The query for the records that follow. */
  next: ListQuery;
}

async function sinceOf(folder: string, within: number): Promise<number> {
  const [newest] = (await queryJournal(folder, { all: true, limit: 1 })).records;
  return Math.max(Date.now(), Date.parse(newest?.time ?? "") || 0) - within;
}

async function startOf(folder: string, filter: Filter, last = 0): Promise<Position | undefined> {
  let cursor: string | undefined;
  for (let left = last; left > 0; ) {
    const page = await queryJournal(folder, { ...filter, limit: left, cursor });
    cursor = page.cursor;
    left = cursor ? left - page.records.length : 0;
  }
  if (cursor) return parseCursor(cursor);
  return filter.since === undefined ? undefined : positionSince(folder, filter.since);
}

/** Tells a mistyped name from a quiet one. The names come from the journal, since a copy of it has no home. */
async function unknownName(folder: string, key: "caller" | "tool", name: string | undefined): Promise<string[]> {
  if (name === undefined || (await queryJournal(folder, { [key]: name, limit: 1 })).records.length > 0) return [];
  const { records } = await queryJournal(folder, { limit: RECORDS_FOR_NAMES });
  const names = new Set(records.flatMap((record) => (record.kind === "call" ? record[key] : [])));
  return [oneLine(`The journal has no record of a ${key} named "${name}". ${didYouMean(name, [...names], "")}`.trim())];
}

export async function listPage(folder: string, query: ListQuery): Promise<ListPage> {
  const { within, last, resume } = query;
  const filter = within === undefined ? query.filter : { ...query.filter, since: await sinceOf(folder, within) };
  const warnings = resume
    ? []
    : [...(await unknownName(folder, "caller", filter.caller)), ...(await unknownName(folder, "tool", filter.tool))];
  const place = resume ?? { from: await startOf(folder, filter, last) };
  const page: ListPage = { records: [], damaged: false, warnings, done: true, next: { filter, resume: place } };
  for (const { records, damaged, next } of recordsFrom(folder, place.from, filter)) {
    place.from = next;
    page.damaged ||= damaged > 0;
    if (page.records.push(...records) >= PAGE_RECORDS) return { ...page, done: false };
    await setImmediate();
  }
  return page;
}
