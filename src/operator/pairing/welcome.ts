// Pairing: answers a join request that presents one of this device's invitations.
import type { FleetStore } from "../../home/fleet.ts";
import type { Issued } from "../../home/invitations.ts";
import { rootOf } from "../../home/pins.ts";
import { Failure } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { isValidJoin, type Join, welcomeTo } from "../../protocol/invitation.ts";
import { signGrant } from "../../trust/grant.ts";
import { checkedJwk, jwkOf, type PublicJwk } from "../../trust/keys.ts";
import { signDocument } from "../../trust/signed.ts";
import type { SigningDeps } from "../grants/callers.ts";
import { isOperator, type OperatorDeps } from "../remote/operators.ts";
import { approverName, checkApprover, pinApprover } from "./approver.ts";
import { checkPin, refuseRemoved } from "./peers.ts";

/** Answers a join: pins its key, with the invitation's grant. The key that has joined may ask again. */
export async function welcome(deps: SigningDeps & OperatorDeps & { fleet: FleetStore }, join: Join): Promise<object> {
  const { identity, invitations, pins } = deps;
  const issued = invitations.find(join.invitation);
  const refuse = (code: string, why: string): Failure =>
    new Failure(`invitation_${code}`, `${why} The operator can make another with: postern invite`);
  if (!issued) throw refuse("unknown", "This device did not make the invitation, or it expired over a week ago.");
  if (!isValidJoin(issued.key, join)) throw refuse("unproved", "The request is not signed by both of its keys.");
  const key = checkedJwk(jwkOf(join.key));

  if (issued.usedBy !== undefined) {
    // A repeat changes nothing, so it cannot bring back a peer or a grant that the operator has withdrawn since.
    if (issued.usedBy !== key.kid || pins.withKid(key.kid)?.name !== issued.name) {
      throw refuse("used", "The invitation has already been used. If that was not you, tell the operator.");
    }
  } else {
    if (issued.withdrawn) throw refuse("withdrawn", "The invitation was withdrawn, or replaced by a newer one.");
    if (!invitations.isOpen(issued)) throw refuse("expired", "The invitation has expired.");
    if (issued.madeBy && !isOperator(deps, issued.madeBy))
      throw refuse("withdrawn", "Whoever made the invitation is no longer an operator.");
    const offered = issued.approver && join.approver?.key;
    if (issued.approver && (!offered || offered === key.x)) {
      throw new Failure(
        "approver_missing",
        "The invitation needs a second key, to approve with. Upgrade postern, and join again.",
      );
    }
    const approver = offered ? checkedJwk(jwkOf(offered)) : undefined;
    refuseRemoved(deps, key, approver);
    await admit(deps, issued, key, join.ticket, approver);
  }
  const granted = pins.powers(key.kid);
  return signDocument(identity, welcomeTo(join), {
    name: issued.name,
    operator: (join.approver && isOperator(deps, jwkOf(join.approver.key).kid)) || undefined,
    powers: granted && { ...granted, env: undefined },
  });
}

/** Nothing is awaited before the invitation is marked, so that two joins cannot both get it. */
async function admit(
  deps: SigningDeps,
  issued: Issued,
  key: PublicJwk,
  ticketHash: string,
  approver?: PublicJwk,
): Promise<void> {
  const { identity, invitations, pins, clock } = deps;
  const { name, lastsMs } = issued;
  checkPin(deps, name, key);
  if (approver) checkApprover(deps, name, approver);
  const peer = { ...pins.find(name), name, key, ticketHash, admittedBy: issued.madeBy };
  const powers = issued.powers && { ...issued.powers, expires: lastsMs && clock.now() + lastsMs };
  pins.save(powers ? { ...peer, grant: signGrant(identity, rootOf(peer), powers, clock.now()) } : peer);
  const approving = approver && pinApprover(deps, name, approver, pins.powers(key.kid), issued.operator);
  invitations.save({ ...issued, usedBy: key.kid });
  log("info", `${name} has joined. Its fingerprint is ${key.kid}.`);
  const granted = powers && { ...powers, env: Object.keys(powers.env) };
  const invitation = issued.key.kid;
  await deps.changed("pair", { name, key: key.x, invitation, powers: granted });
  if (!approver) return;
  await deps.changed("pair", {
    name: approverName(name),
    key: approver.x,
    invitation,
    operator: issued.operator,
    powers: { ...approving, env: [] },
  });
}
