// A target names devices: a peer's name, `@TAG`, `@all`, or a comma-separated list of those.

import { fleetTags } from "../home/fleet.ts";
import type { Home } from "../home/home.ts";
import { ownPeerName, peerNames, readPeer } from "../home/pins.ts";
import { attempt, usage } from "../lib/errors.ts";
import { didYouMean } from "../lib/text.ts";
import { hasAddress } from "../protocol/route.ts";

/** Devices by name, each with its tags. */
export type Devices = Map<string, string[]>;

/** Whether a target can name several devices. The form of a command's output follows this, not how many it finds. */
export const namesMany = (target: string): boolean => /[@,]/.test(target);

export function partsOf(target: string): string[] {
  const parts = target.split(",").map((part) => part.trim());
  if (parts.every((part) => part !== "" && part !== "@")) return parts;
  throw usage(`"${target}" is not a target. Give a peer's name, @TAG or @all, or several of those with commas.`);
}

/** The devices that `@TAG` or `@all` names. It is an error if there are none: doing nothing must not count as success. */
export function tagged(devices: Devices, part: string): string[] {
  const names = [...devices].filter(([, tags]) => part === "@all" || tags.includes(part.slice(1)));
  if (names.length > 0) return names.map(([name]) => name);
  if (part === "@all") throw usage("@all names no device. Pair with one first: postern join INVITATION");
  const tags = [...new Set([...devices.values()].flat())].map((tag) => `@${tag}`);
  const advice = tags.length > 0 ? didYouMean(part, tags) : "Devices get tags from: postern fleet invite --tags LIST";
  throw usage(`No device has the tag ${part}. ${advice}`);
}

/** A collator takes 15 ms to make, which a command for one device need not spend. */
const inOrder = (names: string[]): string[] =>
  names.length > 1 ? names.sort(new Intl.Collator("en", { numeric: true }).compare) : names;

/** Without a fleet, `@all` is every peer that has an address. A damaged pin counts, so that it fails by name. */
const pairedDevices = (home: Home): Devices =>
  new Map(
    peerNames(home)
      .filter((name) => attempt(() => hasAddress(readPeer(home, name))) ?? true)
      .map((name) => [name, []]),
  );

/** The devices that a target names, each once, in the order of their names. Fails if any part names none. */
export function devicesOf(home: Home, target: string): Devices {
  const parts = partsOf(target);
  const fleet = namesMany(target) ? fleetTags(home) : undefined;
  const known = fleet ?? (target.includes("@") ? pairedDevices(home) : new Map());
  const names = parts.flatMap((part) =>
    part.startsWith("@") ? tagged(known, part) : readPeer(home, ownPeerName(home, part)).name,
  );
  return new Map(inOrder(names).map((name) => [name, known.get(name) ?? []]));
}

export const resolveTarget = (home: Home, target: string): string[] => [...devicesOf(home, target).keys()];
