// Sees to it that no command leaves behind a hook, a git setting or an editor's file that the operator's own programs
// would run. It remembers each such file, and when one changes while a command could have written it, puts it back and
// asks for approval. One guard serves all leases, since they share files. watch.ts decides when it looks.

import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import path from "node:path";
import type { Home } from "../../home/home.ts";
import { attempt, messageOf } from "../../lib/errors.ts";
import { gitFolderAt, namesIn, statOf, writeAtomic } from "../../lib/fs/files.ts";
import { stampOf } from "../../lib/fs/part-file.ts";
import { caughtUp } from "../../lib/fs/watch.ts";
import { log } from "../../lib/log.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import { within, withinAny } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";
import { COPY_FOLDER } from "../../trust/git.ts";
import { randomId, sha256 } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import { COPY_LINK, type ConfigCopy } from "./config-copy.ts";
import { GitConfig } from "./git-config.ts";
import { filesOf, isActedOn, type Leads, leadsOfConfig, leadsOfLink, leadsTo } from "./leads.ts";
import { Pending, type PendingChange } from "./pending.ts";
import { holdsRefs, MAX_PACKED_BYTES, Provenance } from "./provenance.ts";
import type { Made } from "./removals.ts";
import { idOf, inFolderOf, MAX_FILE_BYTES, readVersion, type Seen, type Version, writeVersion } from "./version.ts";

/** Of the content that is kept in memory to be put back. Past it, a changed file is moved aside. */
const MAX_KEPT_BYTES = 32 * 1024 * 1024;
/** Of the versions that were taken out of the granted folders, on disk. */
const MAX_HELD = 100;
/** A file that keeps changing is recorded anew this often. */
const RECORD_EVERY_MS = 5000;
/** After a kill, a change that came this long after its file's record is the operator's. */
const MAX_PENDING_MS = 3 * RECORD_EVERY_MS;

/** A lease, as far as the guard needs it. */
export interface Writer {
  caller: Caller;
  /** All that it can read. */
  folders: readonly string[];
  /** Whether one of its processes could have changed this path since it was last checked. */
  mayHaveWritten(file: string): boolean;
  isRunning(): boolean;
  /** Whether its latest commands have reached any host. */
  isConnected(): boolean;
  /** Tells its caller that a change did not stand. */
  refuse(note: string | Promise<string | undefined>): void;
}

/** The arguments of the call that asks for a held version. */
export interface Held {
  path: string;
  sha256: string;
  executable: boolean;
}

interface Known extends Seen {
  leads: Leads | undefined;
}

/** `config` is one of a repository's settings files. */
export type Kind = "config" | "other";

export const kindOf = (file: string): Kind => (/\/config(\.worktree)?$/.test(file) ? "config" : "other");

export class Guard {
  readonly writers = new Set<Writer>();
  readonly made: Made = new Map();
  /** The private configs of all leases, from before each starts. */
  readonly copies = new Set<ConfigCopy>();
  readonly #git: GitConfig;
  readonly #pending: Pending;
  /** Makes the call that waits for approval. Resolves with what to tell the caller, or undefined if it was allowed. */
  ask: (caller: Caller, held: Held) => Promise<string | undefined> = async () => undefined;
  readonly #known = new Map<string, Known>();
  readonly #mutex = new KeyedMutex();
  #keptBytes = 0;
  #loaded: Provenance | undefined;

  constructor(private readonly home: Home) {
    this.#git = new GitConfig(home.state("guard", "scratch"), home.dir);
    this.#pending = new Pending(home.state("guard", "pending"));
  }

  get provenance(): Provenance {
    this.#loaded ??= new Provenance(this.home.state("guard", "provenance.json"));
    return this.#loaded;
  }

  knows(file: string): boolean {
    return this.#known.has(file);
  }

  knownIn(folders: readonly string[]): string[] {
    return [...this.#known.keys(), ...this.#pending.files.keys()].filter((file) => withinAny(folders, file));
  }

  /** The files that a guarded link or config brings in. */
  filesBehind(file: string): string[] {
    const leads = this.#known.get(file)?.leads;
    return leads ? filesOf(leads) : [];
  }

  /** Whether a guarded link or config leads to this file, which need not exist. */
  isBehind(file: string): boolean {
    return [...this.#known.values()].some(({ leads }) => leads && leadsTo(leads, file));
  }

  /**
   * Call it before postern itself writes a file for a call that the gate allowed, so that the change stands, and so that
   * a ref which it moves does not pass for the operator's.
   */
  async allow(file: string, content: () => Iterable<Uint8Array> | AsyncIterable<Uint8Array>): Promise<void> {
    const isGuarded = isActedOn(file) || this.isBehind(file);
    // An undo writes a file with other names in place, and one of those may be a ref.
    if (!isGuarded && !holdsRefs(file) && (statOf(file)?.nlink ?? 1) === 1) return;
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of content()) {
      chunks.push(Buffer.from(chunk));
      size += chunk.length;
      if (size > MAX_PACKED_BYTES) break;
    }
    const whole = Buffer.concat(chunks);
    this.provenance.distrust(whole);
    if (isGuarded && size <= MAX_FILE_BYTES) this.#trust(file, whole);
    this.provenance.save();
  }

  #trust(file: string, content: Buffer): void {
    for (const mode of [0o644, 0o755]) this.provenance.trust(idOf(file, { content, mode }));
  }

  /** Records who has moved a repository's refs. */
  readonly observe = (gitDir: string): void => {
    const writers = [...this.writers].filter((writer) => writer.mayHaveWritten(gitDir));
    const by = writers.some((writer) => writer.isConnected()) ? "connected command" : "command";
    this.provenance.observe(gitDir, writers.length > 0 ? by : "operator");
  };

  /** Records that a writer may have changed a guarded file, until `check` has settled that. */
  suspect(file: string, writer: Writer): void {
    const [known, recorded] = [this.#known.get(file), this.#pending.files.get(file)];
    const isRecorded = recorded !== undefined && Math.abs(Date.now() - recorded) < RECORD_EVERY_MS;
    if (isRecorded || this.#isAsKnown(file) || !writer.mayHaveWritten(file)) return;
    const old = known && { content: known.content?.toString("base64"), link: known.link, mode: known.mode };
    this.provenance.save();
    this.#pending.add({ file, old, caller: writer.caller, folders: [...writer.folders], at: Date.now() });
  }

  /** Checks the changes that a kill of the service left unchecked. Call it before any lease starts. */
  async resume(): Promise<void> {
    const failed = (error: unknown) => log("warn", `A guarded file could not be checked: ${messageOf(error)}`);
    await Promise.all(this.#pending.load().map((change) => this.#resume(change).catch(failed)));
  }

  async #resume({ file, old, caller, folders, at }: PendingChange): Promise<void> {
    if ((statOf(file)?.ctimeMs ?? 0) > at + MAX_PENDING_MS) return this.#pending.delete(file);
    const writer: Writer = {
      ...{ caller, folders, isRunning: () => false, isConnected: () => false },
      // The folders that it is asked about are repositories, whose refs the command may have moved.
      mayHaveWritten: (each) => each === file || statOf(each)?.isDirectory() === true,
      refuse: (note) =>
        void Promise.resolve(note).then(
          (text) => text && log("warn", oneLine(text)),
          () => {},
        ),
    };
    if (old) {
      const version = { ...old, content: old.content === undefined ? undefined : Buffer.from(old.content, "base64") };
      this.#keptBytes += version.content?.length ?? 0;
      this.#known.set(file, { ...version, stamp: "", id: idOf(file, version), leads: undefined });
    }
    this.writers.add(writer);
    await this.check(file, kindOf(file), true).finally(() => this.remove(writer));
  }

  #isAsKnown(file: string): boolean {
    return stampOf(statOf(file)) === (this.#known.get(file)?.stamp ?? "absent");
  }

  /**
   * Accepts a file as it is now, or puts it back. Unless it is `final`, a program may be half-way through replacing the
   * file. Resolves with false if the file must be checked again.
   */
  async check(file: string, kind: Kind, final: boolean): Promise<boolean> {
    const isDone = (!this.#mutex.busy(file) && this.#isAsKnown(file)) || (await this.#check(file, kind, final));
    if (isDone && this.#pending.files.has(file) && this.#isAsKnown(file)) this.#pending.delete(file);
    return isDone;
  }

  #check(file: string, kind: Kind, final: boolean): Promise<boolean> {
    return this.#mutex.run(file, async () => {
      const old = this.#known.get(file);
      let now = readVersion(file);
      // Asked after the reading and its events, since a process may start at any moment.
      await caughtUp();
      const writers = [...this.writers].filter((writer) => writer.mayHaveWritten(file));
      const writer = writers.find((each) => each.isRunning()) ?? writers[0];
      if (!now) {
        if (final || !writer) this.#forget(file);
        return true;
      }
      // An undo of a write to another of its names would change it unasked.
      if (writer && now.content && (statOf(file)?.nlink ?? 1) > 1) {
        writeVersion(file, now);
        now = readVersion(file);
        if (!now) return false;
      }
      if (!writer || now.id === old?.id) return this.#accept(file, kind, now, true);
      if ((now.content?.length === 0 || now.link === COPY_LINK) && !final) return false;
      this.suspect(file, writer);
      if (kind === "config") return this.#checkConfig(file, old, now, writer);
      if (await this.#isHarmless(file, now, writer)) return this.#accept(file, kind, now, false);
      return this.#putBack(file, kind, now, old, writer);
    });
  }

  /** Brings a private copy and its repository's config in step. Resolves with what to tell the copy's owner. */
  sync(copy: ConfigCopy): Promise<string | undefined> {
    const wrote = (old: Buffer, content: Buffer): void => {
      if (this.#known.get(copy.real)?.content?.equals(old)) this.#trust(copy.real, content);
    };
    return this.#mutex.run(copy.real, () => copy.sync(this.#git, wrote));
  }

  /** Call it once a lease is gone. A repository's mount point goes with the last lease that uses it. */
  release(copies: readonly ConfigCopy[]): void {
    for (const copy of copies) this.copies.delete(copy);
    const used = new Set([...this.copies].map(({ gitDir }) => gitDir));
    for (const { gitDir } of copies)
      if (!used.has(gitDir)) attempt(() => inFolderOf(`${gitDir}/${COPY_FOLDER}`, (name) => fs.rmdirSync(name)));
  }

  /** The content of a version that was held, if it is still kept. */
  held(hash: string): Buffer | undefined {
    return readVersion(this.home.state("guard", "held", hash))?.content;
  }

  /** Keeps content that is about to leave a granted folder, in case it was the operator's after all. */
  keep(file: string, content: Buffer, name = sha256(content)): string {
    const folder = this.home.state("guard", "held");
    if (statOf(`${folder}/${name}`)) return name;
    writeAtomic(`${folder}/${name}`, content);
    log("info", `A version of ${oneLine(file)} was taken out, and is kept as ${folder}/${name}`);
    const age = (each: string): number => statOf(`${folder}/${each}`)?.mtimeMs ?? 0;
    const others = namesIn(folder).filter((each) => each !== name);
    for (const each of others.sort((a, b) => age(b) - age(a)).slice(MAX_HELD - 1)) fs.rmSync(`${folder}/${each}`);
    return name;
  }

  /** Forgets the files that only this lease could reach. */
  remove(writer: Writer): void {
    this.writers.delete(writer);
    const folders = [...this.writers].flatMap((each) => each.folders);
    for (const file of this.#known.keys()) if (!withinAny(folders, file)) this.#forget(file);
  }

  async #isHarmless(file: string, { id, content, link }: Seen, writer: Writer): Promise<boolean> {
    // These two send git to another folder for its hooks and config. One in a granted folder is guarded there.
    if (file.endsWith("/.git")) return !within(this.home.dir, gitFolderAt(file));
    if (file.endsWith("/commondir")) return /\/worktrees\/[^/]+\/commondir$/.test(file) && `${content}` === "../..\n";
    if (this.provenance.isTrusted(id)) return true;
    const blob = content ?? (link === undefined ? undefined : Buffer.from(link));
    return (
      blob !== undefined && this.provenance.isCheckedOut(file, blob, writer.folders, this.observe).catch(() => false)
    );
  }

  /** For a config with no private copy, such as that of a new clone. Only the keys that are not harmless are put back. */
  async #checkConfig(file: string, old: Known | undefined, seen: Seen, writer: Writer): Promise<boolean> {
    const gitDir = path.dirname(file);
    // `cp -r` has copied the link to a private copy.
    const now =
      seen.link === COPY_LINK ? { ...(readVersion(`${gitDir}/${COPY_LINK}`) ?? seen), stamp: seen.stamp } : seen;
    let allowed: Version | undefined = now;
    try {
      if (!this.provenance.isTrusted(now.id)) {
        if (!now.content) throw new Error("not a config");
        const before = await this.#git.parse(old?.content ?? Buffer.alloc(0));
        const { other } = this.#git.compare(gitDir, before, await this.#git.parse(now.content));
        const undone = new Map([...other.keys()].map((key) => [key, before.get(key) ?? []]));
        if (other.size > 0) allowed = { mode: now.mode, content: await this.#git.edit(now.content, undone) };
      }
    } catch {
      allowed = old;
    }
    if (allowed !== now && !(await this.#isHarmless(file, now, writer)))
      return this.#putBack(file, "config", now, allowed, writer);
    if (now === seen) return this.#accept(file, "config", now, old !== undefined);
    if (!(await this.#replace(file, "config", seen, now))) return false;
    inFolderOf(`${gitDir}/${COPY_LINK}`, (name) => fs.rmSync(name));
    return true;
  }

  /** Returns false if the file is no longer as it was seen. With no version to write, the file is removed. */
  async #replace(file: string, kind: Kind, seen: Seen, version: Version | undefined): Promise<boolean> {
    if (stampOf(statOf(file)) !== seen.stamp) return false;
    if (version) writeVersion(file, version);
    else inFolderOf(file, (name) => fs.rmSync(name, { force: true }));
    const written = version && readVersion(file);
    if (!version) this.#forget(file);
    else if (written?.id === idOf(file, version)) await this.#accept(file, kind, written, false);
    return true;
  }

  async #putBack(file: string, kind: Kind, now: Seen, old: Version | undefined, writer: Writer): Promise<boolean> {
    if (stampOf(statOf(file)) !== now.stamp) return false;
    const { content } = now;
    const earlier = old?.content || old?.link !== undefined ? old : undefined;
    const what = `${file} is a file that the operator's git or editor acts on`;
    // An approver is shown text. Nothing else can be held, and a full disk must not leave the change in place.
    const hash = content && isUtf8(content) && old === earlier ? attempt(() => this.keep(file, content)) : undefined;
    if (hash === undefined) {
      const aside = `held-${randomId()}-${path.basename(file)}.sample`;
      inFolderOf(file, (name, folder) => fs.renameSync(name, `${folder}/${aside}`));
      await this.#replace(file, kind, { ...now, stamp: "absent" }, earlier);
      writer.refuse(`${what}, so your version was moved aside, as ${aside}. file_write asks the operator.`);
      return true;
    }
    await this.#replace(file, kind, now, earlier);
    // Not awaited, so that a slow gate keeps no other file waiting.
    const answered = this.ask(writer.caller, { path: file, sha256: hash, executable: (now.mode & 0o100) !== 0 });
    writer.refuse(answered.then((answer) => answer && `${what}, so your change was put back. ${answer}`));
    return true;
  }

  /** With `vouches`, the files that it newly leads to are accepted as they are too. */
  async #accept(file: string, kind: Kind, now: Seen, vouches: boolean): Promise<true> {
    const ofConfig = kind === "config" ? leadsOfConfig(file, now.content) : undefined;
    const leads = now.link === undefined ? ofConfig : leadsOfLink(file, now.link);
    const before = new Set(this.filesBehind(file));
    this.#forget(file);
    const content = this.#keptBytes < MAX_KEPT_BYTES ? now.content : undefined;
    this.#keptBytes += content?.length ?? 0;
    this.#known.set(file, { ...now, content, leads });
    this.provenance.trust(now.id);
    for (const behind of vouches ? this.filesBehind(file) : []) {
      const version = before.has(behind) || this.knows(behind) ? undefined : readVersion(behind);
      if (version) this.provenance.trust(version.id);
    }
    return true;
  }

  #forget(file: string): void {
    this.#keptBytes -= this.#known.get(file)?.content?.length ?? 0;
    this.#known.delete(file);
  }
}
