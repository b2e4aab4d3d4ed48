// The APIs that the relay passes on, and the little that it must know of each. It translates none into another.
import type { Redactor } from "../lib/redactor.ts";
import { ChatStream, type Json, MessagesStream, ResponsesStream, type StreamFilter } from "./chunks.ts";

export interface Api {
  /** Below `/v1` here, and below a model's `url` there. */
  route: string;
  /** Whose headers and errors it has. */
  dialect: "openai" | "anthropic";
  /** The member of a request that holds the conversation, and the type of a part with text in it. */
  conversation?: { member: "messages" | "input"; textType: string };
  /** The member that every whole answer has. */
  answer: string;
  /** Absent if it cannot stream. */
  stream?(secrets: Redactor): StreamFilter;
  /** It uses no tokens. */
  free?: true;
}

const MESSAGES = { member: "messages", textType: "text" } as const;

export const CHAT: Api = {
  route: "/chat/completions",
  dialect: "openai",
  conversation: MESSAGES,
  answer: "choices",
  stream: (secrets) => new ChatStream(secrets),
};

export const RESPONSES: Api = {
  route: "/responses",
  dialect: "openai",
  conversation: { member: "input", textType: "input_text" },
  answer: "output",
  stream: (secrets) => new ResponsesStream(secrets),
};

export const APIS: readonly Api[] = [
  CHAT,
  RESPONSES,
  {
    route: "/messages",
    dialect: "anthropic",
    conversation: MESSAGES,
    answer: "content",
    stream: (secrets) => new MessagesStream(secrets),
  },
  { route: "/messages/count_tokens", dialect: "anthropic", conversation: MESSAGES, answer: "input_tokens", free: true },
  { route: "/embeddings", dialect: "openai", answer: "data" },
];

/** The only headers of a client's that reach a model's server. */
export const CLIENT_HEADERS = ["anthropic-version", "anthropic-beta"] as const;

export interface ApiRequest {
  api: Api;
  body: Json;
  headers?: Record<string, string>;
}

/** The address of a route at a model's server. The configured `url` may already end in one, and may have a query. */
export function addressOf(url: string, route: string): URL {
  const address = new URL(url);
  const path = address.pathname.replace(/\/+$/, "");
  const own = APIS.find((api) => path.endsWith(api.route))?.route ?? "";
  address.pathname = path.slice(0, path.length - own.length) + route;
  return address;
}

/** Only Azure's addresses have this parameter. */
export const isAzure = (url: string): boolean => new URL(url).searchParams.has("api-version");

/** What a model's server needs to take a request. Servers differ in the header where they look for the key. */
export function serverHeaders(url: string, dialect: Api["dialect"], key: string | undefined): Record<string, string> {
  const version = dialect === "anthropic" && { "anthropic-version": "2023-06-01" };
  return {
    ...version,
    ...(key && {
      authorization: `Bearer ${key}`,
      ...(version && { "x-api-key": key }),
      ...(isAzure(url) && { "api-key": key }),
    }),
  };
}
