// The epoch that a peer last gave, for a connection that gives none itself, as through an ssh tunnel or a proxy. Any
// process may write these, and nothing is synced: they are hints, since a peer refuses a wrong epoch and names its own.
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { writeAtomic } from "../lib/fs/files.ts";
import { LIMITS } from "../protocol/limits.ts";
import { PROTOCOL } from "../protocol/version.ts";
import type { Home } from "./home.ts";

/** An epoch ends with its process, so one that is still accepted also vouches for the protocol in this name. */
const fileOf = (home: Home, kid: string): string => path.join(home.dir, "cache", `epoch-${PROTOCOL}-${kid}`);

/** A wrong clock costs one round trip. */
export const cachedEpoch = (home: Home, kid: string): string | undefined =>
  attempt(() => {
    const file = fileOf(home, kid);
    const written = fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs;
    if (written === undefined || Math.abs(Date.now() - written) > 2 * LIMITS.epochMs) return undefined;
    return /^[\w-]{1,64}$/.exec(fs.readFileSync(file, "latin1"))?.[0];
  });

/** Only for a peer that speaks this postern's protocol. A read-only or full disk fails no call. */
export const cacheEpoch = (home: Home, kid: string, epoch: string): void =>
  attempt(() => writeAtomic(fileOf(home, kid), epoch, { durable: false }));
