// An invitation, and the two messages of a pairing. Its secret is the seed of a key, and so is never sent or stored.
import crypto from "node:crypto";
import * as z from "zod";
import { Failure } from "../lib/errors.ts";
import { permissionsSchema } from "../trust/grant.ts";
import { type Identity, jwkOf, type PublicJwk, seededIdentity, sha256, signText } from "../trust/keys.ts";
import { isValidDocument, signDocument } from "../trust/signed.ts";
import { routeSchema } from "./route.ts";

export const PAIRING_ROUTE = "/pair";

const invitationSchema = routeSchema.omit({ ticket: true }).extend({
  /** What the device calls itself. */
  name: z.string(),
  /** The `x` of its key. */
  key: z.string().length(43),
  secret: z.string().min(22),
  /** The joiner is to enrol an approver key too. */
  approver: z.literal(true).optional(),
  /** It is a fleet's, and `name` and `key` are that fleet's name and id. The joiner accepts no log that lacks `head`. */
  fleet: z.object({ head: z.array(z.string()), role: z.enum(["device", "person", "operator", "recovery"]) }).optional(),
});

export type Invitation = z.infer<typeof invitationSchema>;

const checksum = (text: string): string => crypto.hash("sha256", text).slice(0, 8);

/** One shell word. It holds no "-", so that no piece of a wrapped one looks like a flag. */
export function encodeInvitation(invitation: Invitation): string {
  const body = Buffer.from(JSON.stringify(invitation)).toString("base64url").replaceAll("-", "+");
  return `postern1.${body}.${checksum(body)}`;
}

/** Finds the invitation in pasted text, whatever a mail program has put between its characters. */
export function decodeInvitation(text: string): Invitation {
  const refuse = (code: string, message: string): Failure => new Failure(`invitation_${code}`, message, 2);
  const [, version, body = "", check] = /postern(\d+)\.([\w+]*)\.?(\w{8})?/.exec(text.replace(/[^\w+.]/g, "")) ?? [];
  if (!version) {
    const next = 'Copy all of the word that `postern invite` printed: it starts with "postern1."';
    throw refuse("damaged", `That is not an invitation, or its start is damaged. ${next}`);
  }
  if (check !== checksum(body)) {
    throw refuse("damaged", "The invitation is damaged: part of it is missing or changed. Copy all of it again.");
  }
  if (version !== "1") throw refuse("newer", "The invitation was made by a newer postern. Upgrade this one.");
  try {
    return invitationSchema.parse(JSON.parse(Buffer.from(body.replaceAll("+", "-"), "base64url").toString()));
  } catch {
    throw refuse("damaged", "The invitation is damaged. Ask for a new one.");
  }
}

/** The device keeps only the public half. */
export const invitationKey = (secret: string): Identity => seededIdentity(Buffer.from(secret), "invitation");

/** Gets the holder of an invitation through the device's hubs. A hub cannot derive the secret from it. */
export const invitationTicket = (secret: string): string => sha256(`postern ticket ${secret}`);

/** Replaces that ticket after pairing. Only the joiner can compute it, and a repeated join gives the same one. */
export const peerTicket = (joiner: Identity, secret: string): string =>
  sha256(signText(joiner, `postern ticket\n${secret}`));

/** Members that a later version adds are kept, so that the signatures still verify. */
export const joinSchema = z.looseObject({
  version: z.literal(1),
  /** The id of the invitation's key. */
  invitation: z.string(),
  /** The `x` of the joiner's key. */
  key: z.string().length(43),
  /** The hash of the joiner's ticket. */
  ticket: z.string().length(43),
  /** The `x` of its approver key, which signs for this invitation and this joiner. */
  approver: z.object({ key: z.string().length(43), signature: z.string() }).optional(),
  /** By the joiner's key. */
  signature: z.string(),
  /** By the invitation's key, over all the rest. */
  invited: z.string(),
});

export type Join = z.infer<typeof joinSchema>;

const enrolling = (invitation: string, joiner: string): string => `approver for ${joiner} by ${invitation}`;

export function signJoin(joiner: Identity, secret: string, approver?: Identity): Join {
  const invitation = invitationKey(secret);
  const signed = signDocument(joiner, "join", {
    version: 1 as const,
    invitation: invitation.jwk.kid,
    key: joiner.jwk.x,
    ticket: sha256(peerTicket(joiner, secret)),
    approver: approver && signDocument(approver, enrolling(invitation.jwk.kid, joiner.jwk.x), { key: approver.jwk.x }),
  });
  return { ...signed, invited: signDocument(invitation, "invited", { signed }).signature };
}

/** Whether the invitation's key and each of the joiner's have signed. A stranger fails on the first check. */
export const isValidJoin = (invitation: PublicJwk, { invited, ...signed }: Join): boolean =>
  isValidDocument(invitation, "invited", Object.assign({ signed }, { signature: invited })) &&
  isValidDocument(jwkOf(signed.key), "join", signed) &&
  (!signed.approver ||
    isValidDocument(jwkOf(signed.approver.key), enrolling(invitation.kid, signed.key), signed.approver));

/** The device's answer, which it signs for the purpose `welcomeTo(join)`. */
export const welcomeSchema = z.looseObject({
  /** The name under which the joiner is pinned. */
  name: z.string(),
  /** The joiner's second key is an operator. */
  operator: z.literal(true).optional(),
  powers: permissionsSchema.omit({ env: true }).loose().optional(),
  signature: z.string(),
});

export type Welcome = z.infer<typeof welcomeSchema>;

export const welcomeTo = ({ invited }: Join): string => `welcome to ${invited}`;
