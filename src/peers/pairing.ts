// The client side of the requests that an unpinned key may make, such as joining and announcing a key rotation.
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { exchange } from "../lib/http.ts";
import {
  type Invitation,
  invitationTicket,
  PAIRING_ROUTE,
  peerTicket,
  signJoin,
  type Welcome,
  welcomeSchema,
  welcomeTo,
} from "../protocol/invitation.ts";
import { routeOf } from "../protocol/route.ts";
import { SUCCESSION_ROUTE, type Succession } from "../protocol/succession.ts";
import { checkedJwk, type Identity } from "../trust/keys.ts";
import { isValidDocument } from "../trust/signed.ts";
import { problemIn, readBody, refusal } from "./http.ts";
import { agentFor, originOf, type Target, withNewestKey } from "./reach.ts";

const TIMEOUT_MS = 30_000;

export async function post(target: Target, route: string, value: object, timeoutMs = TIMEOUT_MS): Promise<unknown> {
  try {
    const options = {
      method: "POST",
      headers: { "content-type": "application/json" },
      agent: agentFor(target),
      signal: AbortSignal.timeout(timeoutMs),
    };
    const response = await exchange(new URL(route, originOf(target)), options, Buffer.from(JSON.stringify(value)));
    const body = await readBody(response);
    const problem = problemIn(response, body);
    if (problem) throw refusal(target.name, problem);
    return JSON.parse(body.toString());
  } catch (error) {
    if (error instanceof Failure) throw error;
    const why = `${target.name} gave no usable answer (${messageOf(error)}).`;
    throw new Failure("peer_unreachable", `${why} It is safe to run the same command again.`, 3);
  }
}

/** Has the inviting device pin this one. Returns what to pin in turn. */
export async function join(
  self: Identity,
  invitation: Invitation,
  approver?: Identity,
): Promise<{ device: Target; welcome: Welcome }> {
  const { name, secret, hubs } = invitation;
  const key = checkedJwk({ kty: "OKP", crv: "Ed25519", x: invitation.key });
  const request = signJoin(self, secret, approver);
  try {
    return await withNewestKey(
      { ...routeOf(invitation), name, key, ticket: invitationTicket(secret) },
      async (device) => {
        const welcome = welcomeSchema.safeParse(await post(device, PAIRING_ROUTE, request)).data;
        if (!welcome || !isValidDocument(device.key, welcomeTo(request), welcome)) throw new Failure("key_changed", "");
        return { device: { ...device, ticket: hubs && peerTicket(self, secret) }, welcome };
      },
    );
  } catch (error) {
    if (codeOf(error) !== "key_changed") throw error;
    const why = "The device that answers does not have the key in the invitation, so nothing was pinned.";
    throw new Failure("key_changed", `${why} Someone may be posing as ${name}, or another device has its address.`, 3);
  }
}

/** Asks a peer to pin this device's new key in place of an earlier one. */
export async function announce(peer: Target, successions: Succession[]): Promise<void> {
  await withNewestKey(peer, (newest) => post(newest, SUCCESSION_ROUTE, { successions }));
}
