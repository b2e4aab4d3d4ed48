// Lets a person's name in the fleet stand for them on every device. A pin from an earlier pairing keeps its own name,
// since the config, the switches and the journal may hold that.
import { pinnedAs } from "../../home/pins.ts";
import { usage } from "../../lib/errors.ts";
import type { RemoteOperator } from "../action.ts";
import type { CallerStores } from "../grants/callers.ts";

type NameDeps = CallerStores & { remote?: RemoteOperator };
type Input = Record<string, unknown>;

/** The actions that take a caller's name, each with the path to it in its input. */
const NAME_FIELDS: Record<string, string[]> = {
  changes: ["caller"],
  check: ["name"],
  grant: ["name"],
  invitationWithdraw: ["name"],
  invite: ["name"],
  journalList: ["filter", "caller"],
  peerRemove: ["name"],
  postureReset: ["name"],
  revoke: ["name"],
  switch: ["target"],
  undo: ["caller"],
};

function ownName({ pins, tokens, remote }: NameDeps, name: string): string {
  const pinned = pinnedAs(pins.all(), name);
  if (!pinned) return name;
  if (!pins.find(name) && !tokens.find(name)) return pinned;
  // A command for one device means that device's name. One for several must not act on a stranger here.
  if (!remote?.amongOthers) return name;
  const next = `Name this device alone, and give ${pinned} for the fleet's, or ${name} for the other.`;
  throw usage(`Two callers here go by ${name}, so nothing was done. ${next}`);
}

function replaced(deps: NameDeps, value: unknown, [field, ...rest]: string[]): unknown {
  // A switch may have the prefix `caller:`.
  if (field === undefined)
    return typeof value === "string" ? value.replace(/(?<=^|^caller:)[^:]+$/, (name) => ownName(deps, name)) : value;
  return { ...(value as Input), [field]: replaced(deps, (value as Input)[field], rest) };
}

/** An action's input, with a fleet's name replaced by this device's own for that key. */
export const withOwnNames = (deps: NameDeps, action: string, input: unknown): unknown =>
  NAME_FIELDS[action] ? replaced(deps, input, NAME_FIELDS[action]) : input;
