/** A bounded set that evicts from the owner with the most members, so that one owner's flood cannot push others out. */
export class FairLru<Member> {
  readonly #owners = new Map<Member, string>();
  /** Each owner's members, least recently used first. */
  readonly #held = new Map<string, Set<Member>>();

  constructor(
    private readonly capacity: number,
    /** Members that are not busy are evicted first. */
    private readonly isBusy: (member: Member) => boolean = () => false,
  ) {}

  has(member: Member): boolean {
    return this.#owners.has(member);
  }

  ownerOf(member: Member): string | undefined {
    return this.#owners.get(member);
  }

  /** Adds a member, or marks it as just used. Returns the member that was evicted, if any. */
  add(member: Member, owner: string): Member | undefined {
    this.delete(member);
    this.#owners.set(member, owner);
    this.#held.set(owner, (this.#held.get(owner) ?? new Set<Member>()).add(member));
    if (this.#owners.size <= this.capacity) return undefined;
    let largest = new Set<Member>();
    for (const held of this.#held.values()) if (held.size > largest.size) largest = held;
    const members = [...largest];
    const evicted = members.find((member) => !this.isBusy(member)) ?? (members.at(-1) as Member);
    this.delete(evicted);
    return evicted;
  }

  delete(member: Member): void {
    const owner = this.#owners.get(member);
    if (owner === undefined) return;
    this.#owners.delete(member);
    const held = this.#held.get(owner);
    if (held?.delete(member) && held.size === 0) this.#held.delete(owner);
  }
}
