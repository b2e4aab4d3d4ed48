// The bundles that upgrades have brought, and which of them runs. The installed postern starts the service, however
// old it is, so the format of this record never changes: later versions may only add to it.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { attempt } from "../lib/errors.ts";
import { namesIn, writeAtomic } from "../lib/fs/files.ts";
import type { Home } from "./home.ts";
import { readStored } from "./stored.ts";

const bundleSchema = z.looseObject({ sha256: z.string().regex(/^[0-9a-f]{64}$/), version: z.string() });

const upgradesSchema = z.looseObject({
  /** That of the last release that was taken, whatever became of it. */
  serial: z.int(),
  /** What runs in place of the installed bundle, for as long as that has the SHA-256 `replaces`. */
  current: bundleSchema.extend({ replaces: z.string().optional() }).optional(),
  /** What has yet to prove healthy. `format` and `sandbox` are what the version before it read, and whether it had one. */
  trial: bundleSchema.extend({ ms: z.int(), format: z.int(), sandbox: z.boolean() }).optional(),
  /** Why the last release was given up. */
  failure: z.string().optional(),
});

export type Upgrades = z.infer<typeof upgradesSchema>;

const folderOf = (home: Home): string => path.join(home.dir, "upgrades");
const recordOf = (home: Home): string => path.join(folderOf(home), "upgrades.json");

export const bundleFile = (home: Home, { sha256 }: { sha256: string }): string =>
  path.join(folderOf(home), `${sha256}.mjs`);

/** Undefined if the file cannot be read. */
export const digestOf = (file: string): string | undefined =>
  attempt(() => crypto.hash("sha256", fs.readFileSync(file)));

export const readUpgrades = (home: Home): Upgrades => readStored(recordOf(home), upgradesSchema) ?? { serial: 0 };

/** Also removes the bundles that the record no longer names. */
export function changeUpgrades(home: Home, change: Partial<Upgrades>): void {
  const upgrades = { ...readUpgrades(home), ...change };
  writeAtomic(recordOf(home), `${JSON.stringify({ version: 1, ...upgrades }, null, 2)}\n`);
  const kept = [upgrades.current, upgrades.trial].map((bundle) => bundle && bundleFile(home, bundle));
  for (const file of namesIn(folderOf(home)).map((name) => path.join(folderOf(home), name))) {
    if (file !== recordOf(home) && !kept.includes(file)) fs.rmSync(file, { force: true });
  }
}
