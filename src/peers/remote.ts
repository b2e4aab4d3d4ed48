// A handle for calling a pinned peer, which recovers when either end has rotated its key.
import { type Home, loadIdentity } from "../home/home.ts";
import { askService, lockOrConnect } from "../home/lock.ts";
import { type Peer, Pins, readPeer, rootOf } from "../home/pins.ts";
import { ownSuccessions } from "../home/successions.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { hasAddress } from "../protocol/route.ts";
import { keysAfter, type Succession } from "../protocol/succession.ts";
import type { Permissions } from "../trust/grant.ts";
import type { Identity } from "../trust/keys.ts";
import { carryingHead, remindingOfLog } from "./fleet-head.ts";
import { outgoingOf, responseOf } from "./http.ts";
import { narrowed } from "./narrow.ts";
import { announce } from "./pairing.ts";
import { originOf, successionsOf } from "./reach.ts";
import { type Answer, type Ends, type Recover, type Send, signingSend } from "./signing-fetch.ts";

/** A peer that can be called. */
export interface Remote {
  name: string;
  /** The id of its first key, which rotations do not change. */
  root: string;
  /** The address of a route, such as `/mcp`. */
  url(route: string): URL;
  fetch: typeof fetch;
  /** As `fetch`, without the copies that it makes of each body. */
  send: Send;
  /** An answer of `send`, as `fetch` gives it. A stream must be read through this. */
  responseOf(answer: Answer): Response;
}

export const fetchOf =
  ({ send, responseOf }: Pick<Remote, "send" | "responseOf">): typeof fetch =>
  async (input, init) =>
    responseOf(await send(await outgoingOf(input, init)));

function remoteOf(home: Home, self: Identity, peer: Peer, recover: Recover): Remote {
  const { name } = peer;
  if (!hasAddress(peer))
    throw usage(`${name} has no address. Give it one with: postern peer add ${name} --key FILE --url URL`);
  const send = carryingHead(home, peer, signingSend(self, peer, remindingOfLog(home, recover), home));
  const calls = { send, responseOf: ({ incoming, body }: Answer) => responseOf(incoming, body) };
  return { name, root: rootOf(peer), url: (route) => new URL(route, originOf(peer)), ...calls, fetch: fetchOf(calls) };
}

/**
 * Needs neither the home's lock nor a service, and keeps working when either end rotates its key. `only` narrows
 * what it may do there.
 */
export function remoteNamed(home: Home, name: string, only: Partial<Permissions> = {}): Remote {
  const ends = (peer = readPeer(home, name)): Ends =>
    Object.keys(only).length > 0 ? narrowed(loadIdentity(home), peer, only) : [loadIdentity(home), peer];

  const recover: Recover = async (code, self, used) => {
    if (code === "key_changed") return rotatedPeer(home, name, used).then((peer) => peer && ends(peer));
    const now = ends({ ...readPeer(home, name), key: used.key });
    return (await remindPeer(home, used)) || now[0].jwk.kid !== self.jwk.kid ? now : undefined;
  };
  return remoteOf(home, ...ends(), recover);
}

/** Calls a peer with the approver key. That key never rotates, but the peer's may. */
export function remoteAsApprover(home: Home, name: string, approver: Identity): Remote {
  const recover: Recover = async (code, _, used) => {
    if (code === "key_unknown") {
      const next = "Have it make an invitation for this machine with --approver or --operator, and join here.";
      throw new Failure("approver_unknown", `${name} does not know this approver key. ${next}`, 3);
    }
    const peer = await rotatedPeer(home, name, used);
    return peer && [approver, peer];
  };
  return remoteOf(home, approver, readPeer(home, name), recover);
}

/** The peer, if it has a newer key than the one that a request `used`. Another process may have pinned that already. */
async function rotatedPeer(home: Home, name: string, used: Peer): Promise<Peer | undefined> {
  let peer = readPeer(home, name);
  const successions = (await successionsOf({ ...peer, home })) ?? [];
  const key = keysAfter(peer.key, successions).at(-1);
  if (key) {
    // The call does not wait, because its own process may hold the lock. If this fails, the next call tries again.
    repin(home, successions).catch((error) => log("warn", `${name}'s new key is not saved. ${messageOf(error)}`));
    peer = { ...peer, key, former: [...(peer.former ?? []), peer.key.kid] };
  }
  return peer.key.kid === used.key.kid ? undefined : peer;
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
async function remindPeer(home: Home, peer: Peer): Promise<boolean> {
  const successions = ownSuccessions(home, loadIdentity(home).jwk);
  if (successions.length === 0) return false;
  return announce({ ...peer, home }, successions).then(
    () => true,
    () => false,
  );
}
