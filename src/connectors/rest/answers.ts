// Turns a REST API's answers into a tool's results, and keeps what a caller needs to go on: the rest of a long answer,
// and the query of the next page.
import { isUtf8 } from "node:buffer";
import { STATUS_CODES } from "node:http";
import { MIMEType } from "node:util";
import { failed, type ToolResult, text } from "../../gate/tool.ts";
import { attempt } from "../../lib/errors.ts";
import { clip } from "../../lib/text.ts";
import { randomToken } from "../../trust/keys.ts";
import { MAX_MESSAGE_BYTES } from "../transport/messages.ts";
import { MORE } from "./api.ts";
import { type Answer, fieldAt, jsonOf } from "./client.ts";

/** In characters. */
const PART_LENGTH = 30_000;
const MAX_KEPT_LENGTH = 2 * MAX_MESSAGE_BYTES;
const MAX_KEPT = 256;
/** A larger answer is not parsed to look for its next page or its failure, since that takes many times its size. */
const MAX_PARSED_BYTES = 2 * 1024 * 1024;
const MAX_IMAGE_BYTES = 4 * 1024 * 1024;

/** Where Django REST framework, JSON:API, HAL, OData and others put the URL of the next page. */
const NEXT_FIELDS = [["next"], ["links", "next"], ["_links", "next", "href"], ["@odata.nextLink"], ["paging", "next"]];
/** RFC 8288. */
const NEXT_LINK = /<([^<>]*)>[^,<]*;\s*rel="?(?:[\w ]* )?next\b/i;

/** An answer as text. `nextPage` is the URL to GET after it. */
export interface Page {
  body: string;
  isError: boolean;
  nextPage?: string;
}

export const smallJsonOf = (answer: Answer): unknown =>
  answer.bytes.length > MAX_PARSED_BYTES ? undefined : jsonOf(answer);

/** Only the link's query is used, on the URL that was asked for. So no link leads the credential elsewhere. */
export function nextPageOf(asked: URL, answer: Answer, json: unknown): string | undefined {
  const inHeader = NEXT_LINK.exec(answer.headers.get("link") ?? "")?.[1];
  const link = inHeader ?? NEXT_FIELDS.map((path) => fieldAt(json, path)).find((value) => typeof value === "string");
  const given = link ? URL.parse(String(link), asked.href) : null;
  const lastStep = ({ pathname }: URL): string | undefined => pathname.split("/").findLast(Boolean);
  if (!given?.search || given.search === asked.search || lastStep(given) !== lastStep(asked)) return undefined;
  return Object.assign(new URL(asked), { search: given.search }).href;
}

export function imageOf({ status, headers, bytes }: Answer): ToolResult | undefined {
  const mimeType = /^image\/(png|jpeg|gif|webp)\b/.exec(headers.get("content-type") ?? "")?.[0];
  if (!mimeType || status !== 200 || bytes.length === 0 || bytes.length > MAX_IMAGE_BYTES) return undefined;
  return { content: [{ type: "image", mimeType, data: bytes.toString("base64") }] };
}

/** The body as it came, so that no number is rounded. The status is named unless it is a plain success. */
export function textOf({ status, headers, bytes, isCut }: Answer): string {
  const type = headers.get("content-type") ?? "";
  const charset = attempt(() => new MIMEType(type).params.get("charset")) ?? "utf-8";
  const body = attempt(() => new TextDecoder(charset, { fatal: true }).decode(bytes, { stream: isCut }));
  const [location, retry, link] = ["location", "retry-after", "link"].map((name) =>
    clip(headers.get(name) ?? "", 1000),
  );
  return [
    (status !== 200 || bytes.length === 0) && `HTTP ${status} ${STATUS_CODES[status] ?? ""}`,
    location && `Location: ${location}${status >= 300 ? " (a redirect is not followed)" : ""}`,
    retry && `Retry-After: ${retry}`,
    body ?? `[${bytes.length} bytes of ${type || "an unknown type"}, which are not ${charset} text.]`,
    link && `Link: ${link}`,
    isCut && `[The answer is cut here, at ${MAX_MESSAGE_BYTES / 2 ** 20} MiB. Ask for less at a time.]`,
  ]
    .filter(Boolean)
    .join("\n");
}

export const withDecoded = (json: string, field: string): string =>
  json.replace(new RegExp(String.raw`("${field}"\s*:\s*)"([\w+/=-]+)"`, "g"), (whole, key, encoded) => {
    const bytes = Buffer.from(encoded, "base64");
    return isUtf8(bytes) ? key + JSON.stringify(bytes.toString()) : whole;
  });

type Kept = Page & { tool: string; from: number };

/** Callers share a connector, so what is kept goes only to whoever was given its random key. */
export class Continuations {
  readonly #kept = new Map<string, Kept>();

  find(tool: string, key: string): Kept | undefined {
    const kept = this.#kept.get(key);
    return kept?.tool === tool ? kept : undefined;
  }

  /** The part of a page that starts at `from`, and how to go on. */
  part(tool: string, page: Page, from = 0): ToolResult {
    const { body, isError, nextPage } = page;
    // Not between the halves of a character.
    const end = from + PART_LENGTH + Number(Number(body.codePointAt(from + PART_LENGTH - 1)) > 0xffff);
    const result = (isError ? failed : text)(body.slice(from, end));
    const left = body.length - end;
    if (left <= 0 && !nextPage) return result;
    const key = this.#keep({ ...page, tool, ...(left > 0 ? { from: end } : { body: "", from: 0 }) });
    const what = left > 0 ? `${left} more characters follow` : "There is a next page";
    const note = `[${what}. Call again with the same arguments and "${MORE}": "${key}".]`;
    return { ...result, content: [...result.content, ...text(note).content] };
  }

  #keep(kept: Kept): string {
    const key = randomToken();
    this.#kept.set(key, kept);
    // The parts of one answer share its text.
    const length = () =>
      [...new Set([...this.#kept.values()].map(({ body }) => body))].reduce((sum, body) => sum + body.length, 0);
    for (const oldest of this.#kept.keys()) {
      if (oldest === key || (this.#kept.size <= MAX_KEPT && length() <= MAX_KEPT_LENGTH)) break;
      this.#kept.delete(oldest);
    }
    return key;
  }
}
