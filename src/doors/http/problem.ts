import { STATUS_CODES } from "node:http";
import { LIMITS } from "../../protocol/limits.ts";

/** A refusal, as RFC 9457 problem details. */
export const problem = (status: number, code: string, detail: string, headers: Record<string, string> = {}): Response =>
  new Response(JSON.stringify({ title: STATUS_CODES[status], status, code, detail }), {
    status,
    headers: { "content-type": "application/problem+json", ...headers },
  });

export const TOO_LARGE = `The body is over ${LIMITS.bodyBytes >> 20} MiB. Send less at a time.`;

export const HUB_OFFLINE = "the device is offline: it has no link to the hub";
