// A device's side of a taint that crosses devices: it takes on what a caller has read elsewhere, and reports its own.
import type { Gate } from "../../gate/gate.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import {
  type Carried,
  carriedText,
  joinMarkings,
  OWN_MACHINE,
  POSTURE_COMMENT,
  POSTURE_HEADER,
} from "../../protocol/carried.ts";
import { randomId } from "../../trust/keys.ts";
import { taints } from "../../trust/labels/labels.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Fields } from "../../trust/signature.ts";
import type { Refusal } from "./authenticator.ts";

const PLACES = new Map([
  ["@all", "other devices"],
  [OWN_MACHINE, "your own machine"],
]);

/** Raises the caller's posture, and closes what that forbids, before its request goes on. It never lowers one. */
export async function takeOn(gate: Gate, caller: Caller, carried: Carried): Promise<Refusal | undefined> {
  const { postures } = gate.deps;
  const { from = "@all", checked } = carried;
  // Where the caller gives no name, the one that it has in the fleet is the most likely.
  const as = (carried.as ?? "@all").replaceAll("@all", caller.alias ?? caller.name);
  const places = new Set(from.split(",").map((one) => PLACES.get(one) ?? one));
  const source = { what: `data on ${[...places].join(", ")}`, from, as, ...joinMarkings(carried, carried) };
  if (postures.wouldRaise(caller.root, source) && !checked) {
    const detail = "This would taint you here. Check that the posture still stands, and send it again with ;checked.";
    return [409, "posture_unchecked", detail];
  }
  try {
    await gate.raise(caller, source, randomId());
    return undefined;
  } catch (error) {
    return [503, codeOf(error) ?? "posture_failed", messageOf(error)];
  }
}

/** What the caller has read on this device, if that would taint it here or under the default policy. */
function reportOf({ deps }: Gate, { root, name }: Caller): string | undefined {
  const own = deps.postures.own(root);
  const counts = taints(own.label, deps.config.current.policy.taintAt) || taints(own.label, "confidential");
  return counts || own.untrusted ? carriedText({ ...own, as: name }) : undefined;
}

export function reportField(gate: Gate, caller: Caller): Fields {
  const report = reportOf(gate, caller);
  return report ? { [POSTURE_HEADER]: report } : {};
}

/** Passes a stream of whole events on, with a comment ahead of the first one after each change of the report. */
export function reporting(gate: Gate, caller: Caller): TransformStream<Uint8Array, Uint8Array> {
  let last = reportOf(gate, caller);
  return new TransformStream({
    transform(chunk, controller) {
      const now = reportOf(gate, caller);
      if (now && now !== last) controller.enqueue(Buffer.from(`: ${POSTURE_COMMENT}${now}\n\n`));
      last = now;
      controller.enqueue(chunk);
    },
  });
}
