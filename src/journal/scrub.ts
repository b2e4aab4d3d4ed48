// Makes an entry fit to keep: no stored secret, no URL beyond its origin, and of a bounded size.
import querystring from "node:querystring";
import type { Secrets } from "../home/secrets.ts";
import type { Entry, Proof } from "./record.ts";

/** In bytes of JSON. Once an entry's texts have used the `budget`, each further one gets `late`. */
const MAX_OF_CALLER = { text: 512, budget: 2048, late: 48, items: 16 };
const MAX_OF_OPERATOR = { text: 4096, budget: 16_384, late: 120, items: 128 };
/** Enough for the longest chain of sub-grants with a few folders each. */
const MAX_PROOF_LENGTH = 4096;

/** The device's own words and digests. A secret that happens to be "denied" must not break a record. */
const OWN = new Set(["kind", "id", "parent", "keys", "arguments", "decision", "status", "proof"]);

/** A signed text with only the protocol's own lines: no query, and no header that could hold a credential. */
const PLAIN_BASE = new RegExp(
  `^(?:(?:${[
    '"@query": \\?',
    '"@(?:path|target-uri|request-target)": [^?\\n]*',
    '"(?:@method|@authority|@scheme|content-(?:digest|type|length))": .*',
    '"postern-(?:audience|epoch|grant|label|trace|chunk)": .*',
  ].join("|")})\\n)*"@signature-params": .*$`,
);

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

/** A signature holds only for its whole text, so the two are kept whole or not at all. */
function scrubbedProof(proof: Proof, secrets: Secrets): Proof {
  const { base } = proof;
  const isFit = base.length <= MAX_PROOF_LENGTH && PLAIN_BASE.test(base) && redact(base, secrets) === base;
  return isFit ? proof : { base: "", scrubbed: true };
}

/** A password or a key may stand in a URL's user name, path or query. */
function originOf(text: string): string {
  const url = URL.parse(text);
  return url?.href === `${url?.origin}/` ? text : url ? `${url.origin}/…` : "…";
}

/** JSON spells a control character in six bytes. */
const sizeOf = (text: string): number => Buffer.byteLength(JSON.stringify(text));

function clipped(text: string, maxBytes: number): string {
  if (text.length * 6 <= maxBytes) return text;
  let start = text.slice(0, maxBytes);
  while (sizeOf(start) > maxBytes) start = start.slice(0, Math.floor(start.length * 0.9));
  return start === text ? text : `${start}… (${text.length - start.length} more characters)`;
}

export function scrubbed(entry: Entry, secrets: Secrets): Entry {
  const max = "caller" in entry ? MAX_OF_CALLER : MAX_OF_OPERATOR;
  let { budget } = max;
  let omitted = 0;
  const fit = (value: unknown, name?: string): unknown => {
    if (typeof value === "string") {
      // Redacting comes first: clipping could cut a secret in two, and leave its start.
      const text = clipped(redact(name === "url" ? originOf(value) : value, secrets), budget > 0 ? max.text : max.late);
      budget -= sizeOf(text);
      return text;
    }
    if (typeof value !== "object" || value === null) return value;
    if (!Array.isArray(value)) return fitMembers(value, false);
    // Lists within lists would multiply.
    const items = budget > 0 || max === MAX_OF_OPERATOR ? max.items : 4;
    omitted += Math.max(0, value.length - items);
    return value.slice(0, items).map((item) => fit(item));
  };
  const fitMembers = (members: object, isEntry: boolean): Record<string, unknown> => {
    const copy: Record<string, unknown> = { ...members };
    for (const name in copy)
      if (isEntry ? !OWN.has(name) : name !== "kind" && name !== "decision") copy[name] = fit(copy[name], name);
    return copy;
  };
  const copy = fitMembers(entry, true);
  if (entry.kind === "call" && entry.proof) copy.proof = scrubbedProof(entry.proof, secrets);
  if (omitted > 0) copy.omitted = omitted;
  return copy as Entry;
}
