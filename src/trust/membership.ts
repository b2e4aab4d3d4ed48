// A fleet's membership log, and what follows from it. Each entry names the hashes of those before it, and is signed.
//
// Two operators may sign at the same time, so the chain can fork. No branch is ever dropped: entries apply in the
// order of their `seq` and hash, and the next entry joins the branches. So whoever carries the log can delay an entry,
// but can undo none.
import {
  type Change,
  type ChangeOf,
  changeSchema,
  type Entry,
  type FleetHub,
  hashOf,
  isProof,
  isSignedBy,
  MAX_ENTRY_BYTES,
  MAX_PARENTS,
  signAs,
} from "../protocol/fleet.ts";
import type { Identity } from "./keys.ts";

export const MAX_LOG_BYTES = 8 * 2 ** 20;

interface Held {
  entry: Entry;
  hash: string;
  bytes: number;
  changes: Change[];
}

export type Person = ChangeOf<"person"> & { name: string };
/** `entry` is the hash of the entry that holds it. */
export type FleetGrant = ChangeOf<"grant"> & { entry: string };

/** What the log says. What it has removed is still in these maps: see `removed`. */
export class Membership {
  name = "";
  recovery = "";
  hubs: FleetHub[] = [];
  readonly operators = new Set<string>();
  /** `by` is the operator key that made one. */
  readonly invitations = new Map<string, ChangeOf<"invite" | "add"> & { by: string }>();
  /** By id. */
  readonly people = new Map<string, Person>();
  /** By key. */
  readonly devices = new Map<string, ChangeOf<"device">>();
  readonly grants: FleetGrant[] = [];
  /** Each removed key, with the hash of the entry that removed it. */
  readonly removed = new Map<string, string>();

  isOperator(key: string): boolean {
    return this.operators.has(key) && !this.removed.has(key);
  }

  /** The people who have not been removed. */
  present(): Person[] {
    return [...this.people.values()].filter(({ id, key }) => !this.removed.has(id) && !this.removed.has(key));
  }

  /** The invitations that are not removed, and have not signed a person in. */
  open(): ChangeOf<"invite" | "add">[] {
    return [...this.invitations.values()].filter(({ key }) => !this.removed.has(key) && !this.people.has(key));
  }

  /** A person's grants that name the device or one of its tags. The last one counts. */
  grantsAt(person: string, device: { key: string; tags: string[] }): FleetGrant[] {
    const names = ["@all", device.key, ...device.tags.map((tag) => `@${tag}`)];
    return this.grants.filter((grant) => grant.person === person && grant.to.some((to) => names.includes(to)));
  }

  grantAt(person: string, device: { key: string; tags: string[] }): FleetGrant | undefined {
    return this.grantsAt(person, device).at(-1);
  }

  /** An operator may sign anything. A person's invitation may sign that person in, once. */
  permits({ entry, changes }: Held): boolean {
    if (entry.seq === 1 || this.isOperator(entry.by)) return true;
    const [change] = changes;
    const isOwn = entry.changes.length === 1 && change?.kind === "person" && change.id === entry.by;
    return isOwn && !this.removed.has(entry.by) && this.#admits(change);
  }

  #admits({ id, key, signer, proof, operator }: ChangeOf<"person">): boolean {
    const invitation = this.invitations.get(id);
    if (invitation?.kind !== "add" || this.people.has(id) || invitation.operator !== (operator !== undefined))
      return false;
    if (this.removed.has(key) || !isProof(key, `signer ${signer}`, proof)) return false;
    return !operator || (operator.key !== key && isProof(operator.key, `operator for ${key}`, operator.proof));
  }

  apply(change: Change, { entry, hash }: Held): void {
    switch (change.kind) {
      case "create":
        if (entry.seq > 1) return;
        [this.name, this.recovery] = [change.name, change.recovery];
        return void this.operators.add(change.recovery);
      case "hubs":
        this.hubs = change.hubs;
        return;
      case "invite":
      case "add":
        return void this.invitations.set(change.key, { ...change, by: entry.by });
      case "person": {
        const invitation = this.invitations.get(change.id);
        if (invitation?.kind !== "add") return;
        if (change.operator) this.operators.add(change.operator.key);
        return void this.people.set(change.id, { ...change, name: invitation.name });
      }
      case "device":
        return void this.devices.set(change.key, change);
      case "grant":
        return void this.grants.push({ ...change, entry: hash });
      case "remove":
        for (const key of change.keys) if (key !== this.recovery && !this.removed.has(key)) this.removed.set(key, hash);
    }
  }
}

const inOrder = (a: Held, b: Held): number => a.entry.seq - b.entry.seq || (a.hash < b.hash ? -1 : 1);

const heldOf = (entry: Entry): Held => ({
  entry,
  hash: hashOf(entry),
  bytes: Buffer.byteLength(JSON.stringify(entry)),
  changes: entry.changes.flatMap((change) => changeSchema.safeParse(change).data ?? []),
});

const removedBy = ({ changes }: Held): string[] => changes.flatMap((one) => (one.kind === "remove" ? one.keys : []));

/** Some entries with all those before them, as far as `within` has them. */
function ancestry(within: Map<string, Held>, hashes: string[]): Set<Held> {
  const found = new Set(hashes.flatMap((hash) => within.get(hash) ?? []));
  for (const { entry } of found) {
    for (const parent of entry.parents.flatMap((hash) => within.get(hash) ?? [])) found.add(parent);
  }
  return found;
}

/** `log` is absent for a fleet's first entry. */
export function signEntry(signer: Identity, log: MembershipLog | undefined, changes: Change[]): Entry {
  const parents = log?.head ?? [];
  return signAs(signer, "entry", { seq: (log?.seq ?? 0) + 1, parents, by: signer.jwk.x, changes });
}

export class MembershipLog {
  state = new Membership();
  /** The hashes of the newest entries that count. Whoever has these has all before them. */
  head: string[] = [];
  bytes = 0;
  readonly #held = new Map<string, Held>();

  /** `id` is the hash of the first entry. `trusted` was accepted earlier, and is not verified again. */
  constructor(
    readonly id: string,
    trusted: Entry[] = [],
  ) {
    for (const held of trusted.map(heldOf)) if (this.#follows(held)) this.#hold(held);
    this.#replay();
  }

  /** The number of the newest entry. */
  get seq(): number {
    return Math.max(0, ...this.head.map((hash) => this.#held.get(hash)?.entry.seq ?? 0));
  }

  /** Those that do not count too. */
  get entries(): Entry[] {
    return [...this.#held.values()].map(({ entry }) => entry);
  }

  has(hashes: string[]): boolean {
    return hashes.every((hash) => this.#held.has(hash));
  }

  /** What someone with that head lacks of the entries up to `until`, oldest first. */
  after(head: string[], until = this.head): Entry[] {
    if (until.every((hash) => head.includes(hash))) return [];
    const known = ancestry(this.#held, head);
    const lacking = [...ancestry(this.#held, until)].filter((held) => !known.has(held));
    return lacking.sort(inOrder).map(({ entry }) => entry);
  }

  /**
   * Takes the entries that are new and valid, in any order, and returns them, oldest first. The signer must have its
   * right now, so a removed key cannot add an entry by dating it back. An entry that fails only that test is still
   * taken once an operator's entry builds on it. So is one that an `expired` invitation has signed.
   */
  accept(entries: Entry[], expired: string[] = []): Entry[] {
    const unproven = new Map<string, Held>();
    const taken: Held[] = [];
    for (const held of entries.map(heldOf).sort(inOrder)) {
      const { entry, hash } = held;
      if (this.#held.has(hash) || !this.#follows(held, unproven)) continue;
      if (held.bytes > Math.min(MAX_ENTRY_BYTES, MAX_LOG_BYTES - this.bytes)) continue;
      const mayVouch = entry.seq === 1 || this.state.isOperator(entry.by);
      const mayJoin = this.state.invitations.has(entry.by) && !expired.includes(entry.by) && this.has(entry.parents);
      // No honest carrier sends a forgery, so one ends the work.
      if ((mayVouch || mayJoin) && !isSignedBy(entry.by, "entry", entry)) break;
      unproven.set(hash, held);
      if (!(mayVouch || (mayJoin && this.state.permits(held)))) continue;
      const added = [...ancestry(unproven, [hash])].sort(inOrder);
      const isLinear = added.length === 1 && this.head.every((tip) => entry.parents.includes(tip));
      for (const one of added) {
        unproven.delete(one.hash);
        this.#hold(one);
      }
      taken.push(...added);
      if (isLinear) this.#apply(held);
      else this.#replay();
    }
    return taken.map(({ entry }) => entry);
  }

  #hold(held: Held): void {
    if (!this.#held.has(held.hash)) this.bytes += held.bytes;
    this.#held.set(held.hash, held);
  }

  #follows({ entry, hash }: Held, also?: Map<string, Held>): boolean {
    if (entry.parents.length === 0) return hash === this.id && entry.seq === 1;
    const seqs = entry.parents.map((parent) => (this.#held.get(parent) ?? also?.get(parent))?.entry.seq ?? Number.NaN);
    return entry.seq === Math.max(...seqs) + 1;
  }

  #apply(held: Held): void {
    for (const change of held.changes) this.state.apply(change, held);
    this.head = [...this.head.filter((tip) => !held.entry.parents.includes(tip)), held.hash].slice(-MAX_PARENTS);
  }

  #replay(): void {
    const all = [...this.#held.values()].sort(inOrder);
    const voided = this.#voided(all);
    [this.state, this.head] = [new Membership(), []];
    // What is void takes its place before the removal that voids it, so that it cannot outrank later entries.
    const place = (held: Held): number => Math.min(held.entry.seq, (voided.get(held)?.entry.seq ?? Infinity) - 0.5);
    const removals: (() => void)[] = [];
    for (const held of all.sort((a, b) => place(a) - place(b))) {
      const counts = !voided.has(held) && this.state.permits(held);
      for (const change of held.changes) {
        // An entry that does not count gives nothing. What it took away stays away.
        if (change.kind === "remove") removals.push(() => this.state.apply(change, held));
        else if (counts) this.state.apply(change, held);
        else if (change.kind === "grant") this.state.apply({ ...change, flags: undefined }, held);
      }
      if (counts) this.head.push(held.hash);
    }
    for (const remove of removals) remove();
    const parents = this.head.flatMap((hash) => this.#held.get(hash)?.entry.parents ?? []);
    const older = new Set([...ancestry(this.#held, parents)].map(({ hash }) => hash));
    this.head = this.head.filter((hash) => !older.has(hash)).slice(-MAX_PARENTS);
  }

  /** The entries that do not count, each with the entry that voids it. */
  #voided(all: Held[]): Map<Held, Held> {
    const recovery = all[0]?.changes.find((change) => change.kind === "create")?.recovery;
    const signed = new Map<string, Held[]>();
    for (const held of all) (signed.get(held.entry.by) ?? signed.set(held.entry.by, []).get(held.entry.by))?.push(held);
    const recovered = ancestry(this.#held, signed.get(recovery ?? "")?.map(({ hash }) => hash) ?? []);
    const voided = new Map<Held, Held>();
    for (const held of all.toReversed()) {
      // What a removed key signed unknown to whoever removed it. No fork can reach behind the recovery key's entry.
      const suspects = removedBy(held).flatMap((key) => (key !== recovery && signed.get(key)) || []);
      const known = ancestry(this.#held, suspects.length > 0 ? [held.hash] : []);
      for (const one of suspects)
        if (!known.has(one) && (recovered.has(held) || !recovered.has(one))) voided.set(one, held);
      // An invitation that two have used admits neither.
      const isJoin = held.changes.some((change) => change.kind === "person" && change.id === held.entry.by);
      if (isJoin && signed.get(held.entry.by)?.length !== 1) voided.set(held, held);
    }
    return voided;
  }
}
