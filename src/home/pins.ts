import type { KeyObject } from "node:crypto";
import * as z from "zod";
import { messageOf, usage } from "../lib/errors.ts";
import { removeFile } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { type Route, routeSchema } from "../protocol/route.ts";
import { keysAfter, MAX_SUCCESSIONS, type Succession } from "../protocol/succession.ts";
import { type Grant, grantSchema, type Permissions } from "../trust/grant.ts";
import { type Identity, jwkOf, type PublicJwk, publicKeyOf } from "../trust/keys.ts";
import { checkedName, type Home } from "./home.ts";
import { readStored, storedNames, writeCaller } from "./stored.ts";
import { isOwnGrant } from "./successions.ts";

/** Another device's key, pinned under a name. */
export interface Peer extends Route {
  name: string;
  key: PublicJwk;
  /** The ids of the keys that it had before, starting with the one that was first pinned. */
  former?: string[];
  /** The hash of the ticket that lets it reach this device through a hub. */
  ticketHash?: string;
  grant?: Grant;
  /** The sub-grant that admits this device to the peer, if the peer has not pinned its key. */
  subgrant?: string;
  /** This is the approver key of the peer of that name. */
  approverOf?: string;
  /** The peer has pinned this device's approver key. */
  answeredFor?: true;
}

/** The id of a peer's first key. Its grant, posture and limits are stored under this, so they survive key rotation. */
export const rootOf = ({ key, former }: Peer): string => former?.[0] ?? key.kid;

const idsOf = ({ key, former = [] }: Peer): string[] => [...former, key.kid];

const peerSchema = routeSchema.extend({
  key: z.object({ x: z.string().length(43) }).transform(({ x }) => jwkOf(x)),
  former: z.array(z.string()).optional(),
  ticketHash: z.string().optional(),
  subgrant: z.string().optional(),
  approverOf: z.string().optional(),
  answeredFor: z.literal(true).optional(),
  grant: grantSchema.optional(),
});

const fileOf = (home: Home, name: string): string => home.config("peers", `${checkedName("peer", name)}.json`);

export const peerNames = (home: Home): string[] => storedNames(home.config("peers"));

export function readPeer(home: Home, name: string): Peer {
  const stored = readStored(fileOf(home, name), peerSchema);
  if (stored) return { name, ...stored };
  const known = peerNames(home).slice(0, 20).join(", ") || "none";
  throw usage(`No peer is named "${name}" (pinned: ${known}). Pin it with: postern peer add ${name} --key FILE`);
}

/** A peer, with values that are computed lazily: verifying a thousand grants would slow the start. */
interface Pin {
  peer: Peer;
  publicKey?: KeyObject;
  isValidGrant?: boolean;
}

/** The pinned peers. Only the holder of the home's lock uses this. */
export class Pins {
  /** By each peer's present key, and by those before it. */
  readonly #byKid = new Map<string, Pin>();

  constructor(
    private readonly home: Home,
    private readonly device: Identity,
  ) {
    for (const name of peerNames(home)) {
      try {
        this.#index(readPeer(home, name));
      } catch (error) {
        log("warn", `The peer ${name} is not admitted. ${messageOf(error)}`);
      }
    }
  }

  all(): Peer[] {
    return [...new Set(this.#byKid.values())].map(({ peer }) => peer).sort((a, b) => a.name.localeCompare(b.name));
  }

  find(name: string): Peer | undefined {
    for (const { peer } of this.#byKid.values()) if (peer.name === name) return peer;
    return undefined;
  }

  /** Throws if there is no such peer. */
  named(name: string): Peer {
    return this.find(name) ?? readPeer(this.home, name);
  }

  /** The peer whose present key this is. */
  withKid(kid: string): Peer | undefined {
    const peer = this.withId(kid);
    return peer?.key.kid === kid ? peer : undefined;
  }

  /** The peer that has this key, or had it. */
  withId(kid: string): Peer | undefined {
    return this.#byKid.get(kid)?.peer;
  }

  /** The peer that these key rotations claim to be about. Nothing is verified. */
  inLine(successions: Succession[]): Peer | undefined {
    const keys = successions.flatMap(({ from, to }) => [from, to]);
    return keys.map((x) => this.withId(jwkOf(x).kid)).find(Boolean);
  }

  /** Follows a peer's signed key rotations to its newest key. Returns the peer if its key changed. */
  follow(successions: Succession[]): Peer | undefined {
    const peer = this.inLine(successions);
    const keys = peer ? keysAfter(peer.key, successions) : [];
    const key = keys.at(-1);
    // Moving onto a known key would merge two callers, or bring a retired key back.
    if (!peer || !key || keys.some(({ kid }) => this.withId(kid) || kid === this.device.jwk.kid)) return undefined;
    const former = [...(peer.former ?? []), ...[peer.key, ...keys.slice(0, -1)].map(({ kid }) => kid)];
    const moved = { ...peer, key, former: [rootOf(peer), ...former.slice(1).slice(-MAX_SUCCESSIONS)] };
    this.save(moved);
    return moved;
  }

  publicKey(kid: string): KeyObject | undefined {
    const pin = this.#byKid.get(kid);
    if (pin) pin.publicKey ??= publicKeyOf(pin.peer.key);
    return pin?.publicKey;
  }

  /** The permissions in a key's grant, if this device signed it. The grant may have expired. */
  powers(kid: string): Permissions | undefined {
    const pin = this.#byKid.get(kid);
    if (!pin?.peer.grant) return undefined;
    pin.isValidGrant ??= isOwnGrant(this.home, this.device.jwk, rootOf(pin.peer), pin.peer.grant);
    return pin.isValidGrant ? pin.peer.grant.powers : undefined;
  }

  save(peer: Peer): void {
    const { name, ...stored } = peer;
    writeCaller(fileOf(this.home, name), stored);
    this.#forget(name);
    this.#index(peer);
  }

  remove(name: string): void {
    removeFile(fileOf(this.home, name));
    this.#forget(name);
  }

  #index(peer: Peer): void {
    const pin = { peer };
    for (const kid of idsOf(peer)) this.#byKid.set(kid, pin);
  }

  #forget(name: string): void {
    const peer = this.find(name);
    for (const kid of peer ? idsOf(peer) : []) this.#byKid.delete(kid);
  }
}
