// Asks the operator's search provider, and gives its results one shape.
import * as z from "zod";
import type { SearchConfig } from "../home/config/schema.ts";
import type { Secrets } from "../home/secrets.ts";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { clip, oneLine } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import { parseJson } from "../protocol/json.ts";
import { webUrl } from "./download.ts";

const MAX_RESULTS = 8;
const MAX_TITLE_CHARACTERS = 200;
const MAX_EXCERPT_CHARACTERS = 500;
const MAX_URL_CHARACTERS = 1000;
const MAX_ANSWER_BYTES = 2 * 2 ** 20;
const TIMEOUT_S = 20;

export interface SearchResult {
  title: string;
  url: string;
  excerpt: string;
}

interface Provider {
  /** Its address, unless the config has one. */
  base?: string;
  request(
    query: string,
    key?: string,
  ): { path: string; query?: Record<string, string>; headers: Record<string, string>; json?: object };
  /** Turns its answer into results, or into why it has none. */
  answer: z.ZodType<SearchResult[] | string>;
}

const words = z.string().catch("");
const page = z.object({ title: words, url: words });

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', "#x27": "'", "#39": "'" };
const unescaped = (html: string): string =>
  html.replace(/&(amp|lt|gt|quot|#x27|#39);/g, (_, name) => ENTITIES[name] ?? "");

const PROVIDERS: Record<SearchConfig["provider"], Provider> = {
  searxng: {
    // SearXNG has no keys, but a proxy in front of it may want one.
    request: (q, key) => ({
      path: "/search",
      query: { q, format: "json" },
      headers: { ...(key && { authorization: `Bearer ${key}` }) },
    }),
    answer: z
      .object({
        results: z.array(page.extend({ content: words })),
        unresponsive_engines: z.array(z.unknown()).default([]),
      })
      .transform(({ results, unresponsive_engines: { length: failed } }) =>
        results.length === 0 && failed > 0
          ? `found nothing, and ${failed} of its engines did not answer. Try again later, or with other words`
          : results.map(({ content, ...result }) => ({ ...result, excerpt: content })),
      ),
  },
  brave: {
    base: "https://api.search.brave.com",
    request: (q, key = "") => ({
      path: "/res/v1/web/search",
      query: { q, count: String(MAX_RESULTS), result_filter: "web", text_decorations: "false" },
      headers: { "x-subscription-token": key },
    }),
    answer: z
      .object({
        type: z.string().optional(),
        web: z.object({ results: z.array(page.extend({ description: words })) }).nullish(),
      })
      // With no results, it leaves `web` out.
      .refine(({ type, web }) => web || type === "search")
      .transform(({ web }) =>
        (web?.results ?? []).map(({ title, url, description }) => ({
          title: unescaped(title),
          url,
          excerpt: unescaped(description),
        })),
      ),
  },
  exa: {
    base: "https://api.exa.ai",
    request: (query, key = "") => ({
      path: "/search",
      headers: { "x-api-key": key, "content-type": "application/json" },
      json: { query, numResults: MAX_RESULTS, contents: { highlights: { maxCharacters: MAX_EXCERPT_CHARACTERS } } },
    }),
    answer: z
      .object({ results: z.array(page.extend({ highlights: z.array(words).catch([]), text: words })) })
      .transform(({ results }) =>
        results.map(({ highlights, text, ...result }) => ({ ...result, excerpt: highlights.join(" … ") || text })),
      ),
  },
};

export const providerUrl = ({ provider, url }: SearchConfig): URL => new URL(url ?? PROVIDERS[provider].base ?? "");

/** An error's body is not shown: it may repeat the key, or hold a stranger's text. */
function refusalOf({ provider, secret }: SearchConfig, status: number): string {
  if (provider === "searxng" && status === 403)
    return "The operator must add json to search.formats in SearXNG's settings.yml.";
  if (status === 429) return "It limits how often it is asked. Try again later.";
  if (status === 402) return "The operator's account there is out of credit.";
  if (status >= 500) return "Try again later.";
  // Brave answers 422 both to a wrong key and to a query of more than 50 words.
  if (secret && [401, 403, 422].includes(status))
    return `${status === 422 ? "Try a shorter query. " : ""}If the key is wrong, the operator can run: postern secret set ${secret}`;
  return 'The operator can check "search" in the config.';
}

async function bodyOf({ body }: Response): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body ?? []) {
    size += chunk.length;
    if (size > MAX_ANSWER_BYTES) throw new Error(`its answer is over ${MAX_ANSWER_BYTES / 2 ** 20} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export interface SearchDeps {
  secrets: Secrets;
  /** It must follow no redirect, which would take the key along. */
  fetch: typeof fetch;
}

export async function search(
  { secrets, fetch }: SearchDeps,
  config: SearchConfig,
  words: string,
  cancel: AbortSignal,
): Promise<SearchResult[]> {
  const [provider, url] = [PROVIDERS[config.provider], providerUrl(config)];
  const failure = (what: string): Failure => new Failure("search_failed", `The search provider at ${url.host} ${what}`);
  const { path, query, headers, json } = provider.request(words, config.secret && secrets.get(config.secret));
  if (!url.pathname.endsWith(path)) url.pathname = url.pathname.replace(/\/$/, "") + path;
  for (const [name, value] of Object.entries(query ?? {})) url.searchParams.set(name, value);
  const { status, body } = await withTimeout(TIMEOUT_S * 1000, cancel, async (signal) => {
    try {
      const response = await fetch(url, {
        method: json ? "POST" : "GET",
        headers: { accept: "application/json", "user-agent": "postern", ...headers },
        body: json && JSON.stringify(json),
        signal,
      });
      return { status: response.status, body: await bodyOf(response) };
    } catch (error) {
      const why = signal.aborted ? `no answer in ${TIMEOUT_S} s` : secrets.redact(messageOf(error));
      throw failure(`failed (${why}). Try again, or ask the operator to check "search" in the config.`);
    }
  });
  if (status !== 200) throw failure(`answered with status ${status}. ${refusalOf(config, status)}`);
  const { data: results } = provider.answer.safeParse(attempt(() => parseJson(body)));
  if (!results)
    throw failure(`did not answer as ${config.provider} does. The operator can check "search" in the config.`);
  if (typeof results === "string") throw failure(`${results}.`);
  const line = (text: string, max: number): string =>
    clip(oneLine(secrets.redact(text).replace(/\s+/g, " ").trim()), max);
  return results
    .flatMap(({ title, url, excerpt }) => {
      const target = webUrl(secrets.redact(url));
      if (typeof target === "string" || target.href.length > MAX_URL_CHARACTERS) return [];
      return {
        title: line(title, MAX_TITLE_CHARACTERS),
        url: target.href,
        excerpt: line(excerpt, MAX_EXCERPT_CHARACTERS),
      };
    })
    .slice(0, MAX_RESULTS);
}
