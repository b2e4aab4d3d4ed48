// Peers and tokens, where the operator treats them alike.

import { type Pins, rootOf } from "../../home/pins.ts";
import type { Tokens } from "../../home/tokens.ts";
import { usage } from "../../lib/errors.ts";
import { didYouMean } from "../../lib/text.ts";
import type { Grant, Permissions } from "../../trust/grant.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Core } from "../parts.ts";

export interface CallerStores {
  pins: Pins;
  tokens: Tokens;
}

const whole = (name: string, root: string): Caller => ({ name, root, id: root, narrowed: [] });

/** Everyone who can hold a grant here. */
export const allCallers = ({ pins, tokens }: CallerStores): Caller[] => [
  ...pins.all().map((peer) => whole(peer.name, rootOf(peer))),
  ...tokens.all().map(({ name, root }) => whole(name, root)),
];

/** What a caller's grant allows, if its signature is valid. It may have expired. */
export const grantOf = ({ pins, tokens }: CallerStores, root: string): Permissions | undefined =>
  pins.powers(root) ?? tokens.powers(root);

export const allGrants = (stores: CallerStores): Permissions[] =>
  allCallers(stores).flatMap(({ root }) => grantOf(stores, root) ?? []);

/** Fails with the next step if there is none. */
export function callerNamed(parts: Core, name: string): Caller {
  const { pins, tokens } = parts;
  const token = tokens.find(name);
  if (token) return whole(name, token.root);
  if (pins.find(name) || tokens.all().length === 0) return whole(name, rootOf(pins.named(name)));
  const names = allCallers(parts).map((caller) => caller.name);
  throw usage(`No peer or token is named "${name}". ${didYouMean(name, names)}`);
}

/** An open invitation with a grant of its own would undo this, so it is withdrawn. Returns whether there was one. */
export function setGrant({ pins, tokens, invitations }: Core, name: string, grant: Grant | undefined): boolean {
  const token = tokens.find(name);
  if (token) tokens.save({ ...token, grant });
  else pins.save({ ...pins.named(name), grant });
  return invitations.openFor(name)?.powers !== undefined && invitations.withdraw(name);
}

/** What was approved for a caller goes with it, so that pinning its key again does not bring that back. */
export function forgetApprovals({ gate: { approvals, rules } }: Core, name: string): void {
  for (const approval of approvals.all()) if (approval.caller.name === name) approvals.remove(approval);
  for (const rule of rules.all) if (rule.caller === name) rules.remove(rule.id);
}

/** One name means one caller, in commands, switches and the journal. */
export function refuseTakenName({ tokens }: Core, name: string): void {
  if (["operator", "all"].includes(name)) throw usage(`The name "${name}" is reserved. Pick another.`);
  if (tokens.find(name))
    throw usage(`A token is named ${name}. Pick another name, or first run: postern token remove ${name}`);
}
