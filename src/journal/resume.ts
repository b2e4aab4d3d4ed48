// Finds where the hash chain resumes at start-up. It reads back only to the last checkpoint, and changes nothing.
import { messageOf } from "../lib/errors.ts";
import { type Anchor, MAX_UNSIGNED, markOf, readHead, signedSeq, verifyCheckpoint, verifyHead } from "./checkpoint.ts";
import { blocksBefore, filesOf, type Line, linesIn, numberOf } from "./lines.ts";
import { type Checkpoint, chainsFrom, type Entry, EVENTS, GENESIS, type Link, parseRecord } from "./record.ts";
import type { ChainEnd } from "./store.ts";

const MAX_LINES_BACK = 2 * MAX_UNSIGNED;

/** The writer's state: the latest checkpoint, and the latest record. */
export interface Chain {
  anchor: Anchor;
  end: Link;
  /** The short digests (`markOf`) of the records after the anchor, for the next checkpoint. */
  marks: string;
}

interface ResumeState {
  chain: Chain;
  /** The device time of the last record. */
  time: string;
  /** Absent if the chain must continue in a new file. */
  ending?: ChainEnd;
  /** Entries about any damage that was found, to be written first. */
  notices: Entry[];
  /** There is neither a head nor a record. */
  isNew: boolean;
}

const START: Anchor = { ...GENESIS, time: new Date(0).toISOString(), first: 1 };

const notice = (event: string, detail?: Record<string, unknown>): Entry => ({ kind: "service", event, detail });

const isOwnCheckpoint = (record: Checkpoint & Link, { text }: Line, keys: string[]): boolean =>
  keys.includes(record.key) &&
  verifyCheckpoint(record) &&
  signedSeq(record) === record.seq &&
  chainsFrom({ hash: record.upTo }, text);

/** The latest checkpoint or head that the device signed, its line if that still exists, and the lines after it. */
function findAnchor(
  folder: string,
  head: Anchor | undefined,
  keys: string[],
): { anchor?: Anchor; at?: Line; tail: Line[] } {
  const tail: Line[] = [];
  for (const block of blocksBefore(folder)) {
    for (const line of linesIn(block).reverse()) {
      const record = parseRecord(line.text);
      if (record && head && record.seq <= head.seq) {
        return { anchor: head, at: record.hash === head.hash ? line : undefined, tail };
      }
      // After a crash, the head can be one checkpoint behind.
      if (record?.kind === "checkpoint" && isOwnCheckpoint(record, line, keys))
        return { anchor: record, at: line, tail };
      if (tail.unshift(line) >= MAX_LINES_BACK) return { anchor: head, tail };
    }
  }
  return { anchor: head, tail };
}

/** `keys` has the `x` of the device's key, and of the one before it if a crash cut a rotation short. */
export function resume(folder: string, headFile: string, keys: string[]): ResumeState {
  const stored = readHead(headFile);
  const head = stored && keys.includes(stored.key) && verifyHead(stored) ? stored : undefined;
  try {
    return resumeFrom(folder, head, keys);
  } catch (error) {
    // A bad sector must not keep the operator out. The files stay as they are, and the chain goes on in a new one.
    const anchor = head ?? START;
    const notices = [notice(head ? EVENTS.endLost : EVENTS.headLost, { cause: messageOf(error) })];
    return { chain: { anchor, end: anchor, marks: "" }, time: anchor.time, notices, isNew: false };
  }
}

function resumeFrom(folder: string, head: Anchor | undefined, keys: string[]): ResumeState {
  const found = findAnchor(folder, head, keys);
  const isNew = !head && !found.at && found.tail.length === 0;
  const notices = head || isNew ? [] : [notice(EVENTS.headLost)];
  const last = found.tail.map(({ text }) => parseRecord(text)).findLast(Boolean);
  const anchor = found.anchor ?? (last ? { ...START, seq: last.seq, hash: last.hash } : START);

  // Resume from what was signed, not from what is left, so that removed records still show as missing.
  const chain: Chain = { anchor, end: anchor, marks: "" };
  let { time } = anchor;
  let good = found.at;
  let rest: Line[] = [];
  for (const line of found.tail) {
    const record = chainsFrom(chain.end, line.text) ? parseRecord(line.text) : undefined;
    if (record?.seq !== chain.end.seq + 1) rest.push(line);
    else {
      [chain.end, time, good, rest] = [record, record.time, line, []];
      chain.marks += markOf(line.text);
    }
  }
  const { seq } = chain.end;
  if (seq > anchor.seq) notices.push(notice(EVENTS.unsigned, { from: anchor.seq + 1, to: seq }));
  if (!good && seq > 0) return { chain, time, isNew, notices: [...notices, notice(EVENTS.endLost, { upTo: seq })] };

  const newest = filesOf(folder).at(-1);
  if (!newest) return { chain, time, isNew, notices };
  const file = numberOf(newest);
  const cut = rest.filter((line) => line.file === file);
  const size = good?.file === file ? good.end : 0;
  // A power cut leaves half a line, or NUL bytes where a page never reached the disk.
  const torn = !cut[0]?.whole || cut[0].text.includes("\0");
  const bytes = (cut.at(-1)?.end ?? size) - size;
  if (bytes > 0) notices.push(notice(torn ? EVENTS.torn : EVENTS.damaged, { record: seq + 1, bytes }));
  const ending = { file, size, keepRest: cut.some(({ whole }) => whole), needsNewline: size > 0 && !good?.whole };
  return { chain, time, isNew, notices, ending };
}
