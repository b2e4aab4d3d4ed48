// Finds out which of a listener's resources have changed. It is asked at an interval, so a busy source costs no more.
import type { Gate } from "../../gate/gate.ts";
import type { Caller } from "../../trust/scope.ts";

export const UPDATE_INTERVAL_MS = 250;
export const MAX_SUBSCRIBED_URIS = 256;

/** Returns a function that gives the URIs that have changed since it was last called, and that the caller may read. */
export function resourceChanges(gate: Gate, caller: Caller, uris: string[]): () => Promise<string[]> {
  const watched = gate.registry.all().flatMap(({ name, resources }) => {
    const versionOf = resources?.versionOf;
    return versionOf ? [...new Set(uris)].map((uri) => ({ name, uri, versionOf, version: versionOf(uri) })) : [];
  });
  return async () => {
    const changed: string[] = [];
    for (const resource of watched) {
      const { name, uri, versionOf, version } = resource;
      resource.version = versionOf(uri);
      if (resource.version !== version && !(await gate.check(caller, name, { uri })).objection) changed.push(uri);
    }
    return changed;
  };
}
