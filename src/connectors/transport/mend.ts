// Mends a server's message before the SDK reads it. The SDK refuses a whole list or result over one odd field.
import { specTypeSchemas } from "@modelcontextprotocol/client";
import { clip } from "../../lib/text.ts";
import { isObject, mapValues, mendedSchema } from "../schema.ts";

type Json = Record<string, unknown>;
type SpecType = keyof typeof specTypeSchemas;

/** The key in a list's `_meta` that says which of its items were left out, and why. */
export const LEFT_OUT = "postern/leftOut";

/** An item is given up if it is still invalid after this many rounds of removing its bad fields. */
const MAX_ROUNDS = 4;
const INTERNAL_ERROR = -32603;

/** These hold the server's own data, in which null means something. */
const OPAQUE = ["structuredContent", "inputSchema", "outputSchema", "inputRequests", "_meta"];
const LISTS = {
  tools: "Tool",
  prompts: "Prompt",
  resources: "Resource",
  resourceTemplates: "ResourceTemplate",
} as const;
const BLOCKS = new Map<unknown, SpecType>([
  ["text", "TextContent"],
  ["image", "ImageContent"],
  ["audio", "AudioContent"],
  ["resource", "EmbeddedResource"],
  ["resource_link", "ResourceLink"],
]);

/** Many serialisers write null for a field that is not set. */
function withoutNulls(value: unknown, key = ""): unknown {
  if (value === null || OPAQUE.includes(key)) return value ?? undefined;
  if (Array.isArray(value)) return value.filter((item) => item !== null).map((item) => withoutNulls(item));
  return isObject(value) ? mapValues(value, withoutNulls) : value;
}

/** Removes the invalid fields of an item, in place. Returns whether it is then valid. */
function prune(type: SpecType, item: unknown): boolean {
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const { issues } = specTypeSchemas[type]["~standard"].validate(item);
    if (!issues) return true;
    for (const { path = [] } of issues) {
      // A field that is missing takes its parent with it, and an item of a list takes the list.
      let [holder, key, at] = [{}, "", item];
      for (const step of path.map(String)) {
        if (!isObject(at) || !Object.hasOwn(at, step)) break;
        [holder, key, at] = [at, step, at[step]];
      }
      Reflect.deleteProperty(holder, key);
    }
  }
  return false;
}

/** Mends a tool in place. Returns why it cannot be used, if so. */
function mendTool(tool: Json): string | undefined {
  if (Object(tool.execution).taskSupport === "required") return "it runs only as a task of revision 2025-11-25";
  const { inputSchema = {}, outputSchema, annotations } = tool;
  const input = isObject(inputSchema) ? mendedSchema(inputSchema) : undefined;
  if (!input || ![input.type ?? "object"].flat().includes("object")) return "its input schema is not that of an object";
  tool.inputSchema = { ...input, type: "object" };
  if (isObject(outputSchema) && outputSchema.type === "object") tool.outputSchema = mendedSchema(outputSchema);
  else delete tool.outputSchema;
  if (isObject(annotations) && annotations.destructiveHint === "true") annotations.destructiveHint = true;
  return undefined;
}

function mendList(result: Json, key: keyof typeof LISTS): void {
  const leftOut: string[] = [];
  result[key] = (result[key] as unknown[]).filter((item) => {
    const name = clip(JSON.stringify(Object(item).name ?? item), 80);
    const odd = key === "tools" && isObject(item) ? mendTool(item) : undefined;
    const why = odd ?? (prune(LISTS[key], item) ? undefined : "it is not valid MCP");
    if (why) leftOut.push(`Of its ${key}, ${name} is left out: ${why}.`);
    return !why;
  });
  result._meta = { [LEFT_OUT]: leftOut };
  if (result.nextCursor !== undefined) result.nextCursor = String(result.nextCursor);
}

/** A block of content that cannot be mended is passed on as text. */
function mendedBlock(block: unknown): unknown {
  const [type, copy] = [BLOCKS.get(Object(block).type), withoutNulls(block)];
  if (type && prune(type, copy)) return copy;
  return { type: "text", text: typeof block === "string" ? block : JSON.stringify(block) };
}

function mendedResult(given: unknown): Json {
  // In a task, null means "no limit".
  if (isObject(given) && typeof given.taskId === "string" && given.resultType && !given.content)
    return given.result ? { ...given, result: mendedResult({ ...given.result, resultType: "complete" }) } : given;
  const result = isObject(given) ? (withoutNulls(given) as Json) : {};
  const { content, structuredContent, isError, messages, resultType } = result;
  if (!isObject(result._meta)) delete result._meta;
  for (const key of Object.keys(LISTS) as (keyof typeof LISTS)[]) {
    // Go writes null for an empty list.
    if (Object(given)[key] === null) result[key] = [];
    if (Array.isArray(result[key])) mendList(result, key);
  }
  if (content !== undefined) result.content = [content].flat().map(mendedBlock);
  if (isError !== undefined) result.isError = Boolean(isError) && isError !== "false";
  if (Array.isArray(messages))
    result.messages = messages.map((message) => ({ ...message, content: mendedBlock(message.content ?? "") }));
  // Only since 2026-07-28, whose results have a type, may this be other than an object.
  if (resultType) return Object(given).structuredContent === null ? { ...result, structuredContent: null } : result;
  if (structuredContent === undefined || isObject(structuredContent)) return result;
  const asText = { type: "text", text: JSON.stringify(structuredContent) };
  return { ...result, structuredContent: undefined, content: [result.content ?? [], asText].flat() };
}

export function mended(message: Json): Json {
  const { jsonrpc, id, method, params, result, error } = message;
  if (jsonrpc === undefined) return message;
  const envelope = { jsonrpc, ...(id != null && { id }) };
  if (method != null) return { ...envelope, method, ...(params != null && { params: withoutNulls(params) }) };
  if (error == null) return { ...envelope, result: mendedResult(result) };
  const { code, message: text = error, data } = Object(error);
  const words = typeof text === "string" ? text : JSON.stringify(text);
  return { ...envelope, error: { code: Number.isSafeInteger(code) ? code : INTERNAL_ERROR, message: words, data } };
}
