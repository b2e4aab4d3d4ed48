// A succession records a key rotation: the old key's signature on the new one.
import { MAX_SUCCESSIONS, type Succession, signSuccession, successionsSchema } from "../protocol/succession.ts";
import { type Grant, isValidGrant } from "../trust/grant.ts";
import { type Identity, jwkOf, type PublicJwk } from "../trust/keys.ts";
import type { Home } from "./home.ts";
import { readStored, writeStored } from "./stored.ts";

const fileOf = (home: Home): string => home.certs("successions.json");

/** The successions that led to this key. One whose new key was never saved, because of a crash, is left out. */
export function ownSuccessions(home: Home, key: PublicJwk): Succession[] {
  const all = readStored(fileOf(home), successionsSchema)?.successions ?? [];
  return all.slice(0, all.findLastIndex(({ to }) => to === key.x) + 1);
}

/** The device's key and those before it, newest first. */
export const ownKeys = (home: Home, key: PublicJwk): PublicJwk[] => [
  key,
  ...ownSuccessions(home, key)
    .map(({ from }) => jwkOf(from))
    .reverse(),
];

/** Whether this device signed a grant. Its earlier keys count too, since grants never come from outside the home. */
export const isOwnGrant = (home: Home, key: PublicJwk, subject: string, grant: Grant): boolean =>
  isValidGrant(key, subject, grant) || ownKeys(home, key).some((former) => isValidGrant(former, subject, grant));

/** Call this before replacing the key file, so that peers can always follow the rotation. */
export function addSuccession(home: Home, old: Identity, next: Identity): void {
  const successions = [...ownSuccessions(home, old.jwk), signSuccession(old, next)].slice(-MAX_SUCCESSIONS);
  writeStored(fileOf(home), { successions });
}
