import { STATUS_CODES } from "node:http";

/** A refusal, as RFC 9457 has it. */
export const problem = (status: number, code: string, detail: string, headers: Record<string, string> = {}): Response =>
  new Response(JSON.stringify({ title: STATUS_CODES[status], status, code, detail }), {
    status,
    headers: { "content-type": "application/problem+json", ...headers },
  });

export const HUB_OFFLINE = "the device is offline: it has no link to the hub";
