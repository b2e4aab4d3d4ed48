// Peers and tokens, where the operator treats them alike.

import { rootOf } from "../home/pins.ts";
import { usage } from "../trust/errors.ts";
import type { Grant } from "../trust/grant.ts";
import type { Caller } from "../trust/scope.ts";
import type { Core } from "./parts.ts";

const whole = (name: string, root: string): Caller => ({ name, root, id: root, narrowed: [] });

/** Everyone who can hold a grant here. */
export const allCallers = ({ pins, tokens }: Core): Caller[] => [
  ...pins.all().map((peer) => whole(peer.name, rootOf(peer))),
  ...tokens.all().map(({ name, root }) => whole(name, root)),
];

/** Fails with the next step if there is none. */
export const callerNamed = ({ pins, tokens }: Core, name: string): Caller =>
  whole(name, tokens.find(name)?.root ?? rootOf(pins.named(name)));

export function setGrant({ pins, tokens }: Core, name: string, grant: Grant | undefined): void {
  const token = tokens.find(name);
  if (token) tokens.save({ ...token, grant });
  else pins.save({ ...pins.named(name), grant });
}

/** One name means one caller, in commands, switches and the journal. */
export function refuseTakenName({ tokens }: Core, name: string): void {
  if (["operator", "all"].includes(name)) throw usage(`The name "${name}" is reserved. Pick another.`);
  if (tokens.find(name))
    throw usage(`A token is named ${name}. Pick another name, or first run: postern token remove ${name}`);
}
