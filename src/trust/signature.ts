// postern's profile of HTTP Message Signatures (RFC 9421) and Content-Digest (RFC 9530).
import crypto, { type KeyObject } from "node:crypto";
import {
  type Dictionary,
  type InnerList,
  type Item,
  isInnerList,
  parseDictionary,
  serializeItem,
  serializeParameters,
} from "structured-headers";
import { Failure } from "../lib/errors.ts";
import type { Identity } from "./keys.ts";

export const SIGNATURE_TAG = "postern-1";
const LABEL = "postern";
const REQUEST_COMPONENTS = ["@method", "@path", "@query", "content-digest", "postern-audience", "postern-epoch"];

/** Header fields by lower-case name. */
export type Fields = Record<string, string>;

export interface RequestHead {
  method: string;
  url: URL;
  headers: Fields;
}

interface ResponseHead {
  status: number;
  headers: Fields;
  request: RequestHead;
}

type Head = RequestHead | ResponseHead;

/** A signature as it was sent, not yet verified. `base` is the text that it claims to sign. */
export interface Claim {
  keyid: string;
  nonce: string | undefined;
  base: string;
  signature: Buffer;
}

const invalid = (why: string): Failure => new Failure("signature_invalid", `The signature does not hold: ${why}.`, 3);

const contentDigest = (body: Uint8Array): string => `sha-256=:${crypto.hash("sha256", body, "base64")}:`;

/** Adds the digest and the signature to a request that already has its `Postern-*` headers. A copy's bare chunk has no `body`. */
export function signRequest(signer: Identity, request: RequestHead, body: Uint8Array | undefined, nonce: string): void {
  if (body) request.headers["content-digest"] = contentDigest(body);
  sign(signer, request, required(request, !body), `;nonce="${nonce}"`);
}

/** Adds the digest and the signature to a response. A stream or a bare chunk has no `body`. */
export function signResponse(signer: Identity, response: ResponseHead, body: Uint8Array | undefined): void {
  if (body) response.headers["content-digest"] = contentDigest(body);
  sign(signer, response, required(response, !body), "");
}

function sign(signer: Identity, head: Head, components: Item[], nonce: string): void {
  const created = Math.floor(Date.now() / 1000);
  const names = components.map(nameOf);
  const params = `(${names.join(" ")});created=${created}${nonce};keyid="${signer.jwk.kid}";tag="${SIGNATURE_TAG}"`;
  const signature = crypto.sign(
    null,
    Buffer.from(baseOf(head, components, names, params), "latin1"),
    signer.privateKey,
  );
  head.headers["signature-input"] = `${LABEL}=${params}`;
  head.headers.signature = `${LABEL}=:${signature.toString("base64")}:`;
}

const plain = (name: string): Item => [name, new Map()];
/** Binds a response to the request that it answers. */
const REQUEST_INPUT: Item = ["signature-input", new Map([["req", true]])];

/** Each message names a dozen components several times, and nearly all are words that need no escape. */
const nameOf = (item: Item): string =>
  item[1].size === 0 && typeof item[0] === "string" && /^[\w@-]+$/.test(item[0]) ? `"${item[0]}"` : serializeItem(item);

/** The components that a message's signature must cover. */
function required(head: Head, undigested: boolean): Item[] {
  const own = Object.keys(head.headers).filter((name) => name.startsWith("postern-"));
  const items =
    "status" in head
      ? [plain("@status"), REQUEST_INPUT, ...own.map(plain), plain("content-digest")]
      : [...REQUEST_COMPONENTS, ...own.filter((name) => !REQUEST_COMPONENTS.includes(name))].map(plain);
  return undigested ? items.filter(([name]) => name !== "content-digest") : items;
}

/** Reads a message's signature, and checks that it covers all that it must. */
export function claimOf(head: Head, undigested = false): Claim {
  const input = dictionary(head.headers, "signature-input").get(LABEL);
  const signature = dictionary(head.headers, "signature").get(LABEL)?.[0];
  if (!input && !signature) throw new Failure("signature_missing", `There is no signature labelled "${LABEL}".`, 3);
  if (!input || !isInnerList(input) || !(signature instanceof ArrayBuffer)) {
    throw invalid(`Signature-Input and Signature must each have a well-formed member "${LABEL}"`);
  }
  const [components, params]: InnerList = input;
  const names = components.map(nameOf);
  if (new Set(names).size < names.length) throw invalid("it names a component twice");
  const missing = required(head, undigested)
    .map(nameOf)
    .find((name) => !names.includes(name));
  if (missing) throw invalid(`it must cover ${missing}`);
  const [keyid, nonce] = [params.get("keyid"), params.get("nonce")];
  if (typeof keyid !== "string") throw invalid("it needs a keyid");
  if (params.get("tag") !== SIGNATURE_TAG) throw invalid(`its tag must be "${SIGNATURE_TAG}"`);
  if ((params.get("alg") ?? "ed25519") !== "ed25519") throw invalid('its alg must be "ed25519"');
  if (!("status" in head) && (typeof nonce !== "string" || nonce === "")) throw invalid("it needs a nonce");
  return {
    keyid,
    nonce: typeof nonce === "string" ? nonce : undefined,
    base: baseOf(head, components, names, `(${names.join(" ")})${serializeParameters(params)}`),
    signature: Buffer.from(signature),
  };
}

type Proof = Pick<Claim, "base" | "signature">;

const FORGED = "it was not made by the pinned key over this message";

export function verifyClaim({ base, signature }: Proof, key: KeyObject): void {
  if (!crypto.verify(null, Buffer.from(base, "latin1"), key, signature)) throw invalid(FORGED);
}

/** As `verifyClaim`, on Node's thread pool, which leaves the main thread free for other requests. */
export const verifyClaimAsync = ({ base, signature }: Proof, key: KeyObject): Promise<void> =>
  new Promise((resolve, reject) => {
    crypto.verify(null, Buffer.from(base, "latin1"), key, signature, (_, valid) =>
      valid ? resolve() : reject(invalid(FORGED)),
    );
  });

/** Takes the body, or its `contentDigest`. */
export function verifyDigest(headers: Fields, body: Uint8Array | string): void {
  const expected = typeof body === "string" ? body : contentDigest(body);
  if (headers["content-digest"] === expected) return;
  const sent = dictionary(headers, "content-digest").get("sha-256")?.[0];
  if (!(sent instanceof ArrayBuffer) || `sha-256=:${Buffer.from(sent).toString("base64")}:` !== expected) {
    throw invalid("Content-Digest is not the sha-256 of the body");
  }
}

function dictionary(headers: Fields, name: string): Dictionary {
  try {
    return parseDictionary(headers[name] ?? "");
  } catch {
    throw invalid(`${name} is not a structured dictionary (RFC 9651)`);
  }
}

/** RFC 9421, section 2.5. */
function baseOf(head: Head, components: Item[], names: string[], params: string): string {
  const lines = components.map((component, index) => {
    const value = componentValue(head, component);
    if (value === undefined) throw invalid(`it covers ${names[index]}, which is absent or not supported`);
    return `${names[index]}: ${value}\n`;
  });
  return `${lines.join("")}"@signature-params": ${params}`;
}

function componentValue(head: Head, [name, params]: Item): string | undefined {
  const ofRequest = "status" in head && params.get("req") === true;
  if (typeof name !== "string" || params.size > Number(ofRequest)) return undefined;
  const from = ofRequest ? head.request : head;
  if (!name.startsWith("@")) return Object.hasOwn(from.headers, name) ? from.headers[name] : undefined;
  if ("status" in from) return name === "@status" ? String(from.status) : undefined;
  return DERIVED[name]?.(from);
}

/** RFC 9421, section 2.2. */
const DERIVED: Record<string, (request: RequestHead) => string> = {
  "@method": ({ method }) => method,
  "@path": ({ url }) => url.pathname,
  "@query": ({ url }) => url.search || "?",
  "@authority": ({ url }) => url.host,
  "@scheme": ({ url }) => url.protocol.slice(0, -1),
  "@target-uri": ({ url }) => url.href,
  "@request-target": ({ url }) => url.pathname + url.search,
};
