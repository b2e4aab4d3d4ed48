// Ways to a key that were learned after pairing: where mDNS found it, and the other hubs of its cluster.
// Any process may write these, without the home's lock. They are only hints, since each connection checks the key.
import fs from "node:fs";
import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { attempt } from "../lib/errors.ts";
import { readText } from "../lib/fs/files.ts";
import { type ClusterHub, clusterHubsSchema, inOrderFor } from "../protocol/cluster.ts";
import type { HubRoute } from "../protocol/route.ts";
import { jwkOf } from "../trust/keys.ts";
import type { Home } from "./home.ts";
import { writeStored } from "./stored.ts";

const MAX_PARSED = 64;

const learnedSchema = z.object({ movedTo: z.url().optional(), hubs: clusterHubsSchema.optional() });

type Learned = z.infer<typeof learnedSchema>;

const fileOf = (home: Home, key: string): string => path.join(home.dir, "cache", `route-${jwkOf(key).kid}.json`);

/** By the file's text, since a call to a thousand devices reads the same few files for each. */
const parsed = new Map<string, Learned>();

/** `key` is the `x` of a device's or a hub's key. */
export function learnedOf(home: Home | undefined, key: string): Learned {
  const file = home && fileOf(home, key);
  // Most keys have no such file, and a failed read costs ten times as much as this look.
  const text = file && fs.existsSync(file) && attempt(() => readText(file));
  if (!text) return {};
  if (parsed.size >= MAX_PARSED) parsed.clear();
  const learned = parsed.get(text) ?? attempt(() => learnedSchema.parse(JSON.parse(text))) ?? {};
  parsed.set(text, learned);
  return learned;
}

/** Writes only what has changed. A read-only or full disk fails no connection. */
export function learn<Name extends keyof Learned>(
  home: Home | undefined,
  key: string,
  name: Name,
  value: Learned[Name],
): void {
  const before = learnedOf(home, key);
  if (!home || isDeepStrictEqual(before[name], value)) return;
  attempt(() => writeStored(fileOf(home, key), { ...before, [name]: value }));
}

/**
 * Those of a device's hubs that need a link. Of several in one cluster only the first does, since that link moves on by
 * itself. Both hubs must have named each other, so that none can talk a device out of its link to an independent one.
 */
export function hubsToLink<Hub extends { key: string }>(home: Home, kid: string, hubs: Hub[]): Hub[] {
  const ranked = inOrderFor(kid, hubs).map((hub) => ({ hub, named: learnedOf(home, hub.key).hubs ?? [] }));
  const names = (one: (typeof ranked)[number], other: Hub): boolean => one.named.some(({ key }) => key === other.key);
  const covered = ranked.filter((one, index) =>
    ranked.slice(0, index).some((first) => names(first, one.hub) && names(one, first.hub)),
  );
  return hubs.filter((hub) => !covered.some((one) => one.hub === hub));
}

/** The further hubs of a hub's cluster, in the order in which the device `kid` and its callers try them. */
export const hubsBeside = (home: Home | undefined, hub: HubRoute, kid: string): ClusterHub[] =>
  inOrderFor(kid, learnedOf(home, hub.key).hubs ?? []).filter(({ key, url }) => key !== hub.key || url !== hub.url);
