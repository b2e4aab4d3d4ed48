// The parts of a request that make a model's server send data on, or keep it. Even a local server can leak that way.
import type { Json } from "./chunks.ts";

const LINK = "a URL for the model's server to fetch";
export const TOOL = "a tool that the model's provider runs";
const STORED = "a conversation or file that the model's provider stores";
const OTHER_MODEL = "another of the provider's models";

/** Members of the request itself, in OpenAI's and Anthropic's APIs and in their best-known extensions. */
const MEMBERS: Record<string, string[]> = {
  [TOOL]: ["web_search_options", "mcp_servers", "plugins", "search_parameters", "enable_search", "data_sources"],
  [STORED]: ["store", "previous_response_id", "conversation", "prompt", "thread", "container"],
  [OTHER_MODEL]: ["models", "fallbacks"],
};

/** Types of tools that the client runs, or that only look through the client's. Any other is the provider's. */
const CLIENT_TOOL =
  /^(function|custom|namespace|local_shell|apply_patch|computer|computer_use_preview|tool_search|(bash|computer|text_editor|memory|tool_search_tool_(regex|bm25))_\d+)$/;

/** These hold the client's own data, such as a schema, in which a key like `image_url` means nothing to the server. */
const OPAQUE = ["parameters", "input_schema", "output_schema", "schema", "input_examples", "arguments", "metadata"];

/** In an answer: a part that stands for a tool's use, unless the client is to run that tool. */
const PROVIDER_TOOL_USE =
  /"type":"(?!(function|custom_tool|local_shell|shell|apply_patch|computer)_call"|tool_search_)(\w+_(call|call_output|tool_result)|mcp_\w+)"/;

/** Whether an answer of the Responses or Messages API, or an event of one, has what a provider's tool found. */
export const usesProviderTool = (answer: Json): boolean => PROVIDER_TOOL_USE.test(JSON.stringify(answer));

/** A server that is written in Go ignores the case of a name, and takes "ſ" for "s". */
export const folded = (name: string): string => name.toUpperCase().toLowerCase();

const addressesIn = (value: unknown): unknown[] => [value].flat().map((one) => Object(one).url ?? one);
const isInline = (address: unknown): boolean => typeof address === "string" && address.startsWith("data:");

function isClientTool(tool: unknown): boolean {
  const { type, environment, name, function: described } = Object(tool);
  if (Object.keys(Object(tool)).some((key) => key !== "type" && folded(key) === "type")) return false;
  // Anthropic's client tools need no type, but Google's own tools have none either.
  if (type === undefined || type === null) return Boolean(name ?? described);
  return type === "shell" ? environment?.type === "local" : CLIENT_TOOL.test(type);
}

const isSet = (value: unknown): boolean => (Array.isArray(value) ? value.length > 0 : Boolean(value));

function wayOf(name: string, value: unknown, parent: string): string | undefined {
  if (!isSet(value)) return undefined;
  const values = [value].flat();
  if (name === "tools" || (name === "definition" && typeof value === "object"))
    return values.every(isClientTool) ? undefined : TOOL;
  if (/^file_ids?$/.test(name) || (name === "type" && value === "item_reference")) return STORED;
  // A reference may leave out its type.
  if (name === "input" && values.some((item) => Object(item).id && !Object(item).type && !Object(item).role))
    return STORED;
  const addresses = addressesIn(value);
  if (/_ur[li]$/.test(name) || (name === "url" && /^source$|_ur[li]$/.test(parent)))
    return addresses.every(isInline) ? undefined : LINK;
  // Some servers take a URL where the API has Base64.
  const isUrl = (address: unknown): boolean => typeof address === "string" && /^\s*\w{1,16}:\/\//.test(address);
  return /^(file_data|data|image|video|audio)$/.test(name) && addresses.some(isUrl) ? LINK : undefined;
}

/** Each kind of way out that a request has, in words that hold nothing of the caller's, and its links. */
export function waysOut(request: Json): { kinds: string[]; links: Set<unknown> } {
  const links = new Set<unknown>();
  const given = Object.entries(request).flatMap(([name, value]) => (isSet(value) ? folded(name) : []));
  const found = new Set(Object.keys(MEMBERS).filter((way) => MEMBERS[way]?.some((name) => given.includes(name))));
  const visit = (value: unknown, parent: string): void => {
    if (typeof value !== "object" || value === null) return;
    if (Array.isArray(value)) return void value.forEach((item) => void visit(item, parent));
    for (const [name, member] of Object.entries(value)) {
      // Below the top, `input` is a tool call's arguments.
      if (OPAQUE.includes(name) || (name === "input" && value !== request)) continue;
      const way = wayOf(folded(name), member, parent);
      if (way) found.add(way);
      if (way === LINK) for (const address of addressesIn(member)) if (!isInline(address)) links.add(address);
      visit(member, folded(name));
    }
  };
  visit(request, "");
  return { kinds: [...found], links };
}
