// One GET, with its redirects.
import type { IncomingMessage } from "node:http";
import { pipeline, type Readable } from "node:stream";
import zlib from "node:zlib";
import type { HostSecret } from "../home/config/schema.ts";
import type { Secrets } from "../home/secrets.ts";
import { codeOf, Failure } from "../lib/errors.ts";
import { portOf } from "../lib/http.ts";
import { type CallContext, Denied, type EffectVerdict } from "../trust/effects.ts";
import { grantsByName, isLoopback, reach, ruleFor } from "../trust/hosts.ts";
import type { Caller, Scope } from "../trust/scope.ts";
import type { Connect } from "./connection.ts";
import { entryFor, headerOf } from "./credentials/entries.ts";
import type { Egress } from "./egress.ts";
import type { FoundUrls } from "./found.ts";
import { requestOver } from "./request.ts";
import { unreachable } from "./unreachable.ts";

/** After decompression. */
export const MAX_BYTES = 5 * 1024 * 1024;
const MAX_URL_LENGTH = 4096;
const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const HEADERS = {
  "user-agent": "postern",
  accept: "text/markdown, text/html;q=0.9, */*;q=0.8",
  "accept-encoding": "gzip, br",
};

/** What a download needs of the device. */
export interface Web {
  egress: Egress;
  secrets: Secrets;
  hostSecrets(): readonly HostSecret[];
  found?: FoundUrls;
}

/** A request that was answered. */
export interface Hop {
  effect: Connect;
  verdict: EffectVerdict;
}

export interface Download {
  /** After redirects. */
  url: URL;
  hops: Hop[];
  status: number;
  type: string | undefined;
  body: Buffer;
  /** The body went on past MAX_BYTES. */
  cut: boolean;
}

export const fetchEffect = (url: URL): Connect => ({
  kind: "connect",
  via: "fetch",
  host: url.hostname,
  port: portOf(url),
  url: url.href,
});

/** As `fetchEffect`, but a loopback port on which the caller's own command listens means that server. */
export async function localFetchEffect(
  { egress, found }: Pick<Web, "egress" | "found">,
  caller: Caller,
  scope: Scope,
  url: URL,
): Promise<Connect> {
  const effect: Connect = { ...fetchEffect(url), ...(found?.has(caller.root, url) && { found: true }) };
  const isLocal = (isLoopback(effect.host) || effect.host === "0.0.0.0") && !grantsByName(scope.hosts, effect);
  return isLocal && (await egress.sandboxServing(caller, effect.port)) ? { ...effect, inSandbox: true } : effect;
}

/** The URL to request, or what is wrong with it. */
export function webUrl(text: string, base?: URL): URL | string {
  const url = URL.parse(text, base?.href);
  if (url?.protocol !== "http:" && url?.protocol !== "https:")
    return "is not a URL that starts with http:// or https://";
  if (url.username || url.password) return "holds a user name or password; the operator can bind a secret to the host";
  url.hash = "";
  return url.href.length > MAX_URL_LENGTH ? `is longer than ${MAX_URL_LENGTH} characters` : url;
}

export async function download(web: Web, call: CallContext, first: URL, signal: AbortSignal): Promise<Download> {
  const hops: Hop[] = [];
  for (let url = first; hops.length <= MAX_REDIRECTS; ) {
    // No other host may redirect into the sandbox.
    const isLocal = hops.every(({ effect }) => effect.inSandbox);
    const effect = isLocal
      ? await localFetchEffect(web, call.caller, call.callerState().scope, url)
      : { ...fetchEffect(url), found: hops[0]?.effect.found };
    signal.throwIfAborted();
    const connection = web.egress.begin(call, effect);
    const stop = (): void => connection.close(signal.reason);
    signal.addEventListener("abort", stop);
    try {
      const opened = await web.egress.open(connection, url.protocol === "https:" ? "https:" : "http:");
      const headers = { ...HEADERS, ...boundSecret(web, call, url) };
      const response = await requestOver(connection, opened, { url, headers });
      hops.push({ effect: connection.effect, verdict: opened.verdict });
      const { statusCode: status = 0, headers: answer } = response;
      if (REDIRECTS.includes(status) && answer.location) url = redirected(web, url, answer.location);
      else {
        const body = await bodyOf(response);
        // A body without a declared length looks complete when the connection is cut.
        connection.signal.throwIfAborted();
        return { url, hops, status, type: answer["content-type"], ...body };
      }
    } catch (error) {
      const fault = unreachable(connection.effect, connection.signal.reason ?? error);
      if (url === first || !(fault instanceof Denied)) throw fault;
      throw new Denied({ ...fault.denial, reason: `${first.host} redirects, and ${fault.denial.reason}` });
    } finally {
      signal.removeEventListener("abort", stop);
      connection.close();
    }
  }
  const advice = "The page may need cookies, which web_fetch does not keep.";
  throw new Failure("too_many_redirects", `${first.host} redirects more than ${MAX_REDIRECTS} times. ${advice}`);
}

/**
 * The header with the operator's secret for this URL. It is chosen for each request, so no redirect carries it.
 * `*` in a grant does not unlock it.
 */
function boundSecret({ secrets, hostSecrets }: Web, call: CallContext, url: URL): Record<string, string> {
  const bound = entryFor(hostSecrets(), url);
  if (!bound || call.callerState().scope.hosts.some((list) => reach(list, fetchEffect(url)) !== "name")) return {};
  if (bound.user !== undefined) secrets.redactAsBasic(bound.secret, bound.user);
  return headerOf(bound, secrets.get(bound.secret));
}

function redirected({ secrets }: Web, from: URL, header: string): URL {
  // Node reads a header as Latin-1, and browsers read this one as UTF-8.
  const location = Buffer.from(header, "latin1").toString();
  const refusal = (why: string): Failure =>
    new Failure("redirect_refused", `${ruleFor(from.hostname, portOf(from))} redirects to an address that ${why}.`);
  const url = webUrl(location, from);
  if (typeof url === "string") throw refusal(url);
  if (url.origin !== from.origin && secrets.redact(location) !== location) throw refusal("holds a stored secret");
  return url;
}

async function bodyOf(response: IncomingMessage): Promise<Pick<Download, "body" | "cut">> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of decompressed(response)) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_BYTES) break;
    }
  } catch (error) {
    if (!/^Z_|^ERR__?(BROTLI|ERROR)/.test(codeOf(error) ?? "")) throw error;
    throw new Failure("page_damaged", "The server's compressed answer is damaged. Try again.");
  }
  return { body: Buffer.concat(chunks, Math.min(size, MAX_BYTES)), cut: size > MAX_BYTES };
}

export function decompressed(response: IncomingMessage): Readable {
  const coding = response.headers["content-encoding"]?.toLowerCase() ?? "";
  if (response.headers["content-length"] === "0") return response;
  if (/^(zstd|compress|x-compress)$|,/.test(coding)) {
    const next = "Download it with curl in shell_exec, if your grant names the host.";
    throw new Failure("not_text", `The server compressed its answer in a way that was not asked for. ${next}`);
  }
  if (!/^(br|(x-)?gzip|deflate)$/.test(coding)) return response;
  return pipeline(response, coding === "br" ? zlib.createBrotliDecompress() : zlib.createUnzip(), () => {});
}
