// An OAuth issuer's signing keys, found through its metadata (RFC 8414, or OpenID Connect Discovery).
import * as z from "zod";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { clip, oneLine } from "../lib/text.ts";
import { isLoopback } from "../trust/hosts.ts";
import { providerFetch } from "./http.ts";

const TIMEOUT_MS = 10_000;
const MAX_DOCUMENT_BYTES = 256 * 1024;

const metadataSchema = z.object({ issuer: z.string(), jwks_uri: z.url() });
const keySetSchema = z.object({ keys: z.array(z.looseObject({ kty: z.string() })) });

export type KeySet = z.infer<typeof keySetSchema>;

/** Undefined if the URL has no such document. */
async function documentAt<T>(url: string, schema: z.ZodType<T>, signal: AbortSignal): Promise<T | undefined> {
  const response = await providerFetch(url, { headers: { accept: "application/json" }, signal });
  if (!response.ok) return void (await response.body?.cancel());
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of response.body ?? []) {
    size += chunk.length;
    if (size > MAX_DOCUMENT_BYTES) throw new Error(`${url} is over ${MAX_DOCUMENT_BYTES >> 10} KiB`);
    chunks.push(chunk);
  }
  return schema.safeParse(attempt(() => JSON.parse(Buffer.concat(chunks).toString()))).data;
}

async function discoverKeys(issuer: string, signal: AbortSignal): Promise<KeySet> {
  const { origin, pathname, hostname } = new URL(issuer);
  const path = pathname.replace(/\/$/, "");
  const metadata =
    (await documentAt(`${origin}${path}/.well-known/openid-configuration`, metadataSchema, signal)) ??
    (await documentAt(`${origin}/.well-known/oauth-authorization-server${path}`, metadataSchema, signal));
  if (!metadata) throw new Error("it publishes no metadata with a jwks_uri");
  if (metadata.issuer !== issuer) throw new Error(`it calls itself "${metadata.issuer}", and the config must too`);
  const keys = new URL(metadata.jwks_uri);
  // Whoever can replace the keys on their way here can sign as any subject.
  if (keys.protocol !== "https:" && !(isLoopback(hostname) && isLoopback(keys.hostname)))
    throw new Error(`its keys are at ${keys}, which is not https`);
  const keySet = await documentAt(keys.href, keySetSchema, signal);
  if (!keySet) throw new Error(`there is no key set at ${keys}`);
  return keySet;
}

/** Fails with `issuer_unreachable`. */
export const fetchIssuerKeys = (issuer: string): Promise<KeySet> =>
  discoverKeys(issuer, AbortSignal.timeout(TIMEOUT_MS)).catch((error) => {
    const why = clip(oneLine(messageOf(error)), 300);
    throw new Failure("issuer_unreachable", `The keys of ${issuer} cannot be fetched: ${why}.`);
  });
