// A fleet's signed documents: the entries of its membership log, and its devices' enrolments.
import * as z from "zod";
import { attempt, usage } from "../lib/errors.ts";
import {
  checkedJwk,
  type Identity,
  jwkOf,
  seededIdentity,
  sha256,
  signTextFast,
  verifyOwnText,
} from "../trust/keys.ts";
import { canonical, isValidDocument, signDocument } from "../trust/signed.ts";
import { MAX_HUBS, routeSchema } from "./route.ts";

/** An entry fits in one message on a hub's link. */
export const MAX_ENTRY_BYTES = 48 * 1024;
export const MAX_PARENTS = 64;
export const MAX_TAGS = 32;

/** A key's `x`, or a SHA-256. */
export const idSchema = z.string().regex(/^[\w-]{43}$/);
/** Of a fleet, a member or a tag. It leaves room for what is appended to tell equal names apart. */
export const fleetName = z.string().regex(/^[\p{L}\p{N}][\p{L}\p{N}_.-]{0,39}$/u);

/** These names mean something else in commands, or are those of people's second keys. */
export const isReserved = (name: string): boolean => /^(all|operator)$|-approver$/i.test(name);

export function checkedFleetName(what: string, name: string): string {
  if (isReserved(name)) throw usage(`"${name}" cannot name a ${what}, since it is reserved. Pick another.`);
  if (fleetName.safeParse(name).success) return name;
  throw usage(
    `"${name}" cannot name a ${what}. Use up to 40 letters, digits, "_", "." and "-", starting with a letter.`,
  );
}

/** A host's, a peer's or a file's name, made fit for the log. */
export const plainName = (name: string): string =>
  [...name.replace(/[^\p{L}\p{N}_.-]+/gu, "-").replace(/^[_.-]+/, "")].slice(0, 40).join("") || "device";

const tags = z.array(fleetName).max(MAX_TAGS);
const addressSchema = routeSchema.pick({ url: true, otherUrls: true, tls: true });
const hubsSchema = z.array(addressSchema.extend({ name: fleetName, key: idSchema })).max(MAX_HUBS);

export type Address = z.infer<typeof addressSchema>;
export type FleetHub = z.infer<typeof hubsSchema>[number];

/**
 * `key` is the key that a member calls or serves with, which may rotate later. `signer` is a second key of the member,
 * which never rotates, and only asks for the log and signs addresses. `proof` is the first key's signature on it.
 */
const memberKeys = { key: idSchema, signer: idSchema, proof: z.string().max(100) };

/** An invitation lasts for `ms` from its signing, which was at the signer's time `at`. */
const valid = z.object({ at: z.number(), ms: z.number() }).optional();

export const changeSchema = z.discriminatedUnion("kind", [
  /** `recovery` is an operator key that cannot be removed. */
  z.object({ kind: z.literal("create"), name: fleetName, recovery: idSchema }),
  z.object({ kind: z.literal("hubs"), hubs: hubsSchema }),
  /** Lets whoever has the private half of `key` enrol devices. */
  z.object({ kind: z.literal("invite"), key: idSchema, tags, uses: z.int().positive(), valid }),
  /** Lets whoever has the private half of `key` sign one `person`, whose id is that key. */
  z.object({ kind: z.literal("add"), key: idSchema, name: fleetName, operator: z.boolean(), valid }),
  /** `ticket` is the hash of what the person shows to hubs, and `operator` is their passphrase key. */
  z.object({
    kind: z.literal("person"),
    id: idSchema,
    ...memberKeys,
    ticket: idSchema,
    operator: z.object({ key: idSchema, proof: z.string() }).optional(),
  }),
  /** Confirms an enrolment, or changes a device's tags. */
  z.object({ kind: z.literal("device"), key: idSchema, name: z.string().max(64), tags, invitation: idSchema }),
  /** `to` has `@all`, `@TAG` and devices' keys. Without `flags` it revokes. `at` is the signer's time. */
  z.object({
    kind: z.literal("grant"),
    person: idSchema,
    to: z.array(z.string()),
    flags: z.record(z.string(), z.unknown()).optional(),
    at: z.number(),
  }),
  /** Of members, operators and invitations. */
  z.object({ kind: z.literal("remove"), keys: z.array(idSchema) }),
]);

export type Change = z.infer<typeof changeSchema>;
export type ChangeOf<Kind extends Change["kind"]> = Extract<Change, { kind: Kind }>;

/** Changes are parsed when they are applied, so a device can carry and pass over one that only a later version knows. */
export const entrySchema = z.strictObject({
  /** One more than the highest of its parents. The first entry has 1. */
  seq: z.int().positive(),
  /** The hashes of the newest entries that its signer had: one, unless two were signed at the same time. */
  parents: z.array(idSchema).max(MAX_PARENTS),
  by: idSchema,
  changes: z.array(z.unknown()),
  signature: z.string(),
});

export type Entry = z.infer<typeof entrySchema>;

/** The first entry's hash is the fleet's id. The signature is left out, since one signature has several spellings. */
export const hashOf = ({ signature: _, ...body }: Entry): string => sha256(canonical(body));

/** OpenSSL's check is enough for keys that have passed `isStrong`, and a laptop makes thousands of these checks. */
export const isSignedBy = (x: string, purpose: string, document: { signature: string }): boolean =>
  isValidDocument(jwkOf(x), `fleet ${purpose}`, document, verifyOwnText);

export const signAs = <T extends object>(signer: Identity, purpose: string, body: T): T & { signature: string } =>
  signDocument(signer, `fleet ${purpose}`, body, signTextFast);

const isStrong = (x: string): boolean => attempt(() => checkedJwk(jwkOf(x))) !== undefined;

/** A key's signature on a statement, so that nobody can enrol a key that is not theirs. */
export const proofBy = (key: Identity, statement: string): string => signAs(key, statement, {}).signature;

export const isProof = (x: string, statement: string, signature: string): boolean =>
  isStrong(x) && isSignedBy(x, statement, { signature });

/** A member's secret follows from its key and its invitation, so a join that is repeated gives the same records. */
export const memberSecret = (member: Identity, invitation: string): string =>
  sha256(proofBy(member, `secret for ${invitation}`));

/** What a person shows to hubs. */
export const ticketOf = (secret: string): string => sha256(`fleet ticket ${secret}`);

export const signerOf = (secret: string): Identity => seededIdentity(Buffer.from(secret), "fleet signer");

export const operatorProof = (operator: Identity, person: string): ChangeOf<"person">["operator"] => ({
  key: operator.jwk.x,
  proof: proofBy(operator, `operator for ${person}`),
});

export function personChange(
  person: Identity,
  id: string,
  operator: ChangeOf<"person">["operator"],
): ChangeOf<"person"> {
  const secret = memberSecret(person, id);
  const signer = signerOf(secret).jwk.x;
  const proof = proofBy(person, `signer ${signer}`);
  return { kind: "person", id, key: person.jwk.x, signer, proof, ticket: sha256(ticketOf(secret)), operator };
}

export const enrolmentSchema = z.strictObject({
  ...memberKeys,
  name: fleetName,
  /** The invitation's key, and its signature on the device's. */
  invitation: idSchema,
  invited: z.string().max(100),
  address: addressSchema,
  /** Rises with each change of address. */
  serial: z.int().nonnegative(),
  /** By `signer`. */
  signature: z.string().max(100),
});

/** A device's own record. Only hubs and people hold those of other devices, so a device's cost does not grow with them. */
export type Enrolment = z.infer<typeof enrolmentSchema>;

export function signEnrolment(
  device: Identity,
  signer: Identity,
  invitation: Identity,
  name: string,
  address: Address,
) {
  const key = device.jwk.x;
  return signAs(signer, "enrolment", {
    key,
    signer: signer.jwk.x,
    proof: proofBy(device, `signer ${signer.jwk.x}`),
    name,
    invitation: invitation.jwk.x,
    invited: proofBy(invitation, `device ${key} ${name}`),
    address,
    serial: 0,
  }) satisfies Enrolment;
}

export const isValidEnrolment = (enrolment: Enrolment): boolean =>
  isSignedBy(enrolment.invitation, `device ${enrolment.key} ${enrolment.name}`, { signature: enrolment.invited }) &&
  isProof(enrolment.key, `signer ${enrolment.signer}`, enrolment.proof) &&
  isSignedBy(enrolment.signer, "enrolment", enrolment);

/** What travels between those who hold a fleet's log. Each document is checked by whoever takes it. */
export const recordsSchema = z.object({
  entries: z.array(entrySchema).default([]),
  enrolments: z.array(enrolmentSchema).default([]),
});

export type Records = z.infer<typeof recordsSchema>;
