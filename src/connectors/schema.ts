// A server's JSON Schemas: how they are mended, compared, and loosened for the check of arguments.
import { canonical } from "../trust/signed.ts";

type Schema = Record<string, unknown>;

/** Keywords whose values are data, in which nothing is a keyword. */
const DATA = ["const", "default", "enum", "examples", "example"];
/** Keywords whose values map names to schemas. */
const NAMED = ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];
/** Keywords whose lists mean the same in any order. */
const UNORDERED = ["required", "enum", "type", "anyOf", "oneOf", "allOf", "examples"];
const TYPES: unknown[] = ["object", "array", "string", "number", "integer", "boolean", "null"];

export const isObject = (value: unknown): value is Schema =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const mapValues = (object: object, change: (value: unknown, key: string) => unknown): Schema =>
  Object.fromEntries(
    Object.entries(object)
      .map(([key, value]) => [key, change(value, key)])
      .filter(([, value]) => value !== undefined),
  );

/** Applies `change` to a schema, and then to each within it. A `$ref` can point anywhere, so unknown keywords count. */
function mapSchemas(schema: unknown, change: (schema: Schema) => Schema): unknown {
  if (Array.isArray(schema)) return schema.map((inner) => mapSchemas(inner, change));
  if (!isObject(schema)) return schema;
  return mapValues(change(schema), (value, keyword) => {
    if (NAMED.includes(keyword) && isObject(value)) return mapValues(value, (inner) => mapSchemas(inner, change));
    return DATA.includes(keyword) ? value : mapSchemas(value, change);
  });
}

/** Without the keywords that a serialiser has garbled. A client may refuse a whole list of tools over one of those. */
export const mendedSchema = (root: Schema): Schema =>
  mapSchemas(root, (schema) =>
    mapValues(schema, (value, keyword) => {
      if (value === null) return keyword === "const" || keyword === "default" ? null : undefined;
      if (keyword === "type") return [value].flat().every((type) => TYPES.includes(type)) ? value : undefined;
      if (keyword === "required")
        return Array.isArray(value) ? value.filter((name) => typeof name === "string") : undefined;
      if (keyword !== "properties") return value;
      const asObject = (inner: unknown): Schema => (isObject(inner) ? inner : inner === false ? { not: {} } : {});
      return isObject(value) ? mapValues(value, asObject) : undefined;
    }),
  ) as Schema;

export const sorted = (list: readonly unknown[]): string[] => list.map(canonical).sort();

/** A value that is equal for two schemas that differ only in order, or in what `mendedSchema` drops. */
export function meaningOfSchema(root: unknown): unknown {
  const normal = (value: unknown, keyword = ""): unknown => {
    if (NAMED.includes(keyword) && isObject(value)) return mapValues(value, (inner) => normal(inner));
    if (isObject(value) && keyword === "dependentRequired")
      return mapValues(value, (names) => normal(names, "required"));
    if (!Array.isArray(value)) return isObject(value) && !DATA.includes(keyword) ? mapValues(value, normal) : value;
    const items = DATA.includes(keyword) ? value : value.map((inner) => normal(inner));
    return UNORDERED.includes(keyword) ? sorted(items).map((text) => JSON.parse(text)) : items;
  };
  return isObject(root) ? normal(mendedSchema(root)) : root;
}

/** An untrusted regular expression, or uniqueItems on a long list, could stall the service. The server checks those. */
const SLOW = /"(pattern|format)":"|"uniqueItems":true|"patternProperties":/;
/** Keywords under which a looser schema refuses more, each with those that depend on it. */
const INVERTING = { not: [], if: ["then", "else"], contains: ["maxContains", "minContains"] };

/** A schema without its slow checks, which accepts every value that the whole one does. */
export function checkableSchema(root: unknown): unknown {
  const isLoosened = SLOW.test(JSON.stringify(root));
  const loosens = (inner: unknown): boolean => {
    const text = isLoosened ? (JSON.stringify(inner) ?? "") : "";
    return SLOW.test(text) || /"\$(ref|recursiveRef|dynamicRef)":/.test(text);
  };
  return mapSchemas(root, (given) => {
    const schema = { ...given };
    const drop = (...keywords: string[]): void => {
      for (const keyword of keywords) delete schema[keyword];
    };
    drop(...["pattern", "format", "uniqueItems"].filter((keyword) => !isObject(schema[keyword])));
    if (schema.patternProperties) drop("patternProperties", "additionalProperties");
    if (isLoosened) drop("unevaluatedProperties", "unevaluatedItems");
    for (const [keyword, others] of Object.entries(INVERTING)) if (loosens(schema[keyword])) drop(keyword, ...others);
    if (loosens(schema.oneOf)) {
      schema.allOf = [schema.allOf ?? [], { anyOf: schema.oneOf }].flat();
      drop("oneOf");
    }
    // OpenAPI 3.0 spells these its own way, and many servers are generated from it.
    for (const bound of ["exclusiveMinimum", "exclusiveMaximum"]) if (typeof schema[bound] === "boolean") drop(bound);
    if (schema.nullable === true && schema.type) schema.type = [schema.type, "null"].flat();
    if (schema.nullable === true && Array.isArray(schema.enum)) schema.enum = [...schema.enum, null];
    return schema;
  });
}
