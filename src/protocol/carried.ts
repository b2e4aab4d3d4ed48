// The signed `Postern-Posture` header, by which a taint crosses devices. In an answer it is what the caller has read on
// that device. In a request it is what the caller has read on other devices.
import { parseItem, serializeItem, Token } from "structured-headers";
import * as z from "zod";
import { Failure } from "../lib/errors.ts";
import { compartmentSchema, join, LEVELS } from "../trust/labels/labels.ts";
import type { Marking } from "./propagation.ts";

export const POSTURE_HEADER = "postern-posture";
/** A label with more counts as having all, so that neither a header nor a posture grows without bound. */
const MAX_COMPARTMENTS = 16;

/** Among a request's sources: the machine that the caller runs on. */
export const OWN_MACHINE = ".";

/** These go into advice, so they hold nothing for a shell. */
const names = z.string().regex(/^(?:(?:\.|@all|[\p{L}\p{N}][\p{L}\p{N}_.-]{0,63})(?:,|$)){1,8}$/u);

export const carriedSchema = z.object({
  label: z.object({ level: z.enum(LEVELS), compartments: z.array(compartmentSchema.or(z.literal("*"))) }),
  untrusted: z.boolean(),
  /** In an answer: the call that last raised it. It tells a taint from an equal one before a reset. */
  call: z.string().max(64).optional(),
  /** In a request: a list of those other devices. */
  from: names.optional(),
  /** In an answer: the caller's name on that device. In a request: its name on each in `from`, or `@all` if unknown. */
  as: names.optional(),
  /** In a request: the sender has just asked them whether it still stands. */
  checked: z.boolean().optional(),
});

export type Carried = z.infer<typeof carriedSchema>;

export function joinMarkings(a: Marking, b: Marking): Required<Marking> {
  const { level, compartments } = join(a.label, b.label);
  const all = compartments.length > MAX_COMPARTMENTS || compartments.includes("*");
  return { label: { level, compartments: all ? ["*"] : compartments }, untrusted: !!(a.untrusted || b.untrusted) };
}

/** `confidential;compartments="hr sales";untrusted;from="gateway";as="laptop"` */
export function carriedText(carried: Carried): string {
  const { label, untrusted } = joinMarkings(carried, carried);
  const params = {
    compartments: label.compartments.map(encodeURIComponent).join(" "),
    untrusted,
    call: carried.call,
    from: carried.from && encodeURIComponent(carried.from),
    as: carried.as && encodeURIComponent(carried.as),
    checked: carried.checked,
  };
  const present = Object.entries(params).flatMap(([name, value]) => (value ? [[name, value] as const] : []));
  return serializeItem([new Token(label.level), new Map(present)]);
}

/** A header that cannot be read is refused, since ignoring it would drop a taint. */
export function parseCarried(text: string): Carried {
  try {
    const [level, params] = parseItem(text);
    const { compartments = "", untrusted = false, from, as, ...rest } = Object.fromEntries(params);
    return carriedSchema.parse({
      ...rest,
      label: {
        level: String(level),
        compartments: String(compartments).split(" ").filter(Boolean).map(decodeURIComponent),
      },
      untrusted,
      from: from && decodeURIComponent(String(from)),
      as: as && decodeURIComponent(String(as)),
    });
  } catch {
    throw new Failure("signature_invalid", "The Postern-Posture header is malformed.", 3);
  }
}

/** A stream's head is sent before its call has ended. So a rise comes as this comment, ahead of the data that caused it. */
export const POSTURE_COMMENT = `${POSTURE_HEADER} `;
