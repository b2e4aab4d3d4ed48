// Verifies a journal. It needs only the public key and the files, and the service can keep writing meanwhile.

import crypto, { type KeyObject } from "node:crypto";
import fs from "node:fs";
import { promisify } from "node:util";
import { jwkOf, type PublicJwk, publicKeyOf } from "../../trust/keys.ts";
import { type Head, verifyHead } from "../checkpoint.ts";
import { blocksOf, filesOf, linesIn, numberOf, openIfExists } from "../lines.ts";
import { EVENTS, type JournalRecord, parseRecord } from "../record.ts";
import { Audit, type Fault, were } from "./audit.ts";

const MAX_NOTES = 20;
const MAX_KEYS = 100_000;

const verify = promisify(crypto.verify);

export interface Report {
  ok: boolean;
  /** The numbers of the oldest and the newest record, and of the newest that the device has signed. */
  oldest: number;
  newest: number;
  signed: number;
  /** How many callers' signatures were checked. */
  signatures: number;
  /** The earliest first. */
  faults: Fault[];
  /** How many more there are. */
  moreFaults: number;
  /** Caveats that are not faults. */
  notes: string[];
}

/** Checks the callers' signatures against the keys that the journal itself records. */
class Proofs {
  checked = 0;
  /** Signatures that the journal left out, because their text was too long or could hold a secret. */
  scrubbed = 0;
  /** By thumbprint, so a key cannot be recorded for anyone but its holder. */
  readonly #keys = new Map<string, KeyObject>();
  /** The number of the first record whose signature is invalid. */
  firstInvalid: number | undefined;

  /** The thread pool checks the signatures in parallel. */
  async check(records: JournalRecord[]): Promise<void> {
    const held = await Promise.all(records.map((record) => this.#isValid(record).catch(() => false)));
    this.firstInvalid ??= records[held.indexOf(false)]?.seq;
  }

  async #isValid(record: JournalRecord): Promise<boolean> {
    if (record.kind === "file" && this.#keys.size > MAX_KEYS) this.#keys.clear();
    if (record.kind === "key") {
      const jwk = jwkOf(record.key);
      this.#keys.set(jwk.kid, publicKeyOf(jwk));
    }
    if (!("proof" in record) || !record.proof) return true;
    const { base, signature = "", scrubbed } = record.proof;
    if (scrubbed) {
      this.scrubbed++;
      return true;
    }
    this.checked++;
    const kid = /;keyid="([\w-]{43})"/.exec(base.slice(base.lastIndexOf("\n")))?.[1] ?? "";
    const key = this.#keys.get(kid);
    if (!key || !record.keys?.endsWith(kid)) return false;
    return verify(null, Buffer.from(base, "latin1"), key, Buffer.from(signature, "base64"));
  }
}

/** Opens all files at one moment, so that neither new records nor the size cap change what is verified. */
function snapshot(folder: string): { fd: number; file: number; size: number }[] {
  for (let tries = 3; ; tries--) {
    const names = filesOf(folder);
    const opened = names.flatMap((name) => {
      const fd = openIfExists(name);
      return fd === undefined ? [] : { fd, file: numberOf(name) };
    });
    if (opened.length === names.length || tries === 0) {
      return opened.map((open) => ({ ...open, size: fs.fstatSync(open.fd).size }));
    }
    for (const { fd } of opened) fs.closeSync(fd);
  }
}

/** The damage that the journal has recorded about itself. It still counts as a fault after a restart. */
function findingsIn(record: JournalRecord): { fault?: Fault; note?: string } {
  if (record.kind !== "service") return {};
  const { seq, event, detail: { record: at, from, to, bytes, entries } = {} } = record;
  switch (event) {
    case EVENTS.headLost:
      return { fault: { seq, message: `Record ${seq} notes a missing head, so records before it may be cut off.` } };
    case EVENTS.damaged:
      return { fault: { seq: Number(at), message: `${were(Number(at))} damaged, and set aside in a .damaged file.` } };
    case EVENTS.torn:
      return { note: `Record ${seq} notes that a torn end of ${bytes} bytes was repaired.` };
    case EVENTS.unsigned:
      return { note: `${were(Number(from), Number(to))} signed only after an unclean stop.` };
    case EVENTS.outage:
      return { note: `Record ${seq} notes that ${entries} entries could not be written.` };
    default:
      return {};
  }
}

/** Read the heads before calling this, so that the journal is never older than they are. */
export async function verifyJournal(
  folder: string,
  key: PublicJwk,
  heads: Map<string, Head | undefined>,
): Promise<Report> {
  const validHeads = [...heads.values()].filter((head) => head !== undefined && verifyHead(head)) as Head[];
  const [audit, proofs] = [new Audit(validHeads), new Proofs()];
  const { faults } = audit;
  const notes: string[] = [];
  const files = snapshot(folder);
  try {
    for (const { fd, file, size } of files) {
      for (const block of blocksOf(fd, { file, offset: 0 }, size)) {
        // A partial line at the very end is still being written, or is yet to be repaired.
        const lines = linesIn(block).filter(
          ({ whole, text }) => whole || file !== files.at(-1)?.file || parseRecord(text),
        );
        const records = lines.flatMap(({ text }) => audit.take(text) ?? []);
        for (const { fault, note } of records.map(findingsIn)) {
          if (fault) faults.add(fault);
          if (note && notes.push(note) > MAX_NOTES) notes.shift();
        }
        await proofs.check(records);
      }
    }
  } finally {
    for (const { fd } of files) fs.closeSync(fd);
  }

  const trusted = audit.finish(key.x);
  const { oldest, newest, signed } = audit;
  const seq = proofs.firstInvalid;
  // A record that was changed or removed explains a signature that fails at it or after it.
  if (seq !== undefined && !faults.list().some((fault) => fault.seq <= seq)) {
    faults.add({ seq, message: `Record ${seq} has a caller's signature that does not hold.` });
  }
  for (const [name, head] of heads) {
    const fault = (why: string): void => faults.add({ seq: newest + 1, message: `The head ${name} ${why}.` });
    if (!head) fault("is missing or damaged, so records may be cut off");
    else if (!validHeads.includes(head) || !trusted.has(head.key)) fault("is not signed by this device's key");
    else if (head.seq > 0 && head.seq < oldest) notes.push(`The head ${name} is older than all records that are kept.`);
  }
  if (heads.size === 0 && signed === 0 && newest > 0) {
    faults.add({ seq: oldest, message: `${were(oldest, newest)} never signed: there is no checkpoint.` });
  }
  if (newest > signed) notes.push(`From record ${Math.max(signed + 1, oldest)} on, nothing is signed yet.`);
  if (heads.size === 0 && newest > 0) notes.push("Without --head, an end that was cut off does not show.");
  if (proofs.scrubbed > 0)
    notes.push(
      `${proofs.scrubbed} callers' signatures were not kept: their text was too long, or could hold a secret.`,
    );

  const listed = faults.list();
  const [signatures, moreFaults] = [proofs.checked, faults.count - listed.length];
  return { ok: listed.length === 0, oldest, newest, signed, signatures, faults: listed, moreFaults, notes };
}
