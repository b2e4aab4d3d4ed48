// Rotating this device's key, and following a peer that has rotated its own.

import { type Peer, rootOf } from "../../home/pins.ts";
import { addSuccession, ownSuccessions } from "../../home/successions.ts";
import { Failure, messageOf, usage } from "../../lib/errors.ts";
import { writeAtomic } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import { subgrantAt } from "../../peers/narrow.ts";
import { announce } from "../../peers/pairing.ts";
import { hasAddress } from "../../protocol/route.ts";
import { keysAfter, type Succession } from "../../protocol/succession.ts";
import { type Identity, identityOf, newKeyPem } from "../../trust/keys.ts";
import { changed, type Parts } from "../parts.ts";

const TOLD_AT_ONCE = 16;
/** Each costs many checks, or a write and a record, and needs no grant. */
const MAX_MOVES_A_MINUTE = 10;

interface Rotated {
  was: string;
  kid: string;
  /** Peers with an address. Those with a `fault` learn of the new key at the next call. */
  told: { name: string; fault?: string }[];
  warnings: string[];
}

let rotating = false;

export const actions = {
  async keyRotate(parts: Parts, _: object): Promise<Rotated> {
    if (rotating) throw usage("The key is being rotated already. Wait for that to end.");
    rotating = true;
    try {
      return await rotate(parts);
    } finally {
      rotating = false;
    }
  },

  peerFollow: async (parts: Parts, input: { successions: Succession[] }): Promise<void> =>
    void (await followPeer(parts, input.successions)),
};

async function rotate(parts: Parts): Promise<Rotated> {
  const { home, identity, journal, pins, network } = parts;
  const [old, pem] = [{ ...identity }, newKeyPem()];
  const next = identityOf(pem);
  // If the journal cannot be written, the new key could not vouch there for the old one.
  await journal.append({ kind: "operator", action: "key rotate", detail: { from: old.jwk.x, to: next.jwk.x } });
  addSuccession(home, old, next);
  writeAtomic(home.certs("device.key"), pem);
  await journal.rekey(next);
  // Every part holds this one object, so all sign with the new key from here on.
  Object.assign(identity, next);
  await network?.rekey();

  const warnings = pins.all().flatMap((peer) => (peer.subgrant ? passOn(parts, old, peer) : []));
  warnings.push(...signedOff(parts, old));
  const successions = ownSuccessions(home, next.jwk);
  const waiting = pins.all().filter((peer) => hasAddress(peer) && !peer.subgrant);
  const told: Rotated["told"] = [];
  const tell = async (): Promise<void> => {
    for (let peer = waiting.shift(); peer; peer = waiting.shift()) {
      told.push({ name: peer.name, fault: await announce(peer, successions).then(() => undefined, messageOf) });
    }
  };
  await Promise.all(Array.from({ length: TOLD_AT_ONCE }, tell));
  return { was: old.jwk.kid, kid: next.jwk.kid, told: told.sort((a, b) => a.name.localeCompare(b.name)), warnings };
}

/** The old key may have been stolen, so what it signed, or what was signed for it, does not carry over. */
function signedOff({ packs, engagements }: Parts, { jwk }: Identity): string[] {
  const names = [
    ...packs.all().flatMap(({ signed }) => (signed.signer === jwk.x ? `The pack ${signed.pack.name}` : [])),
    ...engagements.all().flatMap(({ rules }) => (rules.device === jwk.kid ? `The engagement ${rules.name}` : [])),
  ];
  return names.map((name) => `${name} is tied to the old key, and is off until you sign and add it again.`);
}

/** A sub-grant names our old key, and the peer pins neither. All that we can do is sign it over to the new one. */
function passOn({ identity, pins }: Parts, old: Identity, peer: Peer): string {
  const next = "Ask its signer for a new one.";
  try {
    pins.save({ ...peer, subgrant: subgrantAt(old, peer, identity.jwk, {}) });
    return `The sub-grant at ${peer.name} works with the new key, but also with the old one until it expires. ${next}`;
  } catch {
    return `The sub-grant at ${peer.name} is too long to pass on to the new key. ${next}`;
  }
}

/** The pinned keys that have moved in this minute, so the operator's pins bound it. */
const moves = { since: 0, counts: new Map<string, number>() };

/** Pins a peer's new key in place of the one that signed for it. Telling the same news twice changes nothing. */
export async function followPeer(parts: Parts, successions: Succession[]): Promise<Peer> {
  if (performance.now() - moves.since > 60_000) Object.assign(moves, { since: performance.now(), counts: new Map() });
  const peer = parts.pins.inLine(successions);
  if (!peer) throw new Failure("key_unknown", "None of your keys is pinned on this device.");
  const count = moves.counts.get(rootOf(peer)) ?? 0;
  if (count >= MAX_MOVES_A_MINUTE) throw new Failure("too_many_messages", "Your key changes too often. Wait a minute.");
  // It counts wherever it leads, but only if the peer itself has signed its first step.
  const first = successions.find(({ from }) => from === peer.key.x);
  const signed = first && keysAfter(peer.key, [first]).length > 0;
  if (signed) moves.counts.set(rootOf(peer), count + 1);
  const moved = signed ? parts.pins.follow(successions) : undefined;
  if (moved) {
    log("info", `${peer.name} has rotated its key. Its fingerprint is now ${moved.key.kid}.`);
    await changed(parts, "peer rotated", { name: peer.name, from: peer.key.x, key: moved.key.x });
  }
  const now = moved ?? peer;
  if (now.key.x === successions.at(-1)?.to) return now;
  throw new Failure("succession_invalid", "The key that is pinned for you here has not signed for your new one.");
}
