// The form of a tool's schema that a model is shown. Some servers compile all the tools of a request into one grammar,
// and refuse the request over a single pattern or large bound. Arguments are still checked against the full schema.
type Schema = Record<string, unknown>;

/** A grammar repeats a rule this many times for a length or a count, and nested ones multiply. */
const MAX_SHOWN_COUNT = 100;
const COUNTS = ["minLength", "maxLength", "minItems", "maxItems"];

/** `not` and `if` are left alone, since a looser schema there would make the whole stricter. */
const HOLD_SCHEMAS = ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "then", "else"];
const HOLD_NAMED_SCHEMAS = ["properties", "patternProperties", "$defs", "definitions"];

const isSchema = (value: unknown): value is Schema => typeof value === "object" && !!value && !Array.isArray(value);

/** Anchored at both ends only, with no escape, lookaround, lazy quantifier or long repetition. */
const isPlainPattern = (pattern: unknown): boolean =>
  /^\^[^\\^$]*\$$/.test(String(pattern)) && !/[(*+}]\?|\d{3}/.test(String(pattern));

const breaksGrammars = (keyword: string, value: unknown): boolean =>
  keyword === "pattern" ? !isPlainPattern(value) : COUNTS.includes(keyword) && !(Number(value) <= MAX_SHOWN_COUNT);

/** Applies `change` to a schema and to each schema within it. */
function mapSchemas(schema: unknown, change: (schema: Schema) => Schema): unknown {
  if (Array.isArray(schema)) return schema.map((inner) => mapSchemas(inner, change));
  if (!isSchema(schema)) return schema;
  const members = Object.entries(schema).map(([keyword, value]) => {
    if (HOLD_NAMED_SCHEMAS.includes(keyword) && isSchema(value))
      return [keyword, Object.fromEntries(Object.entries(value).map(([name, one]) => [name, mapSchemas(one, change)]))];
    if (!HOLD_SCHEMAS.includes(keyword)) return [keyword, value];
    const mapped = mapSchemas(value, change);
    // Once they are looser, more than one of the alternatives may match.
    const overlap = keyword === "oneOf" && !schema.anyOf && JSON.stringify(mapped) !== JSON.stringify(value);
    return [overlap ? "anyOf" : keyword, mapped];
  });
  return change(Object.fromEntries(members));
}

/** Some providers refuse `anyOf` or `oneOf` at a tool's root. So the alternatives' properties are listed together. */
function withoutRootUnion(root: object): object {
  const { anyOf, oneOf, ...rest } = root as Schema;
  if (!anyOf && !oneOf) return root;
  const target = ({ $ref }: Schema): unknown =>
    typeof $ref === "string" ? $ref.split("/").reduce<unknown>((at, key) => Object(at)[key], { "#": root }) : undefined;
  const branches = [anyOf ?? [], oneOf ?? []].flat().map((branch) => Object(target(Object(branch)) ?? branch));
  const variants = new Map<string, Map<string, unknown>>();
  for (const [name, schema] of branches.flatMap(({ properties }) => Object.entries(properties ?? {})))
    variants.set(name, (variants.get(name) ?? new Map()).set(JSON.stringify(schema), schema));
  const merged = [...variants].map(([name, all]) => [
    name,
    all.size > 1 ? { anyOf: [...all.values()] } : [...all.values()][0],
  ]);
  const sets = branches.map(({ required }) => `(${[required ?? []].flat().join(", ")})`).join(" or ");
  const description = `${rest.description ?? ""} Give at least ${sets}.`.trim();
  return { ...rest, description, properties: { ...Object.fromEntries(merged), ...Object(rest.properties) } };
}

/** For a connector's or a pack's tool. What is taken out moves into the description, so the model still learns of it. */
export const withRulesInWords = (full: object): object =>
  mapSchemas(withoutRootUnion(full), (schema) => {
    const rules = Object.entries(schema).filter(([keyword, value]) => breaksGrammars(keyword, value));
    if (rules.length === 0) return schema;
    const words = rules.map(([keyword, value]) => `${keyword}: ${value}`).join(", ");
    const kept = Object.entries(schema).filter(([keyword, value]) => !breaksGrammars(keyword, value));
    return { ...Object.fromEntries(kept), description: `${schema.description ?? ""} (${words})`.trim() };
  }) as object;

const SHAPE = ["type", "description", "properties", "required", "additionalProperties", "items", "enum", "anyOf"];

/** For a built-in tool, whose descriptions already say what a model needs. */
export const shapeOnly = (full: object): object =>
  mapSchemas(full, (schema) =>
    Object.fromEntries(
      Object.entries(schema).filter(
        ([keyword, value]) =>
          SHAPE.includes(keyword) || keyword === "default" || (keyword === "maximum" && Number(value) < 1e6),
      ),
    ),
  ) as object;
