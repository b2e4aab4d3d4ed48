// The signed `Postern-Version` header. It comes with each `epoch_stale`, which is a device's first answer to a client of
// another protocol. So such a client knows what the device speaks before any request of its own can run.
import { parseItem, serializeItem } from "structured-headers";
import { attempt, Failure } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import type { Fields } from "../trust/signature.ts";
import { MIN_PROTOCOL, PROTOCOL, VERSION } from "./version.ts";

/** What a device runs: its protocol, and the oldest that it works with. */
export interface Speaks {
  version: string;
  protocol: number;
  min: number;
}

export const OWN_SPEAKS: Speaks = { version: VERSION, protocol: PROTOCOL, min: MIN_PROTOCOL };

/** `Postern-Version: "0.2.0";protocol=2;min=1` */
export const VERSION_FIELD: Fields = {
  "postern-version": serializeItem([VERSION, new Map(Object.entries({ protocol: PROTOCOL, min: MIN_PROTOCOL }))]),
};

/** The first release sent no such header. */
export function speaksOf(headers: Fields): Speaks {
  const [version, params] = attempt(() => parseItem(headers["postern-version"] ?? "")) ?? ["0.1.0", new Map()];
  const [protocol, min] = [params.get("protocol"), params.get("min")].map((given) => Number(given) || 1);
  return { version: clip(String(version), 40), protocol: protocol as number, min: min as number };
}

/** What a request relies on: a protocol, and in words what that is needed for. */
export interface Need {
  protocol: number;
  for: string;
}

/** Throws if this postern and the device cannot work together, and says which of the two to upgrade. */
export function refuseIncompatible(name: string, { version, protocol, min }: Speaks, need?: Need): void {
  if (PROTOCOL < min) {
    const why = `${name} runs postern ${version}, which no longer works with this machine's ${VERSION}.`;
    throw new Failure("peer_newer", `${why} Upgrade postern on this machine.`, 3);
  }
  if (protocol >= Math.max(MIN_PROTOCOL, need?.protocol ?? 0)) return;
  const what = protocol < MIN_PROTOCOL ? `for this machine's ${VERSION}` : need?.for;
  throw new Failure("peer_older", `${name} runs postern ${version}, which is too old ${what}. Upgrade ${name}.`, 3);
}
