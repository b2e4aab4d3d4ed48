// A caller's private copy of one repository's config. git saves its config by rename, which a mount point refuses, but
// it follows a link first. So the sandbox has a link mounted over `.git/config`, which leads into a private folder that
// is mounted on `.git/postern`. The link is relative, so that `cp -r` makes a repository with a config of its own.

import fs from "node:fs";
import { attempt, messageOf } from "../../lib/errors.ts";
import { headOf, makeFolder, statOf } from "../../lib/fs/files.ts";
import { holdFolder, openHeld, withHeld } from "../../lib/fs/hold.ts";
import { COPY_FOLDER } from "../../trust/git.ts";
import { sha256 } from "../../trust/keys.ts";
import { withoutCredentials } from "../../trust/labels/credentials.ts";
import type { Sight } from "../masks/scanner.ts";
import { type GitConfig, namesRemote, type Settings } from "./git-config.ts";
import { MAX_FILE_BYTES, readVersion, writeVersion } from "./version.ts";

export const COPY_LINK = `${COPY_FOLDER}/config`;
const MAX_KEYS_NAMED = 5;

const EMPTY = Buffer.alloc(0);

/** Hears of the repository's new config before it is written. */
type Wrote = (old: Buffer, content: Buffer) => void;

export class ConfigCopy {
  /** The repository's own config. */
  readonly real: string;
  /** The private folder, on the host. Beside it lies what the copy would hold without the caller's changes. */
  readonly folder: string;
  /** Of both files, when they were last brought in step. */
  #stamp = "";
  /** The private settings that the caller was last told of. */
  #told = "";

  /** `copies` is the caller's folder for all its copies. */
  constructor(
    readonly gitDir: string,
    copies: string,
    private readonly sight: Sight,
  ) {
    this.real = `${gitDir}/config`;
    this.folder = `${copies}/${sha256(`${gitDir} ${statOf(gitDir)?.birthtimeMs}`)}`;
  }

  /** Makes the private folder and its mount point. Returns false if this repository cannot have a copy. */
  create(): boolean {
    const made = attempt(() => {
      if (!this.#shown()) return false;
      const { stat, release } = holdFolder(`${this.gitDir}/${COPY_FOLDER}`, [], (each) => each !== this.gitDir);
      release();
      makeFolder(this.folder);
      fs.chmodSync(this.folder, 0o700);
      return stat.isDirectory();
    });
    return made === true;
  }

  /**
   * Carries the caller's harmless changes over to the repository, and the operator's changes into the copy. Returns
   * what the caller should be told.
   */
  async sync(git: GitConfig, wrote: Wrote): Promise<string | undefined> {
    const stamp = this.#stampNow();
    if (stamp === this.#stamp) return undefined;
    const shown = this.#shown();
    if (!shown) return undefined;
    const copy = readVersion(`${this.folder}/config`)?.content;
    const base = copy && headOf(`${this.folder}.base`, MAX_FILE_BYTES);
    let [next, kept, note]: [Buffer, Settings, string?] = [shown, new Map()];
    try {
      if (base && !base.equals(copy)) {
        const { harmless, other } = git.compare(this.gitDir, await git.parse(base), await git.parse(copy));
        kept = other;
        await this.#carry(git, harmless, kept, wrote);
        next = this.#shown() ?? shown;
        if (this.#stampNow().split(" ")[1] !== stamp.split(" ")[1]) {
          // git has saved the copy meanwhile, so only the base moves on.
          fs.writeFileSync(`${this.folder}.base`, await git.edit(base, harmless));
          return undefined;
        }
        note = this.#aboutKept(kept);
      }
    } catch (error) {
      if (statOf(`${this.real}.lock`)) return `${this.real}.lock exists, so your settings are not saved there yet.`;
      note = `Your changes to ${this.real} were dropped: ${messageOf(error).split("\n").at(-2) ?? messageOf(error)}`;
      kept = new Map();
    }
    const [before, content] = [this.#stampNow(), await git.edit(next, kept)];
    if (before !== this.#stampNow()) return note;
    fs.writeFileSync(`${this.folder}.base`, next);
    if (!copy?.equals(content)) writeVersion(`${this.folder}/config`, { content, mode: 0o644 });
    this.#stamp = this.#stampNow();
    return note;
  }

  #stampNow(): string {
    const stats = [this.real, `${this.folder}/config`].map(statOf);
    return stats.map((stat) => [stat?.ino, stat?.size, stat?.ctimeMs].join()).join(" ");
  }

  /** What the caller may see of the repository's config. */
  #shown(): Buffer | undefined {
    const { labels, hides } = this.sight;
    const content = readVersion(this.real)?.content;
    if (!content || !hides(labels.of(this.real))) return content;
    const standIn = labels.standIn(this.real, hides)?.[0];
    return standIn && Buffer.from(standIn.content);
  }

  /** Moves to `kept` whatever turns out not to be harmless in this repository. */
  async #carry(git: GitConfig, harmless: Settings, kept: Settings, wrote: Wrote): Promise<void> {
    if (harmless.size === 0) return;
    const old = readVersion(this.real)?.content ?? EMPTY;
    const settings = await git.parse(old);
    const urls = [...settings].flatMap(([key, values]) => (namesRemote(key) ? values : []));
    const withCredential = new Map(urls.map((url) => [String(withoutCredentials(Buffer.from(url))), url]));
    const changes: Settings = new Map();
    for (const [key, values] of harmless) {
      const isNewAddress = namesRemote(key) && values.some((url) => url.includes(":") && !withCredential.has(url));
      // git would send that header, which usually holds a token, to the new address too.
      if (isNewAddress && settings.has("http.extraheader")) {
        kept.set(key, values);
        harmless.delete(key);
      }
      // A remote that is renamed keeps the credential that the copy leaves out.
      else changes.set(key, namesRemote(key) ? values.map((url) => withCredential.get(url) ?? url) : values);
    }
    const content = await git.edit(old, changes);
    wrote(old, content);
    if (!this.#overwrite(old, content)) await this.#carry(git, harmless, kept, wrote);
  }

  /** In place, since a rename would take the links off in every sandbox. Returns false if it no longer holds `old`. */
  #overwrite(old: Buffer, content: Buffer): boolean {
    return withHeld(this.gitDir, ({ at }) => {
      const fd = openHeld(this.real, "r+");
      try {
        fs.writeFileSync(`${at}/config.lock`, content, { flag: "wx", mode: 0o600, flush: true });
        try {
          if (!fs.readFileSync(fd).equals(old)) return false;
          // Padded, so that it is a whole config also before it is truncated.
          const padding = Buffer.alloc(Math.max(0, old.length - content.length), "\n");
          fs.writevSync(fd, [content, padding], 0);
          fs.ftruncateSync(fd, content.length);
          fs.fsyncSync(fd);
          return true;
        } finally {
          fs.rmSync(`${at}/config.lock`);
        }
      } finally {
        fs.closeSync(fd);
      }
    });
  }

  #aboutKept(kept: Settings): string | undefined {
    const [before, now] = [this.#told, JSON.stringify([...kept])];
    this.#told = now;
    if (kept.size === 0 || now === before) return undefined;
    const keys = [...kept.keys()].slice(-MAX_KEYS_NAMED).join(", ");
    return `Set for your commands only, and not for the operator's git: ${keys}. A file_edit of ${this.real} asks the operator.`;
  }
}
