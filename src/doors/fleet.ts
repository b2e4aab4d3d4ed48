// The door at which a peer asks this device to be the hub of its fleet.
import { textOf } from "../gate/tool.ts";
import { Failure } from "../lib/errors.ts";
import { carry } from "../operator/fleet/answer.ts";
import type { FleetDeps } from "../operator/fleet/apply.ts";
import { entrySchema } from "../protocol/fleet.ts";
import { hubLink } from "../tools/hub-link.ts";
import type { Door } from "./admit/admit.ts";
import { problem } from "./http/problem.ts";

export const carryDoor =
  (deps: FleetDeps): Door =>
  async ({ caller, json }) => {
    const peer = deps.pins.withId(caller.root);
    // A device that a fleet brought here must not outlast that fleet by asking in its own name.
    if (caller.id !== caller.root || !peer || (peer.fleet && !peer.fleet.paired))
      return problem(403, "hub_refused", "A hub carries a fleet only for a key that its operator has pinned.");
    const { result } = await deps.gate.call(caller, hubLink.name, {});
    if (result.isError) return problem(403, "hub_refused", textOf(result));
    try {
      const first = entrySchema.safeParse(json()).data;
      if (!first)
        return problem(400, "message_invalid", "This device cannot read the message. Upgrade postern on both sides.");
      await carry(deps, first, caller.root);
      return Response.json({});
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      return problem(400, error.code, error.message);
    }
  };
