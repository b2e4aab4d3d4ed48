// What `fleet status` says of each device, and who has confirmed a removal. A device is asked only when its answer
// can have changed.
import { messageOf } from "../../lib/errors.ts";
import type { Contact, FleetStatus, Published } from "../../operator/fleet/fleet.ts";

/** A check holds the home's lock, for which commands at a terminal wait. */
const MAX_DEVICES_IN_A_CHECK = 200;
const HUBS_EVERY_MS = 30_000;
const ALL_EVERY_MS = 10 * 60_000;
const MAX_REMOVALS = 10;

export interface MembershipDeps {
  /** `fleet status`, which asks the hubs and just these devices. */
  status(devices: string[]): Promise<FleetStatus>;
  /** Names the newest entries of the log on this machine. Undefined if it is in no fleet. */
  head(): string | undefined;
  /** `fleet remove`. It refuses if the log is no longer at entry `seq`. */
  remove(name: string, seq: number): Promise<Published & { notes: string[] }>;
}

interface Removal {
  name: string;
  seq: number;
  devices: number;
  /** The devices that have not said that they have the entry. */
  pending: string[];
  /** About peers that do not follow the log. */
  notes: string[];
}

export class Membership {
  status: FleetStatus | undefined;
  /** Why the last check failed. */
  fault: string | undefined;
  removals: Removal[] = [];
  readonly #contacts = new Map<string, Contact>();
  /** The devices whose contact is out of date. */
  readonly due = new Set<string>();
  #asking = new Set<string>();
  #head: string | undefined;
  #askedAt = { hubs: -Infinity, all: -Infinity };

  constructor(private readonly deps: MembershipDeps) {}

  /** Has the next check begin again with all devices. */
  expire(): void {
    this.#askedAt = { hubs: -Infinity, all: -Infinity };
  }

  /** Asks those of `devices` that are due. Returns whether it asked anyone. */
  async check(devices: string[], isConnected: (name: string) => boolean): Promise<boolean> {
    const [now, head] = [performance.now(), this.deps.head()];
    if (head === undefined) {
      [this.#head, this.status] = [undefined, undefined];
      this.#contacts.clear();
      this.due.clear();
      return false;
    }
    if (head !== this.#head || now - this.#askedAt.all > ALL_EVERY_MS) {
      for (const name of [devices, ...this.removals.map(({ pending }) => pending)].flat()) this.due.add(name);
      [this.#head, this.#askedAt.all] = [head, now];
    }
    if (this.due.size === 0 && now - this.#askedAt.hubs < HUBS_EVERY_MS) return false;
    // On a busy network, a check can time out although the device is there.
    if (this.due.size === 0)
      for (const [name, { online }] of this.#contacts) if (!online && isConnected(name)) this.due.add(name);
    const asked = [...this.due].slice(0, MAX_DEVICES_IN_A_CHECK);
    const removals = this.removals;
    for (const name of asked) this.due.delete(name);
    this.#asking = new Set(asked);
    try {
      this.status = await this.deps.status(asked);
    } catch (error) {
      this.fault = messageOf(error);
      for (const name of asked) this.due.add(name);
      return true;
    } finally {
      this.#asking.clear();
    }
    [this.fault, this.#askedAt.hubs] = [undefined, now];
    for (const contact of this.status.devices) this.#contacts.set(contact.name, contact);
    // An answer from before a removal does not confirm it.
    const current = new Set(this.status.devices.flatMap(({ name, current }) => (current ? name : [])));
    for (const removal of removals) removal.pending = removal.pending.filter((name) => !current.has(name));
    return true;
  }

  /** What a device last said. `log` is absent for one that is not in the fleet. */
  about(name: string, head: string | undefined) {
    const { contact, version, seq, current, faults = [], warnings = [] } = this.#contacts.get(name) ?? {};
    const isOld = head !== this.#head || this.due.has(name) || this.#asking.has(name);
    const log = isOld ? "checking" : current === undefined ? undefined : current ? "newest" : "behind";
    return { contact, version, seq, log, faults: [...faults, ...warnings] } as const;
  }

  async remove(name: string, seen: number): Promise<Removal> {
    const { seq, devices, notes } = await this.deps.remove(name, seen);
    const pending = devices.flatMap(({ name, current }) => (current ? [] : name));
    const removal = { name, seq, devices: devices.length, pending, notes };
    this.removals = [removal, ...this.removals].slice(0, MAX_REMOVALS);
    if (this.status) this.status.people = this.status.people.filter((person) => person.name !== name);
    return removal;
  }
}
