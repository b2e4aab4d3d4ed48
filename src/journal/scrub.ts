// Makes an entry safe to store: redacts stored secrets, cuts URLs to their origin, and bounds its size.
import querystring from "node:querystring";
import type { Secrets } from "../home/secrets.ts";
import type { Entry, Proof } from "./record.ts";

/** In bytes of JSON. A string gets `text`, or only `overBudget` once the entry's strings have used up `budget`. */
const CALLER_LIMITS = { text: 512, budget: 2048, overBudget: 48, items: 16 };
const OPERATOR_LIMITS = { text: 4096, budget: 16_384, overBudget: 120, items: 128 };
/** Enough for the longest chain of sub-grants with a few folders each. */
const MAX_PROOF_LENGTH = 4096;

/** Fields that the device generates. Redacting a secret that happens to be "denied" must not corrupt them. */
const GENERATED_FIELDS = new Set(["kind", "id", "parent", "keys", "arguments", "decision", "status", "proof"]);

/** Matches a signature base (RFC 9421) that has no query and no header that could hold a credential. */
const PLAIN_BASE = new RegExp(
  `^(?:(?:${[
    '"@query": \\?',
    '"@(?:path|target-uri|request-target)": [^?\\n]*',
    '"(?:@method|@authority|@scheme|content-(?:digest|type|length))": .*',
    '"postern-(?:audience|epoch|grant|label|on|trace|chunk)": .*',
  ].join("|")})\\n)*"@signature-params": .*$`,
);

/** Percent-encoding can write a secret in many ways, so a word that has one when decoded is stored decoded. */
function redact(text: string, secrets: Secrets): string {
  const plain = secrets.redact(text);
  if (!/[%+]/.test(plain) || secrets.names().length === 0) return plain;
  return plain.replace(/\S+/g, (word) => {
    for (const variant of /[%+]/.test(word) ? [word, word.replaceAll("+", " ")] : []) {
      const decoded = querystring.unescape(variant);
      const redacted = secrets.redact(decoded);
      if (redacted !== decoded) return redacted;
    }
    return word;
  });
}

/** A signature verifies only against its whole base, so both are kept unchanged or both are dropped. */
function scrubbedProof(proof: Proof, secrets: Secrets): Proof {
  const { base } = proof;
  const isSafe = base.length <= MAX_PROOF_LENGTH && PLAIN_BASE.test(base) && redact(base, secrets) === base;
  return isSafe ? proof : { base: "", scrubbed: true };
}

/** A password or a key may stand in a URL's user name, path or query. */
function originOf(text: string): string {
  const url = URL.parse(text);
  return url?.href === `${url?.origin}/` ? text : url?.host ? `${url.protocol}//${url.host}/…` : "…";
}

/** JSON takes six bytes for a control character. */
const sizeOf = (text: string): number => Buffer.byteLength(JSON.stringify(text));

function clipped(text: string, maxBytes: number): string {
  if (text.length * 6 <= maxBytes) return text;
  let start = text.slice(0, maxBytes);
  while (sizeOf(start) > maxBytes) start = start.slice(0, Math.floor(start.length * 0.9));
  return start === text ? text : `${start}… (${text.length - start.length} more characters)`;
}

export function scrubbed(entry: Entry, secrets: Secrets): Entry {
  const max = "caller" in entry ? CALLER_LIMITS : OPERATOR_LIMITS;
  let { budget } = max;
  let omitted = 0;
  const scrub = (value: unknown, name?: string): unknown => {
    if (typeof value === "string") {
      // Redacting comes first: clipping could cut a secret in two, and leave its start.
      const text = clipped(
        redact(name === "url" ? originOf(value) : value, secrets),
        budget > 0 ? max.text : max.overBudget,
      );
      budget -= sizeOf(text);
      return text;
    }
    if (typeof value !== "object" || value === null) return value;
    if (!Array.isArray(value)) return scrubMembers(value, false);
    // Nested lists would multiply the size.
    const items = budget > 0 || max === OPERATOR_LIMITS ? max.items : 4;
    omitted += Math.max(0, value.length - items);
    return value.slice(0, items).map((item) => scrub(item));
  };
  const scrubMembers = (members: object, isEntry: boolean): Record<string, unknown> => {
    const copy: Record<string, unknown> = { ...members };
    for (const name in copy)
      if (isEntry ? !GENERATED_FIELDS.has(name) : name !== "kind" && name !== "decision")
        copy[name] = scrub(copy[name], name);
    return copy;
  };
  const copy = scrubMembers(entry, true);
  if ("proof" in entry && entry.proof) copy.proof = scrubbedProof(entry.proof, secrets);
  if (omitted > 0) copy.omitted = omitted;
  return copy as Entry;
}
