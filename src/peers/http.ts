// Converts between `fetch` and node:http, and reads responses within bounds.
import type http from "node:http";
import { Readable } from "node:stream";
import { gather } from "../lib/buffer-pool.ts";
import { Failure } from "../lib/errors.ts";
import { exchange } from "../lib/http.ts";
import { clip, oneLine } from "../lib/text.ts";
import type { Need } from "../protocol/compatibility.ts";
import { parseJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { proxyFor } from "../trust/proxy.ts";
import type { Fields } from "../trust/signature.ts";

export const MAX_ANSWER_BYTES = 4 * LIMITS.bodyBytes;

export interface Outgoing {
  method: string;
  url: URL;
  headers: Fields;
  body: Uint8Array;
  /** A chunk of a copy, which with its answer goes without a digest. */
  bare?: boolean;
  signal?: AbortSignal;
  /** It is not sent to a device that is too old for this. */
  needs?: Need;
  /** It is sent whatever the device's version, as an upgrade must be. */
  anyVersion?: boolean;
  /** Called before each copy is sent that the peer could accept. One that only asks for the epoch cannot run. */
  onSend?(): void;
  /** Called with the headers of each answer that the peer has signed, and the code of a refusal. */
  onAnswer?(headers: Fields, refused: string | undefined): void;
}

/** Node has already joined every repeated field but one. */
export const fieldsOf = ({ headers }: http.IncomingMessage): Fields =>
  ({ ...headers, ...(headers["set-cookie"] && { "set-cookie": headers["set-cookie"].join(", ") }) }) as Fields;

export function responseOf(incoming: http.IncomingMessage, body?: Uint8Array): Response {
  const status = incoming.statusCode ?? 502;
  const content = [204, 205, 304].includes(status) ? null : (body ?? (Readable.toWeb(incoming) as ReadableStream));
  return new Response(content as ReadableStream | Uint8Array<ArrayBuffer> | null, {
    status,
    headers: fieldsOf(incoming),
  });
}

export async function outgoingOf(input: string | URL | Request, init?: RequestInit): Promise<Outgoing> {
  const request = new Request(input, { ...init, signal: null });
  return {
    method: request.method,
    url: new URL(request.url),
    headers: Object.fromEntries(request.headers),
    body: typeof init?.body === "string" ? Buffer.from(init.body) : new Uint8Array(await request.arrayBuffer()),
    signal: init?.signal ?? (input instanceof Request ? input.signal : undefined),
  };
}

const proxyAgents = new Map<string, http.Agent>();

/** A `fetch` for a server that the operator configured, which follows no redirect. HTTPS goes through the operator's proxy. */
export const providerFetch: typeof fetch = async (input, init) => {
  const { url, body, ...options } = await outgoingOf(input, init);
  const proxy = (url.protocol === "https:" && proxyFor(url)?.href) || "";
  if (proxy && !proxyAgents.has(proxy)) {
    proxyAgents.set(proxy, new (await import("https-proxy-agent")).HttpsProxyAgent(proxy, { keepAlive: true }));
  }
  return responseOf(await exchange(url, { ...options, agent: proxyAgents.get(proxy) }, body));
};

export async function readBody(incoming: http.IncomingMessage, maxBytes = MAX_ANSWER_BYTES): Promise<Buffer> {
  const declared = Number(incoming.headers["content-length"]);
  if (declared <= maxBytes) return gather(incoming, declared);
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of incoming) {
    size += chunk.length;
    if (size > maxBytes) throw new Failure("answer_too_large", `The answer is over ${maxBytes} bytes.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export interface Problem {
  code: string;
  detail: string;
}

export function problemIn({ headers }: http.IncomingMessage, body: Buffer): Problem | undefined {
  if (!headers["content-type"]?.startsWith("application/problem+json")) return undefined;
  try {
    const { code, detail } = Object(parseJson(body));
    return { code: String(code), detail: oneLine(clip(String(detail), 1000)) };
  } catch {
    return undefined;
  }
}

export const refusal = (peer: string, { code, detail }: Problem, exit?: 1 | 3): Failure =>
  new Failure(code, `${peer} refused: ${detail}`, exit);
