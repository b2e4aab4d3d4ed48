// What the device signs. A checkpoint is a record that covers all records before it. The head is a separate file that
// names the latest checkpoint, so that truncating the journal can be detected.
import crypto from "node:crypto";
import fs from "node:fs/promises";
import * as z from "zod";
import type { Home } from "../home/home.ts";
import { readStored } from "../home/stored.ts";
import { attempt } from "../lib/errors.ts";
import { type Identity, jwkOf, publicKeyOf, sha256 } from "../trust/keys.ts";
import { canonical } from "../trust/signed.ts";
import { type Checkpoint, checkpointSchema } from "./record.ts";

/** A checkpoint is written once this many records are unsigned. */
export const MAX_UNSIGNED = 1000;
export const MARK_LENGTH = 8;

/**
 * A record's mark: a short digest that leaves out its number and hash. It survives renumbering and rehashing, so the
 * marks in a checkpoint tell which record was tampered with. Detecting the tampering relies on the full hash.
 */
export const markOf = (line: string): string =>
  sha256(line.slice(line.indexOf('"time"'), line.lastIndexOf(',"hash":"'))).slice(0, MARK_LENGTH);

/** Domain separation: the purpose is signed too, so that a checkpoint cannot be passed off as an older head. */
const signingInput = (purpose: string, body: object): Buffer =>
  Buffer.from(`postern journal ${purpose}\n${canonical(body)}`);

// node:crypto takes microseconds where noble takes milliseconds, and every command that changes something signs.
const sign = ({ privateKey }: Identity, purpose: string, body: object): string =>
  crypto.sign(null, signingInput(purpose, body), privateKey).toString("base64url");

function verify(purpose: string, { signature, ...body }: { key: string; signature: string }): boolean {
  const bytes = Buffer.from(signature, "base64url");
  return attempt(() => crypto.verify(null, signingInput(purpose, body), publicKeyOf(jwkOf(body.key)), bytes)) ?? false;
}

const signedSchema = checkpointSchema.extend({ time: z.string() });

export function signCheckpoint(
  signer: Identity,
  time: string,
  facts: Omit<Checkpoint, "kind" | "key" | "signature">,
): Checkpoint {
  const body = { ...facts, key: signer.jwk.x };
  return { kind: "checkpoint", ...body, signature: sign(signer, "checkpoint", { time, ...body }) };
}

/** Whether the key that a checkpoint names has signed it. */
export function verifyCheckpoint(record: Checkpoint): boolean {
  const parsed = signedSchema.safeParse(record);
  return parsed.success && verify("checkpoint", parsed.data);
}

/** The number that a checkpoint had when it was signed. */
export const signedSeq = ({ after, marks }: Checkpoint): number => after + marks.length / MARK_LENGTH + 1;

const headSchema = z.object({
  seq: z.int(),
  hash: z.string(),
  time: z.string(),
  first: z.int(),
  key: z.string(),
  signature: z.string(),
});

export type Head = z.infer<typeof headSchema>;

/** The latest checkpoint, from which the chain resumes after a restart. */
export type Anchor = Omit<Head, "key" | "signature">;

export const headFile = (home: Home): string => home.state("journal-head.json");

export function signHead(signer: Identity, { seq, hash, time, first }: Anchor): Head {
  const body = { seq, hash, time, first, key: signer.jwk.x };
  return { ...body, signature: sign(signer, "head", body) };
}

/** Whether the key that a head names has signed it. */
export const verifyHead = (head: Head): boolean => verify("head", head);

/** Undefined if it is missing or damaged. */
export const readHead = (file: string): Head | undefined => attempt(() => readStored(file, headSchema), "file_damaged");

export const headText = (head: Head): string => `${JSON.stringify({ version: 1, ...head })}\n`;

/** The folder is not synced: if a power cut undoes the rename, the previous head is still valid. */
export async function writeHead(file: string, head: Head): Promise<void> {
  await fs.writeFile(`${file}.new`, headText(head), { mode: 0o600, flush: true });
  await fs.rename(`${file}.new`, file);
}
