// What the hubs of a cluster say to devices and callers, so that these can move to another hub.
import * as z from "zod";
import { attempt } from "../lib/errors.ts";
import { type Identity, jwkOf, type PublicJwk, sha256, verifyOwnText } from "../trust/keys.ts";
import { isValidDocument, signDocument } from "../trust/signed.ts";
import { type HubRoute, hubRouteSchema, urlsOf } from "./route.ts";

export const MAX_CLUSTER_HUBS = 16;
/** Of each hub. All hubs together must fit in one HTTP header. */
export const MAX_HUB_ADDRESSES = 3;

/** In a clustered hub's answer to an upgrade: all of its cluster's hubs, or none while it does not know them. */
export const HUBS_HEADER = "postern-hubs";

/** A clustered hub pings each WebSocket this often, with this payload, so that its silence shows that it has died. */
export const HEARTBEAT = { everyMs: 3000, payload: "heartbeat", silentSeconds: 7 } as const;

const address = z.url({ protocol: /^https?$/ }).max(200);

export const clusterHubSchema = hubRouteSchema.extend({
  name: z.string().max(64),
  url: address,
  otherUrls: z
    .array(address)
    .max(MAX_HUB_ADDRESSES - 1)
    .optional(),
});

export type ClusterHub = z.infer<typeof clusterHubSchema>;

export const clusterHubsSchema = z.array(clusterHubSchema).max(MAX_CLUSTER_HUBS);

export const encodeHubs = (hubs: ClusterHub[]): string => Buffer.from(JSON.stringify(hubs)).toString("base64url");

/** A hub that is reached with TLS may name only others with TLS, so it cannot point anyone at a plain local service. */
export function decodeHubs(text: string, from: HubRoute): ClusterHub[] {
  const hubs = attempt(() => clusterHubsSchema.parse(JSON.parse(Buffer.from(text, "base64url").toString()))) ?? [];
  const hasTls = (hub: HubRoute): boolean => urlsOf(hub).every((url) => url.startsWith("https:"));
  return hasTls(from) ? hubs.filter(hasTls) : hubs;
}

/**
 * The order in which a device and its callers try hubs. It is the same for both, so they meet at one hub, and differs
 * from device to device, so those of a dead hub spread over the rest (rendezvous hashing).
 */
export const inOrderFor = <Hub extends { key: string }>(kid: string, hubs: Hub[]): Hub[] =>
  hubs
    .map((hub) => ({ hub, rank: sha256(`${kid} ${hub.key}`) }))
    .sort((a, b) => (a.rank < b.rank ? -1 : 1))
    .map(({ hub }) => hub);

/** What a device shows to a hub that has not pinned it. It names that hub's key, so that hub cannot use it at another. */
export const linkProof = (device: Identity, hub: PublicJwk): string =>
  signDocument(device, "hub link", { hub: hub.kid }).signature;

/** OpenSSL's check is enough, since another hub has pinned the key, which refuses weak ones. */
export const isLinkProof = (device: string, hub: PublicJwk, signature: string): boolean =>
  isValidDocument(jwkOf(device), "hub link", Object.assign({ hub: hub.kid }, { signature }), verifyOwnText);
