// How tools are shown to a caller.
import * as z from "zod";
import type { Tool } from "./tool.ts";

/** Editors slow down, or drop tools, somewhere past this. */
const MAX_ADVERTISED = 40;

const schemas = new WeakMap<Tool, object>();

/** Some clients refuse the empty schema that stands for "any value". */
function spellOutAny({ jsonSchema }: { jsonSchema: z.core.JSONSchema.BaseSchema }): void {
  if (JSON.stringify(jsonSchema.additionalProperties) === "{}") jsonSchema.additionalProperties = true;
}

export function inputSchemaOf(tool: Tool): object {
  if (tool.pinned) return tool.pinned.inputSchema;
  if (!schemas.has(tool)) {
    const { $schema: _, ...schema } = z.toJSONSchema(tool.input, { io: "input", override: spellOutAny });
    schemas.set(tool, schema);
  }
  return schemas.get(tool) as object;
}

/** For a caller with the dispatcher, the largest connectors and packs are left out until the list is short. */
export function advertised(held: Tool[]): Tool[] {
  let shown = held.filter(({ unlisted }) => !unlisted);
  if (!["tool_search", "tool_call"].every((name) => held.some((tool) => tool.name === name))) return shown;
  const sizeOf = (source: string): number => shown.filter((tool) => tool.source === source).length;
  const sources = [...new Set(shown.flatMap(({ source }) => source ?? []))].sort((a, b) => sizeOf(b) - sizeOf(a));
  for (const source of sources)
    if (shown.length > MAX_ADVERTISED) shown = shown.filter((tool) => tool.source !== source);
  return shown;
}
