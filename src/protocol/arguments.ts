// Checks a tool's arguments. Many models send `null` for an optional argument that they mean to leave out.
import type * as z from "zod";

/** Each is one more run of the schema. With more, the arguments are taken as they are. */
const MAX_NULLS = 32;

type Place = [holder: Record<string, unknown>, key: string];

function* nullsIn(value: unknown): Generator<Place> {
  if (typeof value !== "object" || value === null) return;
  for (const [key, inner] of Object.entries(value)) {
    if (inner !== null) yield* nullsIn(inner);
    else if (!Array.isArray(value) && key !== "__proto__") yield [value as Place[0], key];
  }
}

/**
 * A `null` that the schema takes is passed on, since it may mean "clear this". Any other counts as absent. `required`
 * is for a schema that reports only its first fault.
 */
export function parseArguments<T>(
  schema: z.ZodType<T>,
  given: unknown,
  required?: readonly string[] | null,
): z.ZodSafeParseResult<T> {
  const asGiven = schema.safeParse(given ?? {});
  if (asGiven.success || nullsIn(given).next().done) return asGiven;
  const copy = structuredClone(given);
  const nulls: Place[] = [];
  for (const [holder, key] of nullsIn(copy))
    if (!(holder === copy && required?.includes(key)) && nulls.push([holder, key]) > MAX_NULLS) return asGiven;
  const issuesNow = (): number => schema.safeParse(copy).error?.issues.length ?? 0;
  for (const [holder, key] of nulls) delete holder[key];
  let issues = issuesNow();
  for (const [holder, key] of nulls) {
    holder[key] = null;
    const withIt = issuesNow();
    if (withIt > issues) delete holder[key];
    else issues = withIt;
  }
  return schema.safeParse(copy);
}
