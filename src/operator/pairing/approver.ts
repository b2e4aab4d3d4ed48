// The second key that `invite --approver` or `--operator` pins beside a peer's own, since nobody answers their own call.
import { checkedName } from "../../home/home.ts";
import { type Peer, rootOf } from "../../home/pins.ts";
import { usage } from "../../lib/errors.ts";
import { NO_PERMISSIONS, type Permissions, ROLES, signGrant } from "../../trust/grant.ts";
import type { PublicJwk } from "../../trust/keys.ts";
import { type CallerStores, refuseTakenName, type SigningDeps } from "../grants/callers.ts";
import { signOperator } from "../remote/operators.ts";

export const approverName = (name: string): string => `${name}-approver`;

export const approverOf = ({ pins }: CallerStores, name: string): Peer | undefined =>
  pins.all().find((peer) => peer.approverOf === name);

/** A peer's earlier approver key may be replaced, as when its passphrase is lost. No other pin may. */
export function checkApprover(deps: CallerStores, owner: string, key?: PublicJwk): void {
  const name = checkedName("peer", approverName(owner));
  refuseTakenName(deps, name);
  const other = [deps.pins.find(name), key && deps.pins.withId(key.kid)].find((pin) => pin && pin.approverOf !== owner);
  if (!other) return;
  throw usage(
    `${other.name} has the name or the key of ${owner}'s approver. First run: postern peer remove ${other.name}`,
  );
}

/**
 * It gets the clearance and expiry of `like`, its peer's grant, so that it may see previews of that peer's calls.
 * A key that is an operator already stays one. A key that replaces it does not become one unless `operator` is set.
 */
export function pinApprover(
  deps: SigningDeps,
  owner: string,
  key: PublicJwk,
  like: Permissions = NO_PERMISSIONS,
  operator = false,
): Permissions {
  const { clearance, compartments, expires } = like;
  const powers = { ...NO_PERMISSIONS, ...ROLES.approver, clearance, compartments, expires };
  const peer = { name: approverName(owner), key, approverOf: owner };
  deps.pins.save({
    ...peer,
    operator: operator ? signOperator(deps.identity, peer) : deps.pins.withKid(key.kid)?.operator,
    grant: signGrant(deps.identity, rootOf(peer), powers, deps.clock.now()),
  });
  return powers;
}
