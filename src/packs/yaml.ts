// A file of its own, so that the library loads on first use and the bundle holds only its reader.
import { CORE_SCHEMA, FAILSAFE_SCHEMA, load, mergeTag } from "js-yaml";

/** Every scalar stays text, so that `1.10` and `no` are what was typed. */
export const readYaml = (text: string): unknown => load(text, { schema: FAILSAFE_SCHEMA });

/** With numbers and booleans, as JSON has them. */
export const readTypedYaml = (text: string): unknown => load(text, { schema: CORE_SCHEMA.withTags(mergeTag) });
