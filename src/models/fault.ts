// What a provider's error means, however it is spelled.
import { attempt, Failure } from "../lib/errors.ts";
import type { Redactor } from "../lib/redactor.ts";
import { clip } from "../lib/text.ts";
import { parseScanned, scanJson } from "../protocol/json.ts";
import { type Api, CHAT } from "./apis.ts";
import type { Json } from "./chunks.ts";

export interface Advice {
  /** Whether a retry may succeed. Absent if that is not known. */
  again?: boolean;
  /** In seconds. */
  retryAfter?: number;
  /** Another postern has already retried. */
  retried?: boolean;
}

/** A fault upstream, with the status that the relay answers with. */
export class UpstreamFault extends Failure {
  constructor(
    readonly status: number,
    code: string,
    message: string,
    readonly advice: Advice = {},
  ) {
    super(code, message);
  }

  /** Another model might not fail in this way. */
  get isOutage(): boolean {
    return this.status >= 429;
  }
}

/** Who was asked, and by which API. */
export interface Asked {
  name: string;
  viaPeer: boolean;
  api: Api;
}

type ErrorBody = { message?: unknown; code?: unknown; type?: unknown; details?: unknown };

const OVERFLOW = /context[_ ](length|size|window)|maximum context|prompt is too long/i;
/** A 429 that no wait mends. */
const OUT_OF_CREDIT = /insufficient_quota|credit_balance|spend_limit|billing/;

/** For an error that comes inside a 200, and so names its kind but has no status. */
const STATUS_OF_KIND: [RegExp, number][] = [
  [/rate_limit|insufficient_quota/, 429],
  [/overloaded/, 529],
  [/authentication|invalid_api_key/, 401],
  [/permission/, 403],
  [/invalid_|context_length|too_large/, 400],
];

/** Seconds to wait, from OpenAI's and Azure's header, either form of Retry-After, or Google's RetryInfo. */
function secondsToWait(headers: Headers, { details }: ErrorBody): number | undefined {
  const header = headers.get("retry-after") ?? "";
  const seconds = [
    Number.parseFloat(headers.get("retry-after-ms") ?? "") / 1000,
    /^[\d.]+$/.test(header) ? Number(header) : (Date.parse(header) - Date.now()) / 1000,
    ...[details].flat().map((detail) => Number.parseFloat(Object(detail).retryDelay)),
  ].find(Number.isFinite);
  return seconds === undefined ? undefined : Math.max(0, Math.ceil(seconds));
}

/** Google puts its error in an array, and some servers put the error's members at the top. */
function errorIn(body: string): ErrorBody {
  const top = Object([attempt(() => parseScanned(scanJson(body)))].flat()[0]);
  const { error = top } = top;
  const found: ErrorBody = typeof error === "string" ? { message: error } : { ...error };
  const { message = body } = found;
  // OpenRouter's own message is general, and the provider's is beside it.
  const inner = error?.metadata?.raw;
  const words = [message, inner].flatMap((one) => (typeof one === "string" ? one : one ? JSON.stringify(one) : []));
  return { ...found, message: words.join(" ") };
}

export const routeMissing = ({ name, api }: Asked, detail: string): UpstreamFault =>
  new UpstreamFault(
    400,
    "route_unsupported",
    `The server of the model ${name} does not serve /v1${api.route}, and postern translates no API into another. ` +
      `Use a model whose server does, or have the operator check its url. It says: ${detail}`,
  );

/** What an answer other than 200 means. `body` is already redacted. */
export function faultOf(
  asked: Asked,
  { status, headers }: Pick<Response, "status" | "headers">,
  body: string,
): UpstreamFault {
  const [{ name: model, viaPeer, api }, error] = [asked, errorIn(body)];
  const { message, code, type } = error;
  const detail = clip(String(message).trim(), 1000);
  const ownCode = typeof code === "string" && /^\w{1,64}$/.test(code) ? code : undefined;
  const retryAfter = secondsToWait(headers, error);
  const told = { true: true, false: false }[headers.get("x-should-retry") ?? ""];
  const fault = (status: number, code: string, text: string, again?: boolean): UpstreamFault =>
    new UpstreamFault(status, code, text, { again: told ?? again, retryAfter, retried: viaPeer });
  // Another postern's errors are already in this form.
  if (viaPeer) return fault(status, ownCode ?? "upstream_error", `The peer behind ${model} says: ${detail}`);
  if (status === 402 || (status === 429 && OUT_OF_CREDIT.test(`${code} ${type}`))) {
    const text = `The account behind the model ${model} is out of credit, which only its owner can mend. It says: ${detail}`;
    return fault(429, "insufficient_quota", text, false);
  }
  if (status === 429) {
    const wait = retryAfter === undefined ? "" : ` Try again in ${retryAfter} s.`;
    return fault(429, "upstream_busy", `The model ${model} is over its rate limit: ${detail}${wait}`, true);
  }
  if (OVERFLOW.test(`${code} ${type} ${detail}`) && status <= 500) {
    const text = `The query is too long for the model ${model}. Send less. It says: ${detail}`;
    return new UpstreamFault(400, "context_length_exceeded", text);
  }
  if (status === 400 || status === 413 || status === 422) {
    return new UpstreamFault(400, ownCode ?? "upstream_refused", `The model ${model} refused the query: ${detail}`);
  }
  const lacksRoute = status === 405 || status === 501 || (status === 404 && !/model|\bid\b/i.test(`${code} ${detail}`));
  if (lacksRoute && api !== CHAT) return routeMissing(asked, detail || `status ${status}`);
  const check = { 401: "secret", 403: "secret", 404: "url and model" }[status] ?? (status < 400 && "url");
  const next = check ? `\nThe operator can check its ${check} in the config.` : "";
  const again = status === 408 || status === 409 || (status >= 500 && status !== 501);
  return fault(502, "upstream_error", `The model ${model} answered ${status}: ${detail}${next}`, again);
}

/** The fault that an answer or an event reports although it came with a 200, if any. */
export function faultWithin(asked: Asked, event: Json, headers: Headers, secrets: Redactor): UpstreamFault | undefined {
  const error = event.error || Object(event.response).error || (event.type === "error" && event);
  if (!error && event.type !== "response.failed") return undefined;
  const { code, type, status } = Object(error);
  const given = [code, status].map(Number).find((number) => Number.isInteger(number) && number >= 400 && number < 600);
  const meant = given ?? STATUS_OF_KIND.find(([kind]) => kind.test(`${code} ${type}`))?.[1] ?? 502;
  return faultOf(
    asked,
    { status: meant, headers },
    JSON.stringify(secrets.redactJson({ error: error || "Its response failed." })),
  );
}
