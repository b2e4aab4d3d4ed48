import type { KeyObject } from "node:crypto";
import * as z from "zod";
import { attempt, usage } from "../lib/errors.ts";
import { routeSchema } from "../protocol/route.ts";
import { keysAfter, MAX_SUCCESSIONS, type Succession } from "../protocol/succession.ts";
import { grantSchema } from "../trust/grant.ts";
import { type Identity, jwkOf, publicKeyOf } from "../trust/keys.ts";
import { CallerStore, callerFile } from "./caller-store.ts";
import type { Home } from "./home.ts";
import { readStored, storedNames } from "./stored.ts";

const peerSchema = routeSchema.extend({
  key: z.object({ x: z.string().length(43) }).transform(({ x }) => jwkOf(x)),
  /** The ids of the keys that it had before, starting with the one that was first pinned. */
  former: z.array(z.string()).optional(),
  /** The hash of the ticket that lets it reach this device through a hub, which is a relay. */
  ticketHash: z.string().optional(),
  /** The sub-grant that admits this device to the peer, if the peer has not pinned its key. */
  subgrant: z.string().optional(),
  /** This is a second key of the peer of that name, which answers approvals. */
  approverOf: z.string().optional(),
  /** This device's signature, which makes that second key an operator here. */
  operator: z.string().optional(),
  /** The root of the remote operator who let it in. */
  admittedBy: z.string().optional(),
  /** The peer has pinned this device's approver key. */
  answeredFor: z.literal(true).optional(),
  /** The name under which the peer pinned this device, when it joined. */
  knownAs: z.string().optional(),
  /** The fleet's log has made or taken over this pin. */
  fleet: z
    .object({
      /** The key by which the log knows it. */
      key: z.string(),
      /** Its name in the log, if it is pinned under another. */
      name: z.string().optional(),
      /** Present if it is one of the fleet's devices, and this home is a person's. */
      tags: z.array(z.string()).optional(),
      /** Hashes of the route and of the grant's entry that were last applied. The operator's own changes last until these do. */
      route: z.string().optional(),
      grant: z.string().optional(),
      /** Why that grant could not be applied. */
      fault: z.string().optional(),
      /** The restrictions that it took away from the grant before it, with the number of the log's newest entry then. */
      dropped: z.object({ seq: z.int(), warnings: z.array(z.string()) }).optional(),
      /** The hash of a person's ticket for the fleet's hubs. */
      ticketHash: z.string().optional(),
      /** The fleet has added it to `hubs` in the config. */
      linked: z.literal(true).optional(),
      /** It was also paired outside the fleet, and stays when this home leaves the fleet. */
      paired: z.literal(true).optional(),
    })
    .optional(),
  /** That key is also an operator there. */
  operated: z.literal(true).optional(),
  grant: grantSchema.optional(),
});

/** Another device's key, pinned under a name. */
export type Peer = z.infer<typeof peerSchema> & { name: string };

/** The id of a peer's first key. Its grant, posture and limits are stored under this, so they survive key rotation. */
export const rootOf = ({ key, former }: Peer): string => former?.[0] ?? key.kid;

export const peerNames = (home: Home): string[] => storedNames(home.config("peers"));

export function readPeer(home: Home, name: string): Peer {
  const stored = readStored(callerFile(home, "peer", name), peerSchema);
  if (stored) return { name, ...stored };
  const known = peerNames(home).slice(0, 20).join(", ") || "none";
  const next = `Run postern invite there and postern join here, or pin it with: postern peer add ${name} --key FILE`;
  throw usage(`No peer is named "${name}" (pinned: ${known}). ${next}`);
}

/** The pins that can be read. It needs no lock. */
export const readPeers = (home: Home): Peer[] =>
  peerNames(home).flatMap((name) => attempt(() => readPeer(home, name)) ?? []);

/** The name of the pin that a name of the fleet stands for, if the two differ. A person's second key follows its owner. */
export function pinnedAs(peers: Peer[], name: string): string | undefined {
  const [, owner, suffix = ""] = /^(.*?)(-approver)?$/s.exec(name) ?? [];
  return peers.find(({ fleet }) => fleet?.name === owner)?.name.concat(suffix);
}

/** As `pinnedAs`, for a command that holds no lock. A pin that has the name itself comes first. */
export const ownPeerName = (home: Home, name: string): string =>
  attempt(() => readPeer(home, name))?.name ?? pinnedAs(readPeers(home), name) ?? name;

/** The pinned peers. `withId` finds each by its present key, and by those before it. */
export class Pins extends CallerStore<Peer> {
  readonly #publicKeys = new WeakMap<Peer, KeyObject>();

  constructor(home: Home, device: Identity) {
    super(home, device, "peer", readPeer, ({ key, former = [] }) => [...former, key.kid]);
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
    const peer = this.withId(kid);
    if (peer && !this.#publicKeys.has(peer)) this.#publicKeys.set(peer, publicKeyOf(peer.key));
    return peer && this.#publicKeys.get(peer);
  }
}
