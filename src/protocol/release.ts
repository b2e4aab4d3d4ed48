// An operator's signed word that one device of a fleet is to run one bundle.
import * as z from "zod";
import type { Identity } from "../trust/keys.ts";
import { idSchema, isSignedBy, signAs } from "./fleet.ts";

export const MAX_BUNDLE_BYTES = 16 * 1024 * 1024;
/** Compressed. In base64 that fits in one request. */
export const MAX_PACKED_BYTES = 5 * 1024 * 1024;
/** How long a new version may be given to prove healthy. */
export const TRIAL_MS = { min: 10_000, max: 3_600_000 };

export const releaseSchema = z.strictObject({
  fleet: idSchema,
  /** The key of the device. Each gets a release of its own, signed when its turn comes. */
  target: idSchema,
  sha256: z.string().regex(/^[0-9a-f]{64}$/),
  /** Above that of every release that the device has taken. */
  serial: z.int().positive(),
  trialMs: z.int().min(TRIAL_MS.min).max(TRIAL_MS.max),
  by: idSchema,
  signature: z.string().max(100),
});

export type Release = z.infer<typeof releaseSchema>;

export const signRelease = (operator: Identity, body: Omit<Release, "by" | "signature">): Release =>
  signAs(operator, "release", { ...body, by: operator.jwk.x });

export const isValidRelease = (release: Release): boolean => isSignedBy(release.by, "release", release);
