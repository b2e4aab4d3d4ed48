import * as z from "zod";

/** A slice's log is that of all the units in it, and restarting a target can shut the machine down. */
const KINDS = /\.(service|socket|timer|path|mount)$/;
const OTHER_KINDS = /\.(slice|target|scope|device|swap|automount)$/;

/**
 * One unit's full name: `app` becomes `app.service`. Grants, labels and calls all read names through this, so they
 * agree, and nothing that systemd would take for a flag, a pattern or a path gets near it.
 */
export const unitSchema = z
  .string()
  .regex(/^(?!-)/, { error: "a unit's name cannot start with -, as a flag does", abort: true })
  .regex(/^[^*?[]*$/, { error: "name each unit in full, without a pattern", abort: true })
  .regex(/^\w[\w:.\\-]{0,120}(@\w[\w:.\\-]{0,120})?$/, "expected a unit's name, such as app, app.service or camera@1")
  .refine((name) => !OTHER_KINDS.test(name), "only a service, socket, timer, path or mount can be named")
  .overwrite((name) => (KINDS.test(name) ? name : `${name}.service`));
