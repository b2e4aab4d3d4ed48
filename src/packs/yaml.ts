// A file of its own, so that the library loads on first use and the bundle holds only its reader.
import { FAILSAFE_SCHEMA, load } from "js-yaml";

/** Every scalar stays text, so that `1.10` and `no` are what was typed. */
export const readYaml = (text: string): unknown => load(text, { schema: FAILSAFE_SCHEMA });
