// Sends a REST connector's requests: adds its credential, logs in where that takes a password, and waits out rate limits.
import { setTimeout as sleep } from "node:timers/promises";
import { attempt } from "../../lib/errors.ts";
import { Redactor } from "../../lib/redactor.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { MAX_MESSAGE_BYTES } from "../transport/messages.ts";
import type { Api } from "./api.ts";
import { encodedPairs, type Filled, fill, placesIn } from "./request.ts";

/** In all, for one request. Editors give up on a call after about 30 s. */
const MAX_WAIT_MS = 20_000;
const MAX_TRIES = 4;
/** However long a server asks for, it is tried again after this. */
const MAX_PAUSE_MS = 15 * 60_000;
const LOGIN_TIMEOUT_MS = 30_000;

/** A fault of the connector as a whole, and not of one call. Its message is a phrase that follows "It". */
export class RestFault extends Error {}

export interface Answer {
  status: number;
  headers: Headers;
  bytes: Buffer;
  /** The body went on past MAX_MESSAGE_BYTES. */
  isCut: boolean;
}

type Fields = Record<string, string>;

const withScheme = (header: string, value: string): string =>
  /^authorization$/i.test(header) && !/^\S+ \S/.test(value) ? `Bearer ${value}` : value;

export const fieldAt = (json: unknown, path: readonly string[]): unknown =>
  path.reduce((inner, key) => Object(inner)[key], json);

export const jsonOf = ({ bytes }: Answer): unknown => attempt(() => JSON.parse(bytes.toString()));

/** RFC 9110 section 10.2.3. A date is measured from the server's own, since the device's clock may be wrong. */
function retryAfterMs({ headers }: Answer): number | undefined {
  const given = headers.get("retry-after") ?? "";
  const ms = /^[\d.]+$/.test(given) ? Number(given) * 1000 : Date.parse(given) - Date.parse(headers.get("date") ?? "");
  return Number.isNaN(ms) ? undefined : Math.max(0, Math.min(ms, MAX_PAUSE_MS));
}

export class RestClient {
  /** Knows the credentials that are not stored secrets as they stand, such as the tokens of a login. */
  readonly redactor = new Redactor();
  readonly #headers: Fields = {};
  readonly #query: Fields = {};
  /** Those of the last login and the one before it, which may still be valid. */
  #tokens: string[][] = [];
  #login: Promise<Fields> | undefined;
  /** The server has asked for no request before this time. */
  #pausedUntil = 0;

  constructor(
    private readonly url: string,
    private readonly api: Api,
    /** The connector's `--env` and `--secret` values. */
    private readonly values: Fields,
    private readonly fetch: typeof globalThis.fetch,
  ) {
    const forLogin = api.basic ? ["username", "password"] : placesIn(api.login);
    for (const [name, value] of Object.entries(values)) {
      if (api.inQuery?.includes(name)) this.#query[name] = value;
      else if (!forLogin.includes(name)) this.#headers[name] = withScheme(name, value);
    }
    if (!api.basic) return;
    const credential = Buffer.from(`${values.username}:${values.password}`).toString("base64");
    this.#headers.authorization = `Basic ${credential}`;
    this.#hide([credential]);
  }

  /** After a 401 or a 429 the server has run nothing, so any request is safe to send again. */
  async send(request: Filled, signal: AbortSignal): Promise<Answer> {
    const url = new URL(request.url);
    for (const name of Object.keys(this.#query)) if (url.searchParams.has(name)) url.searchParams.delete(name);
    url.search = [url.search.slice(1), encodedPairs(this.#query)].filter(Boolean).join("&");
    const deadline = performance.now() + MAX_WAIT_MS;
    let mayLogInAgain = this.api.login !== undefined && this.#login !== undefined;
    for (let tries = 1; ; tries++) {
      const wait = this.#pausedUntil - performance.now();
      if (this.#pausedUntil > deadline && wait > 0)
        throw new Error(
          `it limits the rate of requests, and has not run this one. Try again in ${Math.ceil(wait / 1000)} s`,
        );
      if (wait > 0) await sleep(wait, undefined, { signal });
      this.#login ??= this.#logIn();
      const login = this.#login;
      const answer = await this.#exchange({ ...request, url }, { ...this.#headers, ...(await login) }, signal);
      const asked = retryAfterMs(answer);
      if (answer.status === 401 && mayLogInAgain) {
        mayLogInAgain = false;
        if (this.#login === login) this.#login = undefined;
      } else if (answer.status === 429 || (answer.status === 503 && request.method === "GET" && asked !== undefined)) {
        this.#pausedUntil = Math.max(this.#pausedUntil, performance.now() + (asked ?? 500 * 2 ** tries));
        if (tries >= MAX_TRIES) return answer;
      } else return answer;
    }
  }

  /** Returns the headers that it has won. Calls that arrive meanwhile share it, so none of them can cancel it. */
  async #logIn(): Promise<Fields> {
    const won: Fields = {};
    const cookies = new Map<string, string>();
    try {
      for (const step of this.api.login ?? []) {
        const request = fill(step.url ?? this.url, step, this.values);
        const own = step.url ? {} : { ...this.#headers, ...won };
        const answer = await this.#exchange(request, own, AbortSignal.timeout(LOGIN_TIMEOUT_MS));
        const what = `its login at ${step.path}`;
        if (answer.status >= 300)
          throw new RestFault(`refused ${what} (HTTP ${answer.status}). The operator can check its --env and --secret`);
        for (const [header, path] of Object.entries(step.sets)) {
          const token = fieldAt(jsonOf(answer), path.split("."));
          const keys = oneLine(clip(Object.keys(Object(jsonOf(answer))).join(", "), 200)) || "no JSON";
          if (typeof token !== "string") throw new RestFault(`answered ${what} with no ${path}, but with ${keys}`);
          won[header] = withScheme(header, token);
        }
        // Several of these headers arrive joined by commas.
        const set = step.url ? "" : (answer.headers.get("set-cookie") ?? "");
        for (const [, name = "", value = ""] of set.matchAll(/(?:^|,)\s*([^\s=;,]+)=([^;,]*)/g))
          cookies.set(name, value);
        // A check against cross-site requests wants the cookie, and under HTTPS a referrer on the same host.
        if (cookies.size > 0)
          Object.assign(won, { cookie: [...cookies].map((pair) => pair.join("=")).join("; "), referer: this.url });
      }
    } catch (error) {
      this.#login = undefined;
      throw error;
    }
    const tokens = Object.entries(won).flatMap(([name, value]) =>
      name === "referer" ? [] : value.replace(/^\S+ /, ""),
    );
    if (tokens.length > 0) this.#hide([...tokens, ...cookies.values()]);
    return won;
  }

  #hide(tokens: string[]): void {
    this.#tokens = [tokens, ...this.#tokens.slice(0, 1)];
    this.redactor.replaceSecrets(this.#tokens.flat().map((token) => ["login", token]));
  }

  /** It follows no redirect. The operator's headers replace any that an argument has set. */
  async #exchange({ method, url, headers, body }: Filled, own: Fields, signal: AbortSignal): Promise<Answer> {
    const sent = new Headers({ accept: "application/json, */*;q=0.5", "user-agent": "postern" });
    for (const [name, value] of [...Object.entries(headers), ...Object.entries(own)]) sent.set(name, value);
    const response = await this.fetch(url, { method, headers: sent, body, signal });
    const chunks: Uint8Array[] = [];
    let size = 0;
    for await (const chunk of response.body ?? []) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_MESSAGE_BYTES) break;
    }
    const bytes = Buffer.concat(chunks, Math.min(size, MAX_MESSAGE_BYTES));
    return { status: response.status, headers: response.headers, bytes, isCut: size > MAX_MESSAGE_BYTES };
  }
}
