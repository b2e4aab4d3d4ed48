import type { Home } from "./home.ts";

/** The devices of this home's fleet, each under the name that `readPeer` takes, with its tags. Undefined without a fleet. */
export function fleetTags(_home: Home): Map<string, string[]> | undefined {
  return undefined;
}
