// The one exchange by which two holders of a fleet's log bring each other up to date.
import * as z from "zod";
import { idSchema, MAX_PARENTS, recordsSchema } from "./fleet.ts";

export const SYNC_ROUTE = "/fleet";
/** Where a peer that holds `hub_link` asks a device to be its fleet's hub. */
export const CARRY_ROUTE = "/fleet/hub";

/** Of a request. Its sender may be known only from the entries in it, so it is read before any check. */
export const MAX_SYNC_BYTES = 128 * 1024;

const head = z.array(idSchema).max(MAX_PARENTS);

export const syncRequestSchema = recordsSchema.extend({
  fleet: idSchema,
  head,
  /** Of the sender's enrolments, if it wants those of the receiver. */
  digest: z.string().optional(),
  /** A member's signer, an invitation's key or the recovery key, which signs `syncTo(…)`. */
  from: idSchema,
  nonce: z.string().max(64),
  signature: z.string(),
});

export type SyncRequest = z.infer<typeof syncRequestSchema>;

export const syncTo = (receiver: string, nonce: string): string => `sync with ${receiver} ${nonce}`;

export const answerTo = (nonce: string): string => `answer to ${nonce}`;

export const syncAnswerSchema = z.object({
  /** Absent unless the receiver knows the sender, and has all of its head. */
  records: recordsSchema.optional(),
  /** The receiver's key signs `answerTo(…)`. */
  status: z.looseObject({
    head,
    seq: z.int(),
    /** The rest is told only to a sender that the receiver knows. */
    version: z.string().optional(),
    /** The sender's name, if it is a device. */
    knownAs: z.string().optional(),
    /** The hubs of the receiver's cluster. */
    cluster: z.string().optional(),
    faults: z.array(z.string()).optional(),
    /** About the grants that the newest entry replaced there. */
    warnings: z.array(z.string()).optional(),
    signature: z.string(),
  }),
});

export type SyncAnswer = z.infer<typeof syncAnswerSchema>;

/** Splits a list into runs of at most `maxBytes` of JSON, unless one item alone has more. */
export function inPages<T>(items: T[], maxBytes: number): T[][] {
  const pages: T[][] = [];
  let room = 0;
  for (const item of items) {
    const bytes = Buffer.byteLength(JSON.stringify(item)) + 1;
    if (bytes > room) room = pages.push([]) && maxBytes;
    pages.at(-1)?.push(item);
    room -= bytes;
  }
  return pages;
}
