// What a remote operator and a device say to each other: `POST /operator/ACTION`, signed by the operator's key.
import querystring from "node:querystring";
import * as z from "zod";
import { Failure } from "../lib/errors.ts";

export const OPERATOR_ROUTE = "/operator";

export const operatorRequestSchema = z.object({
  input: z.record(z.string(), z.unknown()),
  /** Random. The journal keeps the body's digest, which must not help anyone to guess a secret in the input. */
  salt: z.string(),
  /** The keys (JWK `x`) of the hubs through which the operator knows this device. */
  hubs: z.array(z.string()).default([]),
  via: z.literal("console").optional(),
  /** The same command goes to other devices too. */
  amongOthers: z.boolean().optional(),
});

export type OperatorRequest = z.input<typeof operatorRequestSchema>;

/** A whole answer is an output or a failure. A stream has any number of events before that. */
export type OperatorMessage =
  { event: unknown } | { output?: unknown } | { failure: { code?: string; message: string; exit?: 1 | 2 | 3 } };

/** An action failed on the device. Its advice is about that device, unlike that of a failure to reach it. */
export class DeviceFailure extends Failure {}

/** A caller whose machine is an operator of the device, or in its fleet, says what it calls that device. It only changes advice. */
export const onField = (name: string): Record<string, string> => ({ "postern-on": encodeURIComponent(name) });

export const onOf = (field: string | undefined): string | undefined =>
  field && /^[\p{L}\p{N}_.-]{1,64}$/u.exec(querystring.unescape(field))?.[0];

/** The commands that advice names, and that act on the device which gave the advice. */
const DEVICE_COMMANDS =
  "approvals|approve|changes|check|clock|config|connector|console|deny|doctor|engagement|grant|invite|journal|key|" +
  "label|pack (?!sign)|peer|posture|revoke|roster|secret|service (?:status|logs)|status|switch|token|undo|why|work";

/** A reset that another follows is for the reader's own machine. */
const ADVICE = new RegExp(
  `(?<=^\\s*|[:,\`(&|] ?|\\b(?:[Rr]un|with|[Ss]ee|or) )postern (?!posture reset \\S+ && )(?=(?:${DEVICE_COMMANDS})\\b)`,
  "gm",
);

/** Rewrites the commands in a device's advice for a reader at another machine, which calls that device `on`. */
export const adviceOn = (text: string, on: string | undefined): string =>
  on === undefined || !text.includes("postern ") ? text : text.replace(ADVICE, () => `postern --on ${on} `);

/** A replacer for `JSON.stringify` that does the same in the fields of an action's output that hold advice. */
export const adviceFields =
  (on: string | undefined) =>
  (key: string, value: unknown): unknown => {
    const rewrite = (text: unknown): unknown => (typeof text === "string" ? adviceOn(text, on) : text);
    if (key === "warnings" && Array.isArray(value)) return value.map(rewrite);
    return key === "remedy" || key === "next" ? rewrite(value) : value;
  };
