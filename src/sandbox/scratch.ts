import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { makeFolder, namesIn } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { randomId } from "../trust/keys.ts";
import type { Caller } from "../trust/scope.ts";
import type { Mount } from "./mounts.ts";
import { INSIDE } from "./system.ts";
import { PackagedEtc } from "./toolchains/etc.ts";

/** For one pinned key, which can make any number of sub-grants. */
const MAX_HOMES = 32;
const COPIES = "-git";

const nameOf = (id: string): string => createHash("sha256").update(id).digest("hex").slice(0, 24);

/** The folders of sandboxes on the host. Homes persist, and what is under `run/` is removed at the next start. */
export class Scratch {
  readonly etc: PackagedEtc;
  readonly #run: string;

  constructor(readonly folder: string) {
    const earlier = namesIn(`${folder}/run`);
    this.#run = `${folder}/run/${randomId()}`;
    this.etc = new PackagedEtc(`${this.#run}/etc-`);
    for (const name of earlier) void remove(`${folder}/run/${name}`);
  }

  forLease(): string {
    return `${this.#run}/lease-${randomId()}`;
  }

  /** A caller's home and temp folder. The callers `inUse` have running sandboxes, so their homes are not evicted. */
  mountsFor(caller: Caller, inUse: readonly Caller[]): Mount[] {
    const [home, temp, varTemp] = this.foldersOf(caller.root, caller.id);
    if (!fs.existsSync(home)) this.#makeRoom(caller.root, inUse);
    for (const folder of [home, temp, varTemp]) {
      makeFolder(folder);
      fs.chmodSync(folder, 0o700);
      fs.utimesSync(folder, new Date(), new Date());
    }
    return [
      { kind: "write", at: INSIDE.home, from: home },
      { kind: "write", at: "/tmp", from: temp },
      { kind: "write", at: "/var/tmp", from: varTemp },
    ];
  }

  /** The folder for a caller's private copies of git configs. It lasts as its temp folder does. */
  copiesFor({ root, id }: Caller): string {
    return this.foldersOf(root, id)[1] + COPIES;
  }

  /** Empties the homes and temp folders of a pinned key and its sub-grants. */
  empty(root: string, unused: Promise<unknown>): Promise<void> {
    return Promise.all([unused, ...this.foldersOf(root).map((folder) => this.#discard(folder, unused))]).then(() => {});
  }

  forget(caller: Caller): void {
    for (const folder of [...this.foldersOf(caller.root, caller.id), this.copiesFor(caller)])
      void this.#discard(folder);
  }

  /** The home and the temp folders of the caller `id`, or without one, the folders that hold all those of its key. */
  foldersOf(root: string, id?: string): [home: string, temp: string, varTemp: string] {
    const name = id === undefined ? nameOf(root) : `${nameOf(root)}/${nameOf(id)}`;
    return [`${this.folder}/homes/${name}`, `${this.#run}/temp/${name}`, `${this.#run}/var-temp/${name}`];
  }

  #makeRoom(root: string, inUse: readonly Caller[]): void {
    const [homes, temps, varTemps] = this.foldersOf(root);
    const kept = [root, ...inUse.map(({ id }) => id)].map(nameOf);
    const age = (name: string): number => fs.statSync(`${homes}/${name}`).mtimeMs;
    const others = namesIn(homes).filter((name) => !kept.includes(name));
    for (const name of others.sort((a, b) => age(b) - age(a)).slice(MAX_HOMES - 1)) {
      void this.#discard(`${temps}/${name}${COPIES}`);
      for (const folder of [homes, temps, varTemps]) void this.#discard(`${folder}/${name}`);
    }
  }

  /** The rename comes first, so that no later command finds any of it. */
  #discard(folder: string, unused: Promise<unknown> = Promise.resolve()): Promise<void> | undefined {
    if (!fs.existsSync(folder)) return undefined;
    const aside = `${this.#run}/discarded-${randomId()}`;
    makeFolder(path.dirname(aside));
    fs.renameSync(folder, aside);
    return unused.then(() => remove(aside));
  }
}

/** Commands leave folders without write permission, and trees deeper than a path can name. */
function remove(folder: string): Promise<void> {
  const argv = ["-c", 'chmod -R u+rwX "$0"; rm -rf "$0"', folder];
  return new Promise((resolve) =>
    execFile("/bin/sh", argv, { env: { PATH: "/usr/bin:/bin" } }, (error) => {
      if (error) log("warn", `Cannot remove ${folder}: ${error.message}`);
      resolve();
    }),
  );
}
