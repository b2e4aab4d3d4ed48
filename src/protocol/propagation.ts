// The label and the trace id that signed headers carry from one device to the next.
import { parseItem, serializeItem, Token } from "structured-headers";
import * as z from "zod";
import { Failure } from "../lib/errors.ts";
import { type Label, labelSchema } from "../trust/labels/labels.ts";
import type { Fields } from "../trust/signature.ts";
import { LIMITS } from "./limits.ts";

export const traceSchema = z.object({ id: z.string().regex(/^[\w-]{1,64}$/), hops: z.int().positive() });

/** The id that each device's journal has for one piece of delegated work, and how many devices have handed it on. */
export type Trace = z.infer<typeof traceSchema>;

/** The label of a query or an answer, and whether untrusted content went into it. */
export interface Marking {
  label: Label;
  untrusted?: boolean;
}

/** `Postern-Label: confidential;compartments="hr sales";untrusted` */
export function labelField({ label: { level, compartments }, untrusted }: Marking): Fields {
  const params = new Map<string, string | boolean>();
  if (compartments.length > 0) params.set("compartments", compartments.map(encodeURIComponent).join(" "));
  if (untrusted) params.set("untrusted", true);
  return { "postern-label": serializeItem([new Token(level), params]) };
}

/** `Postern-Trace: "5f3a9c01be72";hops=1` */
export const traceField = ({ id, hops }: Trace): Fields => ({ "postern-trace": `"${id}";hops=${hops}` });

/** A header that cannot be read is refused, since ignoring it would drop a label or a loop's count. */
function read<T>(
  name: string,
  text: string | null | undefined,
  parse: (value: string, params: Map<string, unknown>) => T,
): T | undefined {
  if (text === null || text === undefined) return undefined;
  try {
    const [value, params] = parseItem(text);
    return parse(String(value), params);
  } catch {
    throw new Failure("signature_invalid", `The ${name} header is malformed.`, 3);
  }
}

export const markingOf = (text: string | null | undefined): Marking | undefined =>
  read("Postern-Label", text, (level, params) => {
    const compartments = String(params.get("compartments") ?? "")
      .split(" ")
      .filter(Boolean)
      .map(decodeURIComponent);
    return { label: labelSchema.parse({ level, compartments }), untrusted: params.get("untrusted") === true };
  });

export const traceOf = (text: string | undefined): Trace | undefined =>
  read("Postern-Trace", text, (id, params) => traceSchema.parse({ id, hops: params.get("hops") }));

/** The trace to send on from a call. Fails where devices delegate in a loop. */
export function nextHop({ id, caller: { trace } }: { id: string; caller: { trace?: Trace } }): Trace {
  const next = { id: trace?.id ?? id, hops: (trace?.hops ?? 0) + 1 };
  if (next.hops <= LIMITS.hops) return next;
  throw new Failure(
    "hop_limit",
    `This has been handed on ${LIMITS.hops} times, which is the hop limit. The devices may form a loop.`,
  );
}
