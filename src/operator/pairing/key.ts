// Rotating this device's key, and following a peer that has rotated its own.
import type { Home } from "../../home/home.ts";
import { type Peer, type Pins, rootOf } from "../../home/pins.ts";
import { addSuccession, ownSuccessions } from "../../home/successions.ts";
import type { Journal } from "../../journal/journal.ts";
import { Failure, messageOf, usage } from "../../lib/errors.ts";
import { writeAtomic } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import type { Packs } from "../../packs/packs.ts";
import type { Engagements } from "../../packs/security/engagements.ts";
import { subgrantAt } from "../../peers/narrow.ts";
import { announce } from "../../peers/pairing.ts";
import { hasAddress } from "../../protocol/route.ts";
import { keysAfter, type Succession } from "../../protocol/succession.ts";
import { type Identity, identityOf, newKeyPem } from "../../trust/keys.ts";
import type { Changed, Network } from "../action.ts";

export interface FollowDeps {
  pins: Pins;
  changed: Changed;
}

interface KeyDeps extends FollowDeps {
  identity: Identity;
  home: Home;
  journal: Journal;
  packs: Packs;
  engagements: Engagements;
  network?: Network;
}

const MAX_ANNOUNCING = 16;
/** For each peer. Following a rotation needs no grant, and costs signature checks, a write and a journal record. */
const MAX_ROTATIONS_A_MINUTE = 10;

let rotating = false;

export const actions = {
  keyShow: ({ identity }: KeyDeps, _: object) => identity.jwk,

  async keyRotate(deps: KeyDeps, _: object) {
    if (rotating) throw usage("The key is being rotated already. Wait for that to end.");
    rotating = true;
    try {
      return await rotate(deps);
    } finally {
      rotating = false;
    }
  },

  peerFollow: async (deps: KeyDeps, input: { successions: Succession[] }): Promise<void> =>
    void (await followPeer(deps, input.successions)),
};

async function rotate(deps: KeyDeps) {
  const { home, identity, journal, pins, network } = deps;
  const [old, pem] = [{ ...identity }, newKeyPem()];
  const next = identityOf(pem);
  // The record comes first: without it, the journal could not be verified across the change of key.
  await journal.append({ kind: "operator", action: "key rotate", detail: { from: old.jwk.x, to: next.jwk.x } });
  addSuccession(home, old, next);
  writeAtomic(home.certs("device.key"), pem);
  await journal.rekey(next);
  // Every part holds this one object, so all sign with the new key from here on.
  Object.assign(identity, next);
  await network?.rekey();

  const warnings = pins.all().flatMap((peer) => (peer.subgrant ? transferSubgrant(deps, old, peer) : []));
  warnings.push(...tiedToOldKey(deps, old));
  const successions = ownSuccessions(home, next.jwk);
  const waiting = pins.all().filter((peer) => hasAddress(peer) && !peer.subgrant);
  // Peers with a `fault` learn of the new key at the next call.
  const told: { name: string; fault?: string }[] = [];
  const tell = async (): Promise<void> => {
    for (let peer = waiting.shift(); peer; peer = waiting.shift()) {
      told.push({ name: peer.name, fault: await announce(peer, successions).then(() => undefined, messageOf) });
    }
  };
  await Promise.all(Array.from({ length: MAX_ANNOUNCING }, tell));
  return { was: old.jwk.kid, kid: next.jwk.kid, told: told.sort((a, b) => a.name.localeCompare(b.name)), warnings };
}

/** The old key may have been stolen, so what it signed, or what was signed for it, does not carry over. */
function tiedToOldKey({ packs, engagements }: KeyDeps, { jwk }: Identity): string[] {
  const names = [
    ...packs.all().flatMap(({ signed }) => (signed.signer === jwk.x ? `The pack ${signed.pack.name}` : [])),
    ...engagements.all().flatMap(({ rules }) => (rules.device === jwk.kid ? `The engagement ${rules.name}` : [])),
  ];
  return names.map((name) => `${name} is tied to the old key, and is off until you sign and add it again.`);
}

/** A sub-grant names our old key, and the peer pins neither key, so the old key delegates it to the new one. */
function transferSubgrant({ identity, pins }: KeyDeps, old: Identity, peer: Peer): string {
  const next = "Ask its signer for a new one.";
  try {
    pins.save({ ...peer, subgrant: subgrantAt(old, peer, identity.jwk, {}) });
    return `The sub-grant at ${peer.name} works with the new key, but also with the old one until it expires. ${next}`;
  } catch {
    return `The sub-grant at ${peer.name} is too long to pass on to the new key. ${next}`;
  }
}

/** Rotations in the current minute, by pinned key. The number of pins bounds its size. */
const rotations = { since: 0, counts: new Map<string, number>() };

/** Pins a peer's new key in place of the one that signed for it. It is idempotent. */
export async function followPeer(deps: FollowDeps, successions: Succession[]): Promise<Peer> {
  if (performance.now() - rotations.since > 60_000)
    Object.assign(rotations, { since: performance.now(), counts: new Map() });
  const peer = deps.pins.inLine(successions);
  if (!peer) throw new Failure("key_unknown", "None of your keys is pinned on this device.");
  const count = rotations.counts.get(rootOf(peer)) ?? 0;
  if (count >= MAX_ROTATIONS_A_MINUTE)
    throw new Failure("too_many_messages", "Your key changes too often. Wait a minute.");
  // An attempt counts toward the limit even if it fails, but only if the peer's pinned key signed its first step.
  const first = successions.find(({ from }) => from === peer.key.x);
  const signed = first && keysAfter(peer.key, [first]).length > 0;
  if (signed) rotations.counts.set(rootOf(peer), count + 1);
  const moved = signed ? deps.pins.follow(successions) : undefined;
  if (moved) {
    log("info", `${peer.name} has rotated its key. Its fingerprint is now ${moved.key.kid}.`);
    await deps.changed("peer rotated", { name: peer.name, from: peer.key.x, key: moved.key.x });
  }
  const now = moved ?? peer;
  if (now.key.x === successions.at(-1)?.to) return now;
  throw new Failure("succession_invalid", "The key that is pinned for you here has not signed for your new one.");
}
