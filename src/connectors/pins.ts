// A pin pairs a definition that a connector offers now with the one that the operator approved.
import * as z from "zod";
import type { Home } from "../home/home.ts";
import { sha256 } from "../trust/keys.ts";
import { canonical } from "../trust/signed.ts";
import { meaningOfSchema, sorted } from "./schema.ts";
import { type Settings, settingsSchema } from "./settings.ts";

const MAX_NAME_LENGTH = 40;

/** As the server gave it. */
const definition = z.looseObject({ name: z.string() });
export type Definition = z.infer<typeof definition>;

export const pinSchema = z.object({
  /** Reading resources and completing arguments have one pin each. */
  kind: z.enum(["tool", "prompt", "resources", "completions"]),
  /** What callers and grants know it by. It never changes. */
  name: z.string(),
  /** Absent once the server has stopped offering it. */
  offered: definition.optional(),
  approved: definition.optional(),
  /** The last definition that differed from the approved one. It stays if the server changes back. */
  changed: definition.optional(),
});
export type Pin = z.infer<typeof pinSchema>;
export type Offer = { kind: Pin["kind"]; definition: Definition };

export const savedSchema = z.object({
  settings: settingsSchema,
  /** The protocol generation that it used last, which is tried first. */
  era: z.enum(["modern", "legacy"]).optional(),
  pins: z.array(pinSchema),
  /** The resources that it listed when it last ran. They are data, not definitions. */
  resources: z.array(z.looseObject({ uri: z.string(), name: z.string() })),
  /** What it offered then that cannot be used, each with the reason. */
  leftOut: z.array(z.string()).optional(),
  /** The pack that brought it. */
  pack: z.string().optional(),
});
export type Saved = z.infer<typeof savedSchema>;

export const fileOf = (home: Home, name: string): string => home.config("connectors", `${name}.json`);

export type State = "approved" | "new" | "changed" | "gone";

export const stateOf = ({ offered, approved, changed }: Pin): State =>
  !offered ? "gone" : !approved ? "new" : changed ? "changed" : "approved";

export const isWaiting = (pin: Pin): boolean => ["new", "changed"].includes(stateOf(pin));

const digest = (value: unknown): string => Buffer.from(sha256(canonical(value)), "base64url").toString("hex", 0, 8);

/** Text that is equal for two definitions that say the same, in whatever order. */
function meaningOf(of: Definition | undefined): string {
  const { inputSchema, outputSchema, arguments: named, templates, ...rest } = Object(of);
  // Only an object's output schema is passed on.
  const schemas = [inputSchema, outputSchema?.type === "object" ? outputSchema : undefined].map(meaningOfSchema);
  return canonical([rest, schemas, [named, templates].map((list) => (Array.isArray(list) ? sorted(list) : []))]);
}

/** A digest of everything that the operator's approval covers. */
export const digestOf = ({ settings, pins }: Saved): string =>
  digest([
    settings,
    sorted(pins.map((pin) => [pin.kind, pin.name, ...[pin.offered, pin.approved, pin.changed].map(meaningOf)])),
  ]);

/** A digest of what a call runs. It is part of the call's effect, so an approval of the call ends if it changes. */
export const definitionDigest = ({ timeout: _, idle: __, ...settings }: Settings, of: Definition): string =>
  digest([settings, of]);

/** The nearest name that every editor accepts. */
export const portable = (name: string): string =>
  name
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .replace(/([a-z\d])([A-Z])/g, "$1_$2")
    .toLowerCase()
    .replace(/[^a-z\d]+/g, "_")
    .replace(/^_|_$/g, "");

function freeName(connector: string, { kind, definition }: Offer, taken: ReadonlySet<string>): string {
  const plain = `${connector}_${portable(definition.name)}`;
  if (plain.length <= MAX_NAME_LENGTH && !plain.endsWith("_") && !taken.has(plain)) return plain;
  for (let attempt = 0; ; attempt++) {
    const suffix = Buffer.from(sha256(`${kind} ${definition.name} ${attempt}`), "base64url").toString("hex", 0, 2);
    const name = `${plain.slice(0, MAX_NAME_LENGTH - suffix.length - 1).replace(/_$/, "")}_${suffix}`;
    if (!taken.has(name)) return name;
  }
}

/** The pins after listing what the server offers. An approved name is never reused for another definition. */
export function updatedPins(connector: string, pins: readonly Pin[], offers: readonly Offer[]): Pin[] {
  const keyOf = (kind: string, of: Definition | undefined): string => `${kind} ${of?.name}`;
  const unseen = new Map(offers.map((offer) => [keyOf(offer.kind, offer.definition), offer]));
  const next = pins.flatMap((pin): Pin[] => {
    const key = keyOf(pin.kind, pin.approved ?? pin.offered);
    const found = unseen.get(key)?.definition;
    const offered = found && meaningOf(found) === meaningOf(pin.offered) ? pin.offered : found;
    unseen.delete(key);
    const differs = offered && pin.approved && meaningOf(offered) !== meaningOf(pin.approved);
    return offered || pin.approved ? [{ ...pin, offered, changed: differs ? offered : pin.changed }] : [];
  });
  const taken = new Set(next.map(({ name }) => name));
  // A tool whose name needs no conversion gets that name first.
  const priority = ({ kind, definition: { name } }: Offer): number =>
    kind !== "tool" ? 2 : Number(portable(name) !== name);
  for (const offer of [...unseen.values()].sort((a, b) => priority(a) - priority(b))) {
    const name = freeName(connector, offer, taken);
    taken.add(name);
    next.push({ kind: offer.kind, name, offered: offer.definition });
  }
  return next;
}
