import type { Posture, Postures } from "../gate/state/postures.ts";
import type { Home } from "../home/home.ts";
import { editorOf, forgetTaint, readTaints } from "../home/taints.ts";
import { Failure } from "../lib/errors.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { sha256 } from "../trust/keys.ts";
import type { Changed } from "./action.ts";
import { type CallerStores, callerNamed } from "./grants/callers.ts";

interface PostureDeps extends CallerStores {
  home: Home;
  postures: Postures;
  sandbox: Sandbox;
  changed: Changed;
}

export const postureVersion = (posture: Posture): string => sha256(JSON.stringify(posture));

export const actions = {
  /** Returns the posture as it was. `seen` is the version that the operator read. */
  async postureReset(deps: PostureDeps, { name, seen }: { name: string; seen?: string }): Promise<Posture> {
    const root = callerNamed(deps, name).root;
    const before = deps.postures.of(root);
    if (seen !== undefined && seen !== postureVersion(before))
      throw new Failure("posture_changed", `The posture of ${name} has changed since you saw it, so it was not reset.`);
    // The sandbox's files may hold what the caller has read, so their deletion starts before the posture is lowered.
    const emptied = deps.sandbox.reset(root);
    deps.postures.reset(root);
    // The editor's other entries could not learn of this while no service runs.
    for (const taint of readTaints(deps.home)) if (editorOf(taint.root) === name) forgetTaint(taint);
    await emptied;
    await deps.changed("posture reset", { name, label: before.label, untrusted: before.untrusted });
    return before;
  },
};
