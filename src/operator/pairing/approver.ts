// The second key that `invite --approver` pins beside a peer's own, since nobody answers their own call.
import { checkedName } from "../../home/home.ts";
import { type Peer, rootOf } from "../../home/pins.ts";
import { usage } from "../../lib/errors.ts";
import { NO_PERMISSIONS, type Permissions, ROLES, signGrant } from "../../trust/grant.ts";
import type { PublicJwk } from "../../trust/keys.ts";
import { refuseTakenName } from "../grants/callers.ts";
import type { Parts } from "../parts.ts";

export const approverName = (name: string): string => `${name}-approver`;

export const approverOf = ({ pins }: Parts, name: string): Peer | undefined =>
  pins.all().find((peer) => peer.approverOf === name);

/** A peer's earlier approver key may be replaced, as when its passphrase is lost. No other pin may. */
export function checkApprover(parts: Parts, owner: string, key?: PublicJwk): void {
  const name = checkedName("peer", approverName(owner));
  refuseTakenName(parts, name);
  const other = [parts.pins.find(name), key && parts.pins.withId(key.kid)].find(
    (pin) => pin && pin.approverOf !== owner,
  );
  if (!other) return;
  throw usage(
    `${other.name} has the name or the key of ${owner}'s approver. First run: postern peer remove ${other.name}`,
  );
}

/** It is cleared as its peer is, so that it may see the previews of that peer's calls, and it lasts as long. */
export function pinApprover(
  parts: Parts,
  owner: string,
  key: PublicJwk,
  like: Permissions = NO_PERMISSIONS,
): Permissions {
  const { clearance, compartments, expires } = like;
  const powers = { ...NO_PERMISSIONS, ...ROLES.approver, clearance, compartments, expires };
  const peer = { name: approverName(owner), key, approverOf: owner };
  parts.pins.save({ ...peer, grant: signGrant(parts.identity, rootOf(peer), powers, parts.clock.now()) });
  return powers;
}
