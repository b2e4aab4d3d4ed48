// Makes an entry fit to keep: no stored secret in it, and of a bounded size.
import querystring from "node:querystring";
import type { Secrets } from "../home/secrets.ts";
import { clip } from "../trust/text.ts";
import type { Entry, Proof } from "./record.ts";

const LONGEST_TEXT = 4096;
/** Once an entry has this much text, the rest of its texts are kept shorter. */
const TEXT_BUDGET = 16_384;
const LONGEST_LATE_TEXT = 120;
const MOST_ITEMS = 128;

/** The device's own words and digests. A secret that happens to be "denied" must not break a record. */
const OWN = new Set(["kind", "id", "parent", "keys", "arguments", "decision", "status", "proof"]);

/** A URL can spell a secret in many ways, so a word that holds one when decoded is kept decoded. */
function redact(text: string, secrets: Secrets): string {
  const plain = secrets.redact(text);
  if (!/[%+]/.test(plain) || secrets.names().length === 0) return plain;
  return plain.replace(/\S+/g, (word) => {
    for (const spelling of /[%+]/.test(word) ? [word, word.replaceAll("+", " ")] : []) {
      const decoded = querystring.unescape(spelling);
      const redacted = secrets.redact(decoded);
      if (redacted !== decoded) return redacted;
    }
    return word;
  });
}

/** The base is never clipped, or its signature would not hold. The limit on a request's headers bounds it. */
function scrubbedProof(proof: Proof, secrets: Secrets): Proof {
  const base = redact(proof.base, secrets);
  // With the signature, anyone could test guesses at the secret.
  return base === proof.base ? proof : { base, scrubbed: true };
}

export function scrubbed(entry: Entry, secrets: Secrets): Entry {
  let budget = TEXT_BUDGET;
  let omitted = 0;
  const fit = (value: unknown): unknown => {
    if (typeof value === "string") {
      // Redacting comes first: clipping could cut a secret in two, and leave its start.
      const text = clip(redact(value, secrets), budget > 0 ? LONGEST_TEXT : LONGEST_LATE_TEXT);
      budget -= text.length;
      return text;
    }
    if (typeof value !== "object" || value === null) return value;
    if (!Array.isArray(value)) return fitMembers(value, false);
    omitted += Math.max(0, value.length - MOST_ITEMS);
    return value.slice(0, MOST_ITEMS).map(fit);
  };
  const fitMembers = (members: object, isEntry: boolean): Record<string, unknown> => {
    const copy: Record<string, unknown> = { ...members };
    for (const name in copy)
      if (isEntry ? !OWN.has(name) : name !== "kind" && name !== "decision") copy[name] = fit(copy[name]);
    return copy;
  };
  const copy = fitMembers(entry, true);
  if (entry.kind === "call" && entry.proof) copy.proof = scrubbedProof(entry.proof, secrets);
  if (omitted > 0) copy.omitted = omitted;
  return copy as Entry;
}
