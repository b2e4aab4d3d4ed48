// Label rules match paths, but links and renames give a file other paths. An alias records that the real path `real`
// is, or was, also known as `name`, so that it keeps the label of that name. A mark records a labelled file's inode,
// by which it is recognised after a rename.
import fs from "node:fs";
import * as z from "zod";
import { readStored, writeStored } from "../home/stored.ts";
import { attempt, messageOf } from "../lib/errors.ts";
import { realPath, statOf } from "../lib/fs/files.ts";
import { parentOf } from "../lib/fs/watched-tree.ts";
import { log } from "../lib/log.ts";
import { slashed, within, withinAny } from "../lib/paths.ts";
import { distance } from "../lib/text.ts";
import { folded } from "../trust/labels/rules.ts";

/** For the links in one granted folder, and for one rule. */
const MAX_ALIASES = { links: 2000, rule: 256 };
const MAX_MARKS = 2000;
/** A file that is saved by rename is a new one each time. */
const MAX_MARKS_FOR_A_NAME = 4;
/** Shorter names differ by one letter too often for that to be a slip. */
const MIN_MISTYPED_LENGTH = 6;
const MAX_SPELLINGS = 8;

const aliasSchema = z.object({
  name: z.string(),
  real: z.string(),
  /** Present if `name` is a link that was found in this granted folder. */
  folder: z.string().optional(),
  /** A link by which a caller may have pointed out of its folder. */
  via: z.string().optional(),
});

export type Alias = z.infer<typeof aliasSchema>;

const storedSchema = z.object({
  aliases: z.array(aliasSchema),
  /** Labelled files and folders by what stays the same when they are renamed. */
  marks: z.array(z.object({ id: z.string(), name: z.string(), isFolder: z.boolean() })),
  /** Where each rule's base led when the rule was first seen. */
  pins: z.record(z.string(), z.string()),
});

type Stored = z.infer<typeof storedSchema>;

/** A device's number can change at a boot. Without a time of birth, an inode's number may soon be another file's. */
const idOf = ({ ino, birthtimeMs, dev }: fs.Stats, path: string): string =>
  birthtimeMs > 0 ? `${ino} ${birthtimeMs}` : `${ino} ${dev} ${path.slice(path.lastIndexOf("/"))}`;

export const resolved = (path: string): string => attempt(() => slashed(realPath(path))) ?? path;

export interface AliasDeps {
  file: string;
  /** Only the holder of the home's lock writes. Anyone else remembers what it finds for as long as it runs. */
  writes: boolean;
  /** The folders that any caller can write. */
  writable(): string[];
  /** Told of each real path whose names have changed. */
  changed(real: string): void;
}

/** The folders of one caller. `read` includes `write`. */
export interface Access {
  read: readonly string[];
  write: readonly string[];
}

/** A link out of a writable folder counts in full for callers that could have made it. For others, only while it exists. */
function applies({ name, real, folder, via }: Alias, path: string, access: () => Access): boolean {
  if (via === undefined || withinAny(access().write, via)) return true;
  return withinAny(access().read, via) && (folder === undefined || path === real) && resolved(name) === real;
}

export class Aliases {
  readonly #stored: Stored;
  #byReal = new Map<string, Alias[]>();
  #byId = new Map<string, string[]>();
  /** What holds only for now: guesses at mistyped bases, and what there was no room to store. */
  #temporary: Alias[] = [];
  /** The folders that were compared with the marks in this turn of the event loop. */
  #checked: Set<string> | undefined;
  #marksFiles = false;
  #unsaved = false;
  #warned = false;

  constructor(private readonly deps: AliasDeps) {
    this.#stored = readStored(deps.file, storedSchema) ?? { aliases: [], marks: [], pins: {} };
    this.#index();
  }

  get all(): readonly Alias[] {
    return [...this.#stored.aliases, ...this.#temporary];
  }

  /** The other names of a path. `access` is the caller's, and without it every link counts. */
  namesOf(path: string, access?: () => Access): string[] {
    if (this.#byId.size > 0) this.#recognize(path);
    if (this.#byReal.size === 0) return [];
    const names: string[] = [];
    for (let real = path; real !== ""; real = parentOf(real)) {
      for (const alias of this.#byReal.get(real) ?? []) {
        if (!access || applies(alias, path, access)) names.push(alias.name + path.slice(real.length));
      }
    }
    return names;
  }

  /** Takes note of where a link in a granted folder leads now. That lasts, or removing the link would open the file. */
  addLink(link: string, folder: string): void {
    const real = resolved(link);
    if (!this.#knows(link, real)) this.#add({ name: link, real, folder, via: this.#untrustedLink(link, real) });
  }

  #knows(name: string, real: string): boolean {
    return (
      name === real ||
      (this.#byReal.get(real) ?? []).some((each) => each.name === name && !this.#temporary.includes(each))
    );
  }

  /** Returns whether there was room. */
  #add(alias: Alias): boolean {
    const { name, real, folder } = alias;
    if (this.#knows(name, real)) return true;
    const isRival = (each: Alias): boolean => each.folder === folder && (folder !== undefined || each.name === name);
    const isFull = (): boolean => this.#stored.aliases.filter(isRival).length >= MAX_ALIASES[folder ? "links" : "rule"];
    if (isFull()) this.#stored.aliases = this.#stored.aliases.filter((each) => !isRival(each) || statOf(each.real));
    if (isFull()) return false;
    this.#stored.aliases.push(alias);
    this.#byReal.set(real, [...(this.#byReal.get(real) ?? []), alias]);
    this.#unsaved = true;
    this.deps.changed(real);
    return true;
  }

  /** One caller must not be able to close another's files by pointing a labelled name at them. */
  #untrustedLink(name: string, real: string): string | undefined {
    const writable = this.deps.writable();
    for (let at = name; at !== ""; at = parentOf(at)) {
      if (!statOf(at)?.isSymbolicLink()) continue;
      const link = resolved(parentOf(at) || "/") + at.slice(at.lastIndexOf("/"));
      if (writable.some((folder) => within(folder, link) && !within(folder, real))) return link;
    }
    return undefined;
  }

  /** Remembers the file or folder that is at `real` now, so that it is still known as `name` after a rename. */
  mark(name: string, real: string): void {
    const stat = statOf(real);
    if (!stat || this.#byId.get(idOf(stat, real))?.includes(name)) return;
    const { marks } = this.#stored;
    const earlier = marks.filter((mark) => mark.name === name);
    if (earlier[0] && earlier.length >= MAX_MARKS_FOR_A_NAME) marks.splice(marks.indexOf(earlier[0]), 1);
    else if (marks.length >= MAX_MARKS) {
      // Callers can make any number of files, so those make room for the rules' folders.
      const oldestFile = marks.findIndex(({ isFolder }) => !isFolder);
      if (oldestFile < 0) return;
      marks.splice(oldestFile, 1);
    }
    marks.push({ id: idOf(stat, real), name, isFolder: stat.isDirectory() });
    this.#unsaved = true;
    this.#index();
  }

  /** Where a rule's base led when it was first seen. */
  pin(base: string): string {
    if (!Object.hasOwn(this.#stored.pins, base)) {
      this.#stored.pins[base] = resolved(base);
      this.#unsaved = true;
    }
    return this.#stored.pins[base] as string;
  }

  /** Takes note of where the bases of the rules lead now. Where they led before stays labelled too. */
  follow(bases: readonly string[]): void {
    const temporary: Alias[] = [];
    for (const name of bases) {
      const real = resolved(name);
      if (!this.#knows(name, real)) {
        const alias = { name, real, via: real === this.pin(name) ? undefined : this.#untrustedLink(name, real) };
        if (!this.#add(alias)) temporary.push(alias);
      }
      const stat = statOf(real);
      for (const meant of stat ? [] : spellingsOf(name)) {
        temporary.push({ name, real: resolved(meant), via: this.#untrustedLink(meant, resolved(meant)) });
      }
      if (this.#byReal.get(real)?.some((alias) => alias.name === name && alias.via)) continue;
      // The folders above it too: what a rule names may be missing, and still be in a repository's history.
      const nameIn = (path: string): string => path.slice(path.lastIndexOf("/"));
      for (let [typed, at] = [name, real]; at !== "" && typed !== ""; [typed, at] = [parentOf(typed), parentOf(at)]) {
        this.mark(typed, at);
        if (nameIn(typed) !== nameIn(at)) break;
      }
    }
    if (JSON.stringify(temporary) === JSON.stringify(this.#temporary)) return;
    const touched = [...this.#temporary, ...temporary];
    this.#temporary = temporary;
    this.#index();
    for (const { real } of touched) this.deps.changed(real);
  }

  /** Drops what was remembered for rules that are gone. `matters` says whether a name still leads to a label. */
  keep(bases: readonly string[], matters: (name: string) => boolean): void {
    const stored = this.#stored;
    const before = JSON.stringify(stored);
    stored.pins = Object.fromEntries(Object.entries(stored.pins).filter(([base]) => bases.includes(base)));
    stored.marks = stored.marks.filter(({ name }) => matters(name));
    stored.aliases = stored.aliases.filter(({ name, folder }) => folder !== undefined || matters(name));
    this.#unsaved ||= JSON.stringify(stored) !== before;
    this.#index();
  }

  /** Returns those that it has dropped. */
  forget(unwanted: (alias: Alias) => boolean): Alias[] {
    const stored = this.#stored;
    const dropped = stored.aliases.filter(unwanted);
    if (dropped.length === 0) return dropped;
    stored.aliases = stored.aliases.filter((alias) => !unwanted(alias));
    stored.marks = stored.marks.filter(({ name }) => !dropped.some((alias) => alias.name === name));
    this.#unsaved = true;
    this.#index();
    for (const { real } of dropped) this.deps.changed(real);
    return dropped;
  }

  /** On a full disk they hold in memory, and the next call tries again. */
  save(): void {
    if (!this.#unsaved || !this.deps.writes) return;
    try {
      writeStored(this.deps.file, this.#stored);
      this.#unsaved = false;
    } catch (error) {
      if (!this.#warned) log("warn", `Cannot save where labelled files have moved: ${messageOf(error)}`);
    }
    this.#warned = this.#unsaved;
  }

  /** Finds out whether a path, or a folder above it, is something labelled under a new name. */
  #recognize(path: string): void {
    if (!this.#checked) setImmediate(() => (this.#checked = undefined));
    this.#checked ??= new Set();
    for (let real = path; real !== "" && !this.#checked.has(real); real = parentOf(real)) {
      if (real === path && (!this.#marksFiles || path.includes("/node_modules/"))) continue;
      if (real !== path) this.#checked.add(real);
      const stat = statOf(real);
      for (const name of (stat && this.#byId.get(idOf(stat, real))) || []) this.#add({ name, real });
    }
  }

  #index(): void {
    this.#byReal = new Map();
    this.#byId = new Map();
    for (const alias of this.all) this.#byReal.set(alias.real, [...(this.#byReal.get(alias.real) ?? []), alias]);
    for (const { id, name } of this.#stored.marks) this.#byId.set(id, [...(this.#byId.get(id) ?? []), name]);
    this.#marksFiles = this.#stored.marks.some(({ isFolder }) => !isFolder);
    this.#checked?.clear();
  }
}

const listings = new Map<string, { stamp: number; names: string[] }>();

/** The paths that a missing one differs from only in case, in spaces, or in one letter of a long name. */
function spellingsOf(path: string): string[] {
  if (path === "" || fs.existsSync(path)) return [path];
  const typed = folded(path.slice(path.lastIndexOf("/"))).slice(1);
  const isSlip = (name: string): boolean =>
    typed.length >= MIN_MISTYPED_LENGTH &&
    Math.abs(name.length - typed.length) <= 1 &&
    // backup1 is not a slip for backup2.
    name.replace(/\D/g, "") === typed.replace(/\D/g, "") &&
    distance(name, typed) <= 1;
  return spellingsOf(parentOf(path)).flatMap((folder) =>
    namesIn(`${folder}/`)
      .filter((name) => folded(`/${name}`) === `/${typed}` || isSlip(name))
      .slice(0, MAX_SPELLINGS)
      .map((name) => `${folder}/${name}`),
  );
}

function namesIn(folder: string): string[] {
  const stamp = statOf(folder)?.ctimeMs ?? 0;
  if (listings.get(folder)?.stamp !== stamp) {
    if (listings.size >= MAX_MARKS) listings.clear();
    listings.set(folder, { stamp, names: attempt(() => fs.readdirSync(folder)) ?? [] });
  }
  return listings.get(folder)?.names ?? [];
}
