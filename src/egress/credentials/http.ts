// An HTTP request that gets a stored credential: what it does, and what of its answer reaches the command.
import type http from "node:http";
import type { HostSecret } from "../../home/config/schema.ts";
import { Failure } from "../../lib/errors.ts";
import { Redactor, StreamRedactor } from "../../lib/redactor.ts";
import { decompressed } from "../download.ts";
import { headerOf } from "./entries.ts";
import { PUSH, type Use } from "./use.ts";

/** Some servers take the method from one of these headers, and CGI reads `_` as `-`. */
const METHOD_OVERRIDE = /^x[-_](http[-_])?method([-_]override)?$/;
const READABLE_CODING = /^(identity|br|(x-)?gzip|deflate)?$/i;

/** A push is known by its first request, so that git stops there and shows the refusal. See gitprotocol-http(5). */
export function useOf(url: URL, { method = "GET", headers }: http.IncomingMessage): Use {
  const [, repository = "", request] = /^(.*)\/(info\/refs|git-(?:upload|receive)-pack)$/.exec(url.pathname) ?? [];
  const git = (name: string, isRead: boolean): Use => ({ method: name, url: new URL(url.origin + repository), isRead });
  if (Object.keys(headers).some((name) => METHOD_OVERRIDE.test(name))) return { method: `${method} (overridden)`, url };
  if (method === "GET" && request === "info/refs" && url.search === "?service=git-receive-pack")
    return git(PUSH, false);
  const isService = request?.startsWith("git-") === true && !url.search;
  if (method === "POST" && isService && headers["content-type"] === `application/x-${request}-request`)
    return request === "git-upload-pack" ? git("git fetch", true) : git(PUSH, false);
  return { method, url, isRead: method === "GET" || method === "HEAD" };
}

export class HttpSecret {
  /** To be added to the request, over the command's own. */
  readonly headers: Record<string, string>;
  readonly #redactor: Redactor;

  constructor(
    private readonly entry: HostSecret,
    value: string,
    given: http.IncomingHttpHeaders,
  ) {
    // The answer must be searched, so it may be compressed only as a whole, and only in a way that can be undone here.
    const gzip = /\bgzip\b/.test(String(given["accept-encoding"])) && given.range === undefined;
    this.headers = { ...headerOf(entry, value), "accept-encoding": gzip ? "gzip" : "identity" };
    const values = entry.user === undefined ? [value] : [value, `${entry.user}:${value}`];
    this.#redactor = new Redactor(values.map((each) => [entry.secret, each]));
  }

  /** The answer without any echo of the secret. `command` is told if the server refused it, or if bytes were changed. */
  clean(
    answer: http.IncomingMessage,
    method: string | undefined,
    command: { refused(text: string): void },
  ): { headers: http.IncomingHttpHeaders; body: AsyncIterable<Buffer> } {
    const { url, secret, user } = this.entry;
    // A session cookie would be a credential in the sandbox.
    const { "set-cookie": _, "transfer-encoding": framing = "chunked", ...kept } = answer.headers;
    const headers = this.#redactor.redactJson(kept);
    for (const name of Object.keys(headers)) if (name.includes("[")) delete headers[name];
    if (answer.statusCode === 401) {
      const basic = user === undefined && /\bbasic\b/i.test(headers["www-authenticate"] ?? "");
      const next = basic
        ? 'It asks for Basic credentials, so the operator must give that entry of "hostSecrets" a "user".'
        : `The operator can store another with: postern secret set ${secret}`;
      command.refused(`${url} did not accept the stored secret ${secret} (401). ${next}`);
    }
    if (method === "HEAD" || answer.statusCode === 304) return { headers, body: answer };
    if (!READABLE_CODING.test(headers["content-encoding"] ?? "") || framing.toLowerCase() !== "chunked") {
      const why = "in a way that was not asked for, so it cannot be searched for the secret";
      throw new Failure("answer_unreadable", `${url} compressed its answer ${why}. Have the server send it plain.`);
    }
    const stream = new StreamRedactor(this.#redactor);
    async function* body(): AsyncGenerator<Buffer> {
      for await (const chunk of decompressed(answer)) yield stream.push(chunk);
      const rest = stream.end();
      if (stream.changed) command.refused(`An answer from ${url} held the secret ${secret}, which was redacted.`);
      yield rest;
    }
    const { "content-length": _length, "content-encoding": _coding, ...rest } = headers;
    return { headers: rest, body: body() };
  }
}
