// Peers and tokens, where the operator treats them alike.

import type { Gate } from "../../gate/gate.ts";
import type { Invitations } from "../../home/invitations.ts";
import { type Pins, pinnedAs, rootOf } from "../../home/pins.ts";
import type { Tokens } from "../../home/tokens.ts";
import type { Clock } from "../../lib/clock.ts";
import { usage } from "../../lib/errors.ts";
import { didYouMean } from "../../lib/text.ts";
import type { Grant, Permissions } from "../../trust/grant.ts";
import type { Identity } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Changed } from "../action.ts";

export interface CallerStores {
  pins: Pins;
  tokens: Tokens;
}

/** What it takes to let a caller in, and to sign or withdraw its grant. */
export interface SigningDeps extends CallerStores {
  identity: Identity;
  invitations: Invitations;
  clock: Clock;
  changed: Changed;
}

const rootCaller = (name: string, root: string): Caller => ({ name, root, id: root, narrowed: [] });

/** Everyone who can hold a grant here. */
export const allCallers = ({ pins, tokens }: CallerStores): Caller[] => [
  ...pins.all().map((peer) => rootCaller(peer.name, rootOf(peer))),
  ...tokens.all().map(({ name, root }) => rootCaller(name, root)),
];

/** What a caller's grant allows, if its signature is valid. It may have expired. */
export const grantOf = ({ pins, tokens }: CallerStores, root: string): Permissions | undefined =>
  pins.powers(root) ?? tokens.powers(root);

export const allGrants = (stores: CallerStores): Permissions[] =>
  allCallers(stores).flatMap(({ root }) => grantOf(stores, root) ?? []);

export function callerNamed(deps: CallerStores, name: string): Caller {
  const { pins, tokens } = deps;
  const token = tokens.find(name);
  if (token) return rootCaller(name, token.root);
  if (pins.find(name) || tokens.all().length === 0) return rootCaller(name, rootOf(pins.named(name)));
  const names = allCallers(deps).map((caller) => caller.name);
  throw usage(`No peer or token is named "${name}". ${didYouMean(name, names)}`);
}

/** A key that loses its grant is no operator any more. Also withdraws an open invitation whose own grant would replace this one. Returns whether there was one. */
export function setGrant(
  { pins, tokens, invitations }: SigningDeps,
  name: string,
  grant: Grant | undefined,
  admittedBy?: string,
): boolean {
  const token = tokens.find(name);
  // A fleet's grant that has failed is no longer tried, so that it cannot replace this one.
  const fleet = pins.find(name)?.fleet;
  if (token) tokens.save({ ...token, grant, admittedBy });
  else if (fleet?.fault) pins.save({ ...pins.named(name), grant, admittedBy, fleet: { ...fleet, fault: undefined } });
  else pins.save({ ...pins.named(name), grant, admittedBy, ...(!grant && { operator: undefined }) });
  return invitations.openFor(name)?.powers !== undefined && invitations.withdraw(name);
}

/** Deletes a removed caller's approvals and rules, so that pinning its key again does not bring them back. */
export function forgetApprovals({ approvals, rules }: Gate, name: string): void {
  for (const approval of approvals.all()) if (approval.caller.name === name) approvals.remove(approval);
  for (const rule of rules.all) if (rule.caller === name) rules.remove(rule.id);
}

/** One name means one caller, in commands, switches and the journal. */
export function refuseTakenName({ pins, tokens }: CallerStores, name: string): void {
  if (["operator", "all"].includes(name)) throw usage(`The name "${name}" is reserved. Pick another.`);
  if (tokens.find(name))
    throw usage(`A token is named ${name}. Pick another name, or first run: postern token remove ${name}`);
  const pinned = !pins.find(name) && pinnedAs(pins.all(), name);
  if (pinned) throw usage(`${name} is the fleet's name for ${pinned}. Pick another name.`);
}
