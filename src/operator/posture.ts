import type { Posture, Postures } from "../gate/state/postures.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import type { Changed } from "./action.ts";
import { type CallerStores, callerNamed } from "./grants/callers.ts";

interface PostureDeps extends CallerStores {
  postures: Postures;
  sandbox: Sandbox;
  changed: Changed;
}

export const actions = {
  /** Returns the posture as it was. */
  async postureReset(deps: PostureDeps, { name }: { name: string }): Promise<Posture> {
    const root = callerNamed(deps, name).root;
    const before = deps.postures.of(root);
    // The sandbox's files may hold what the caller has read, so their deletion starts before the posture is lowered.
    const emptied = deps.sandbox.reset(root);
    deps.postures.reset(root);
    await emptied;
    await deps.changed("posture reset", { name, label: before.label, untrusted: before.untrusted });
    return before;
  },
};
