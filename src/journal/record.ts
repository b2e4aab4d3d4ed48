import * as z from "zod";
import { attempt } from "../lib/errors.ts";
import type { Trace } from "../protocol/propagation.ts";
import type { Effect, Layer, Objection, Risk } from "../trust/effects.ts";
import { sha256 } from "../trust/keys.ts";
import type { Label } from "../trust/labels/labels.ts";

/** A caller's signature on the request behind a call, and the text that it signed (RFC 9421). */
export interface Proof {
  base: string;
  /** Absent if it was `scrubbed`: the text was too long, or could hold a secret. */
  signature?: string;
  scrubbed?: true;
  /** The signer's JWK `x`. The writer moves it to a record of its own. */
  key?: string;
}

/** The remote operator who asked for an action: its name, and the id of its key. */
export interface Signer {
  by: string;
  keys: string;
}

/** What happened. An entry never holds content or a credential. */
export type Entry =
  /** The gate's verdict on a call, written before the tool runs. Each of the gate's layers may add an objection. */
  | {
      kind: "call";
      id: string;
      /** The call that dispatched this one. */
      parent?: string;
      caller: string;
      /** The name of the sub-grant's holder who made the call under `caller`'s grant. */
      holder?: string;
      /** The ids of the caller's pinned key and of any sub-grant keys. */
      keys: string;
      /** Set if another device delegated this call. It equals `trace` in that device's outcome record. */
      trace?: Trace;
      tool: string;
      /** The SHA-256 of the arguments as JSON. */
      arguments: string;
      effects: Effect[];
      risk: Risk | "unjudged";
      decision: "allow" | "deny" | "ask";
      objections?: Objection[];
      /** The approval or the rule that answered the objections. */
      approval?: string;
      proof?: Proof;
      /** The caller holds a token, and signs nothing. */
      unsigned?: true;
    }
  /** A connection that was made, or an effect that was denied, while the call ran. A denial names the call's tool. */
  | { kind: "effect"; id: string; caller: string; tool?: string; effect?: Effect; denial?: Objection }
  | {
      kind: "outcome";
      id: string;
      caller: string;
      /** A denial during the call gives `denied` if the call had changed nothing yet, and else `stopped`. */
      status: "ok" | "error" | "denied" | "stopped" | "cancelled";
      bytes: number;
      ms: number;
      /** Counts that the tool reported, such as an exit code or tokens. */
      notes?: Record<string, number | string>;
    }
  /** How many paths a call, or a caller's background processes, changed. Undo kept no copy of the `uncovered` ones. */
  | { kind: "changes"; id: string; caller: string; made: number; changed: number; removed: number; uncovered: number }
  /** The caller read `what`, whose label now restricts where it may send data. */
  | { kind: "posture"; id: string; caller: string; what: string; label: Label; untrusted?: boolean; searched?: boolean }
  /** A caller's denials in one period that got no record of their own. */
  | { kind: "denials"; caller: string; counts: { tool?: string; layer: Layer; code: string; count: number }[] }
  /** One approver's answer. */
  | { kind: "approval"; id: string; caller: string; allow: boolean; by: string }
  /** A change that the operator made. A remote operator's `request` comes before it, with the signature. */
  | ({ kind: "operator"; action: string; detail: Record<string, unknown>; proof?: Proof } & Partial<Signer>)
  | { kind: "service"; event: string; detail?: Record<string, unknown> }
  /** The requests that admission refused in one period: all of them by code, and the signed ones by caller too. */
  | { kind: "refusals"; codes: Counts; callers: Record<string, Counts> }
  /** The JWK `x` of a key whose signatures follow in this file. */
  | { kind: "key"; key: string }
  /** Starts each file but the first, with the hash of the record before it. */
  | { kind: "file"; previous: string }
  | Checkpoint;

export type Counts = Record<string, number>;

export const checkpointSchema = z.object({
  /** The number of the checkpoint before this one. */
  after: z.int(),
  /** The hash of the record just before this one. */
  upTo: z.string(),
  /** The short digest (`markOf`) of each record between the two, concatenated. */
  marks: z.string(),
  /** The oldest record that the size cap has left. */
  first: z.int(),
  /** The device's public key (JWK `x`), and after a rotation its previous one. */
  key: z.string(),
  succeeds: z.string().optional(),
  signature: z.string(),
});

/** The device's signature on all that came before. */
export type Checkpoint = { kind: "checkpoint" } & z.infer<typeof checkpointSchema>;

/** Records that exist only for verification. */
export const isBookkeeping = ({ kind }: Entry): boolean => kind === "checkpoint" || kind === "key" || kind === "file";

/** The `service` events about the journal itself. */
export const EVENTS = {
  torn: "torn end repaired",
  damaged: "damaged end set aside",
  unsigned: "unclean stop",
  endLost: "signed end missing",
  headLost: "head missing",
  disturbed: "file disturbed",
  outage: "entries not written",
} as const;

export type JournalRecord = { v: 1; seq: number; time: string } & Entry & { hash: string };

/** The number and hash of a record in the hash chain. */
export interface Link {
  seq: number;
  hash: string;
}

export const GENESIS: Link = { seq: 0, hash: "" };

/** The length of `,"hash":"…"}`, which ends each line. */
const HASH_SUFFIX_LENGTH = 54;

/** Turns an entry into a line. Its hash covers the previous hash and the line's own bytes up to the hash. */
export function seal(before: Link, time: string, entry: Entry): Link & { line: string } {
  const seq = before.seq + 1;
  const body = JSON.stringify({ v: 1, seq, time, ...entry }).slice(0, -1);
  const hash = sha256(before.hash + body);
  return { seq, hash, line: `${body},"hash":"${hash}"}\n` };
}

export const chainsFrom = (before: Pick<Link, "hash">, line: string): boolean =>
  line.endsWith(`,"hash":"${sha256(before.hash + line.slice(0, -HASH_SUFFIX_LENGTH))}"}`);

export function parseRecord(line: string): JournalRecord | undefined {
  const record = attempt(() => JSON.parse(line));
  const { seq, time, kind, hash } = record ?? {};
  return Number.isInteger(seq) && [time, kind, hash].every((text) => typeof text === "string") ? record : undefined;
}
