// The live sources under "streams" in the config.
import * as z from "zod";
import { compartmentSchema, LEVELS } from "../../trust/labels/labels.ts";

const MAX_STREAMS = 32;

const path = z.string().regex(/^(\/|~\/)/, "expected a path that starts with / or ~/");

/** MQTT 5, section 4.7.1. */
const topicFilter = z
  .string()
  .min(1)
  .regex(/^((\+|[^/+#]*)\/)*(\+|#|[^/+#]*)$/, "expected a topic, with + only as a whole level and # only as the last");

const OPTIONS = { mqtt: ["topics", "publish", "user", "secret", "ca"], serial: ["baud"], file: [] } as const;
const KINDS = ["mqtt", "serial", "file"] as const;

const stream = z
  .strictObject({
    mqtt: z
      .url()
      .regex(
        /^mqtts?:\/\/[^/?#@\s]+\/?$/,
        'expected an address such as mqtt://127.0.0.1:1883 or mqtts://broker.example.com. Credentials go in "user" and "secret"',
      )
      .optional(),
    topics: z.array(topicFilter).min(1).optional(),
    publish: z.array(topicFilter).optional(),
    user: z.string().optional(),
    secret: z.string().optional(),
    ca: path.optional(),
    serial: path.optional(),
    baud: z.int().positive().optional(),
    file: path.optional(),
    level: z.enum(LEVELS).default("internal"),
    compartments: z.array(compartmentSchema).default([]),
    untrusted: z.boolean().default(false),
  })
  .superRefine((given, context) => {
    const kinds = KINDS.filter((kind) => given[kind] !== undefined);
    if (kinds.length !== 1) return context.addIssue('expected one of "mqtt", "serial" and "file"');
    if (given.mqtt && !given.topics) context.addIssue('"mqtt" needs "topics", such as ["plant/#"]');
    if (given.secret && given.user === undefined) context.addIssue('"secret" is the password of a "user"');
    for (const kind of KINDS.filter((other) => other !== kinds[0]))
      for (const key of OPTIONS[kind]) if (given[key] !== undefined) context.addIssue(`"${key}" goes with "${kind}"`);
  });

export const streamsSchema = z
  .record(z.string().regex(/^\w[\w.-]{0,63}$/, "expected a name of letters, digits, _ . and -"), stream)
  .refine((all) => Object.keys(all).length <= MAX_STREAMS, `expected at most ${MAX_STREAMS} streams`);

export type StreamConfig = z.infer<typeof stream>;
