// What a caller does when either end has rotated its key since the two last connected.

import { type Home, loadIdentity } from "../home/home.ts";
import { askService, lockOrConnect } from "../home/lock.ts";
import { type Peer, Pins } from "../home/pins.ts";
import { ownSuccessions } from "../home/successions.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { keysAfter, type Succession } from "../protocol/succession.ts";
import { announce } from "./pairing.ts";
import { successionsOf } from "./reach.ts";

/** The peer with its newest key, if its pinned key has signed a rotation. */
export async function followPeer(home: Home, peer: Peer): Promise<Peer | undefined> {
  const successions = (await successionsOf(peer)) ?? [];
  const key = keysAfter(peer.key, successions).at(-1);
  if (!key) return undefined;
  // The call does not wait, because its own process may hold the lock. If this fails, the next call follows again.
  repin(home, successions).catch((error) => log("warn", `${peer.name}'s new key is not saved. ${messageOf(error)}`));
  return { ...peer, key, former: [...(peer.former ?? []), peer.key.kid] };
}

async function repin(home: Home, successions: Succession[]): Promise<void> {
  const holder = await lockOrConnect(home);
  if ("service" in holder) return void (await askService(holder.service, "peerFollow", { successions }, () => {}));
  try {
    const moved = new Pins(home, loadIdentity(home)).follow(successions);
    if (moved) log("info", `${moved.name} has rotated its key. Pinned the new one, ${moved.key.kid}.`);
  } finally {
    holder.lock.release();
  }
}

/** Sends this device's key rotations to a peer that has missed them. Returns whether the peer accepted them. */
export async function remindPeer(home: Home, peer: Peer): Promise<boolean> {
  const successions = ownSuccessions(home, loadIdentity(home).jwk);
  if (successions.length === 0) return false;
  return announce(peer, successions).then(
    () => true,
    () => false,
  );
}
