// The tools that exist, and how they are listed to a caller.
import * as z from "zod";
import type { Scope } from "../trust/scope.ts";
import { shapeOnly, withRulesInWords } from "./plain-schema.ts";
import type { Tool } from "./tool.ts";

/** Editors slow down, or drop tools, somewhere past this. */
const MAX_ADVERTISED = 40;

/** Every tool, whoever may call it. */
export class Registry {
  readonly #tools = new Map<string, Tool>();
  readonly #groups = new Map<string, readonly Tool[]>();

  /** Replaces the tools of one group, such as a connector. A name that another group has is skipped. */
  set(group: string, tools: readonly Tool[]): void {
    for (const { name } of this.#groups.get(group) ?? []) this.#tools.delete(name);
    const added = tools.filter(({ name }) => !this.#tools.has(name));
    for (const tool of added) this.#tools.set(tool.name, tool);
    this.#groups.set(group, added);
  }

  get(name: string): Tool | undefined {
    return this.#tools.get(name);
  }

  all(): Tool[] {
    return [...this.#tools.values()];
  }
}

const schemas = new WeakMap<Tool, object>();

/** Some clients refuse the empty schema that stands for "any value". */
function spellOutAny({ jsonSchema }: { jsonSchema: z.core.JSONSchema.BaseSchema }): void {
  if (JSON.stringify(jsonSchema.additionalProperties) === "{}") jsonSchema.additionalProperties = true;
}

/** The full schema, with every rule that arguments are checked against. */
export function inputSchemaOf(tool: Tool): object {
  if (tool.pinned) return tool.pinned.inputSchema;
  if (!schemas.has(tool)) {
    const { $schema: _, ...schema } = z.toJSONSchema(tool.input, { io: "input", override: spellOutAny });
    schemas.set(tool, schema);
  }
  return schemas.get(tool) as object;
}

const plainSchemas = new WeakMap<Tool, object>();

/** The schema that goes into a list of tools, which every model's server takes. */
export function advertisedSchemaOf(tool: Tool): object {
  if (!plainSchemas.has(tool))
    plainSchemas.set(tool, (tool.source ? withRulesInWords : shapeOnly)(inputSchemaOf(tool)));
  return plainSchemas.get(tool) as object;
}

/** Those of a caller's tools that are meant for a model, and that can work under its grant. */
export const usable = (held: Tool[], scope: Scope | undefined): Tool[] =>
  held.filter((tool) => !tool.unlisted && scope && (tool.worksUnder?.(scope) ?? true));

/**
 * The tools to list. If the caller has `tool_search` and `tool_call`, the largest connectors and packs are left out
 * until the list is short.
 */
export function advertised(held: Tool[], scope: Scope | undefined): Tool[] {
  let shown = usable(held, scope);
  if (!["tool_search", "tool_call"].every((name) => held.some((tool) => tool.name === name))) return shown;
  const sizeOf = (source: string): number => shown.filter((tool) => tool.source === source).length;
  const sources = [...new Set(shown.flatMap(({ source }) => source ?? []))].sort((a, b) => sizeOf(b) - sizeOf(a));
  for (const source of sources)
    if (shown.length > MAX_ADVERTISED) shown = shown.filter((tool) => tool.source !== source);
  return shown;
}
