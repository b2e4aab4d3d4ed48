import type { Posture } from "../gate/state/postures.ts";
import { callerNamed } from "./grants/callers.ts";
import { changed, type Parts } from "./parts.ts";

export const actions = {
  /** Returns the posture as it was. */
  async postureReset(parts: Parts, { name }: { name: string }): Promise<Posture> {
    const root = callerNamed(parts, name).root;
    const before = parts.postures.of(root);
    // What commands stored under the old posture goes before any command can start under the new one.
    const emptied = parts.sandbox.reset(root);
    parts.postures.reset(root);
    await emptied;
    await changed(parts, "posture reset", { name, label: before.label, untrusted: before.untrusted });
    return before;
  },
};
