import { Failure } from "../trust/errors.ts";
import { blocksFrom, linesIn } from "./lines.ts";
import { follows, GENESIS, type Link, parseRecord } from "./record.ts";

/** Walks the chain, and fails at the first record that does not follow from the one before. */
export async function verifyJournal(folder: string): Promise<Link> {
  let before = GENESIS;
  for (const { text: line } of [...blocksFrom(folder)].flatMap(linesIn)) {
    const record = parseRecord(line);
    const seq = before.seq + 1;
    if (record && record.seq !== seq) throw new Failure("journal_broken", `Record ${seq} was removed or moved.`);
    if (!record || !follows(before, line)) throw new Failure("journal_broken", `Record ${seq} was changed.`);
    before = record;
  }
  return { seq: before.seq, hash: before.hash };
}
