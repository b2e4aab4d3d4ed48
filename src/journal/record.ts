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

/** What happened. An entry never holds content or a credential. */
export type Entry =
  /** A verdict, written before the tool runs. `objections` has one for each layer that had any. */
  | {
      kind: "call";
      id: string;
      /** The call that dispatched this one. */
      parent?: string;
      caller: string;
      /** The caller's chain of keys. */
      keys: string;
      /** Of work that another device handed on. There it is the `trace` in the outcome of the call that sent it. */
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
  /** A connection or a denial that turned up while the call ran. */
  | { kind: "effect"; id: string; caller: string; effect?: Effect; denial?: Objection }
  | {
      kind: "outcome";
      id: string;
      caller: string;
      /** A refusal on the way gives `denied` if nothing had been done by then, and else `stopped`. */
      status: "ok" | "error" | "denied" | "stopped" | "cancelled";
      bytes: number;
      ms: number;
      /** Counts that the tool reported, such as an exit code or tokens. */
      notes?: Record<string, number | string>;
    }
  | { kind: "posture"; id: string; caller: string; what: string; label: Label; untrusted?: boolean }
  /** A caller's denials in one period that got no record of their own. */
  | { kind: "denials"; caller: string; counts: { tool?: string; layer: Layer; code: string; count: number }[] }
  /** One approver's answer. */
  | { kind: "approval"; id: string; caller: string; allow: boolean; by: string }
  /** A change that the operator made. */
  | { kind: "operator"; action: string; detail: Record<string, unknown> }
  | { kind: "service"; event: string; detail?: Record<string, unknown> }
  /** The requests that admission refused in one period: all of them by code, and the signed ones by caller too. */
  | { kind: "refusals"; codes: Counts; callers: Record<string, Counts> }
  /** The JWK `x` of a key whose signatures follow in this file. */
  | { kind: "key"; key: string }
  /** Opens each file but the first, with the hash that it goes on from. */
  | { kind: "file"; previous: string }
  | Checkpoint;

export type Counts = Record<string, number>;

/** The device's signature on all that came before. */
export type Checkpoint = {
  kind: "checkpoint";
  /** The number of the checkpoint before this one. */
  after: number;
  /** The hash of the record just before this one. */
  upTo: string;
  /** The mark of each record between the two. */
  marks: string;
  /** The oldest record that the size cap has left. */
  first: number;
  /** The JWK `x` of the device, and of the key that it had until now. */
  key: string;
  succeeds?: string;
  signature: string;
};

/** Records that serve verification, and tell a reader nothing. */
export const isBookkeeping = ({ kind }: Entry): boolean => kind === "checkpoint" || kind === "key" || kind === "file";

/** The `service` events in which the journal speaks of itself. */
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

/** The end of the chain so far. */
export interface Link {
  seq: number;
  hash: string;
}

export const GENESIS: Link = { seq: 0, hash: "" };

/** The length of `,"hash":"…"}`, which ends each line. */
const SEAL_LENGTH = 54;

/** A record's hash covers the hash before it and its own line, byte for byte, up to the hash. */
export function seal(before: Link, time: string, entry: Entry): Link & { line: string } {
  const seq = before.seq + 1;
  const body = JSON.stringify({ v: 1, seq, time, ...entry }).slice(0, -1);
  const hash = sha256(before.hash + body);
  return { seq, hash, line: `${body},"hash":"${hash}"}\n` };
}

export const follows = (before: Pick<Link, "hash">, line: string): boolean =>
  line.endsWith(`,"hash":"${sha256(before.hash + line.slice(0, -SEAL_LENGTH))}"}`);

export function parseRecord(line: string): JournalRecord | undefined {
  try {
    const record = JSON.parse(line);
    const { seq, time, kind, hash } = record;
    return Number.isInteger(seq) && [time, kind, hash].every((text) => typeof text === "string") ? record : undefined;
  } catch {
    return undefined;
  }
}
