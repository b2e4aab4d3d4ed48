import { attempt, Failure } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { parseScanned, scanJson } from "../protocol/json.ts";

/** A fault upstream, with the status that the relay answers with. */
export class UpstreamFault extends Failure {
  constructor(
    readonly status: number,
    code: string,
    message: string,
    /** `again`: a retry may succeed. `retryAfter` is in seconds. */
    readonly advice: { again?: boolean; retryAfter?: number } = {},
  ) {
    super(code, message);
  }

  /** Another model might not fail in this way. */
  get isOutage(): boolean {
    return this.status >= 429;
  }
}

type ErrorBody = { message?: unknown; code?: unknown; type?: unknown };

const OVERFLOW = /context[_ ](length|size|window)|maximum context|prompt is too long/i;

/** Seconds, from either form of Retry-After. */
function secondsIn(header: string | null): number | undefined {
  const seconds = /^\d+$/.test(header ?? "") ? Number(header) : (Date.parse(header ?? "") - Date.now()) / 1000;
  return Number.isNaN(seconds) ? undefined : Math.max(0, Math.ceil(seconds));
}

function errorIn(body: string): ErrorBody {
  const { error } = Object(attempt(() => parseScanned(scanJson(body))));
  return typeof error === "string" ? { message: error } : { message: body, ...error };
}

/** What an answer other than 200 means. `body` is already redacted. */
export function faultOf(
  model: string,
  viaPeer: boolean,
  { status, headers }: Pick<Response, "status" | "headers">,
  body: string,
): UpstreamFault {
  const { message, code, type } = errorIn(body);
  const detail = clip(String(message).trim(), 1000);
  const ownCode = typeof code === "string" && /^\w{1,64}$/.test(code) ? code : undefined;
  const retryAfter = secondsIn(headers.get("retry-after"));
  const fault = (status: number, code: string, text: string, again = false): UpstreamFault =>
    new UpstreamFault(status, code, text, { again, retryAfter });
  // Another postern has already retried, and its errors are already in this form.
  if (viaPeer) return fault(status, ownCode ?? "upstream_error", `The peer behind ${model} says: ${detail}`);
  if (status === 429) {
    const wait = retryAfter === undefined ? "" : ` Try again in ${retryAfter} s.`;
    return fault(429, "upstream_busy", `The model ${model} is over its rate limit: ${detail}${wait}`, true);
  }
  if (status < 500 && OVERFLOW.test(`${code} ${type} ${detail}`)) {
    const text = `The query is too long for the model ${model}. Send less. It says: ${detail}`;
    return new UpstreamFault(400, "context_length_exceeded", text);
  }
  if (status === 400 || status === 413 || status === 422) {
    return new UpstreamFault(400, ownCode ?? "upstream_refused", `The model ${model} refused the query: ${detail}`);
  }
  const check = { 401: "secret", 403: "secret", 404: "url and model" }[status];
  const next = check ? `\nThe operator can check its ${check} in the config.` : "";
  return fault(502, "upstream_error", `The model ${model} answered ${status}: ${detail}${next}`, status > 501);
}
