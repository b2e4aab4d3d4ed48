// Which keys may do the operator's actions from another machine.
import type { Gate } from "../../gate/gate.ts";
import type { Home } from "../../home/home.ts";
import { type Peer, type Pins, rootOf } from "../../home/pins.ts";
import { ownKeys } from "../../home/successions.ts";
import type { Identity, PublicJwk } from "../../trust/keys.ts";
import { isValidDocument, signDocument } from "../../trust/signed.ts";

export interface OperatorDeps {
  home: Home;
  identity: Identity;
  pins: Pins;
  gate: Gate;
}

export interface Operator {
  /** Its name in the journal. */
  name: string;
  /** The id of its first key. */
  root: string;
  key: PublicJwk;
}

const purposeFor = (peer: Peer): string => `operator ${rootOf(peer)}`;

/** The value for a pin's `operator`. Like a grant it is signed, so a pin that was edited or copied here gains nothing. */
export const signOperator = (device: Identity, peer: Peer): string =>
  signDocument(device, purposeFor(peer), {}).signature;

const verified = new WeakMap<Peer, boolean>();

function isEnrolled({ home, identity }: OperatorDeps, peer: Peer): boolean {
  const signature = peer.operator;
  if (signature === undefined) return false;
  if (!verified.has(peer)) {
    const signedBy = (key: PublicJwk): boolean => isValidDocument(key, purposeFor(peer), { signature });
    verified.set(peer, ownKeys(home, identity.jwk).some(signedBy));
  }
  return verified.get(peer) === true;
}

/**
 * Every key that is an operator here now. Admission, open streams, approvals and the guard against a lockout all go by
 * this list. `switch off all` stops callers only, since an operator must be able to undo it.
 */
export function operators(deps: OperatorDeps): Operator[] {
  return deps.pins
    .all()
    .filter((peer) => isEnrolled(deps, peer))
    .map((peer) => ({ name: peer.name, root: rootOf(peer), key: peer.key }))
    .filter(({ name }) => !deps.gate.deps.switches.off.has(`caller:${name}`));
}

export const isOperator = (deps: OperatorDeps, root: string): boolean =>
  operators(deps).some((operator) => operator.root === root);
