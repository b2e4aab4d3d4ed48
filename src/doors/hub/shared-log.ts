// Carries a fleet's membership log between the hubs of a cluster. Each hub writes its own copy, and takes what it lacks
// from the others'. The records are signed, so NATS can delay one but forge none.
//
//   fleet.HUB            the id of the fleet whose log it holds, and whether that log names it as a hub
//   entry.HUB.HASH       an entry of that log
//   enrolment.HUB.KEY    a device's enrolment
import * as z from "zod";
import { messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { type FleetDeps, isHub } from "../../operator/fleet/apply.ts";
import {
  type Enrolment,
  type Entry,
  enrolmentSchema,
  entrySchema,
  hashOf,
  idSchema,
  type Records,
} from "../../protocol/fleet.ts";
import { parsed, type SharedStore } from "./shared-store.ts";

const holdingSchema = z.object({ id: idSchema, isHub: z.boolean() });

/** What one other hub has written. The records are those that this hub has not taken yet, by their key in the store. */
interface Copy {
  holding?: z.infer<typeof holdingSchema>;
  entries: Map<string, Entry>;
  enrolments: Map<string, Enrolment>;
}

export class SharedLog {
  readonly #copies = new Map<string, Copy>();
  readonly #stopListening: () => void;
  /** The value of this hub's `fleet` key. */
  #holding: string | undefined;

  constructor(
    private readonly deps: FleetDeps,
    private readonly store: SharedStore,
    private readonly hub: string,
  ) {
    this.#stopListening = deps.fleet.onAccepted((accepted) => this.#holding && this.#write(accepted));
  }

  /** Notes a change in the store. Returns whether `update` has work to do. */
  heard(key: string, value: string | undefined): boolean {
    const [kind = "", hub = ""] = key.split(".");
    if (hub === this.hub || !["fleet", "entry", "enrolment"].includes(kind)) return false;
    const copy: Copy = this.#copies.get(hub) ?? { entries: new Map(), enrolments: new Map() };
    this.#copies.set(hub, copy);
    if (kind === "fleet") copy.holding = parsed(holdingSchema, value);
    else if (kind === "entry") keep(copy.entries, key, parsed(entrySchema, value));
    else keep(copy.enrolments, key, parsed(enrolmentSchema, value));
    return true;
  }

  /** Follows the cluster's fleet, and offers this hub what it lacks. Never rejects. */
  async update(): Promise<void> {
    try {
      this.#adopt();
      this.#announce();
      // One hub at a time, since a forgery ends an offer.
      await Promise.all([...this.#copies.values()].map((copy) => this.#take(copy)));
    } catch (error) {
      log("warn", `The fleet's log is not taken from the cluster. ${messageOf(error)}`);
    }
  }

  close(): void {
    this.#stopListening();
  }

  /** A hub that the fleet does not name holds its log too, to pass it to the devices that move there. */
  #adopt(): void {
    const { fleet } = this.deps;
    const ids = [...this.#copies.values()].flatMap(({ holding }) => (holding?.isHub ? holding.id : []));
    const [id] = ids;
    if (!id || !this.store.hasRead) return;
    if (fleet.place?.viaCluster && !ids.includes(fleet.place.id)) fleet.leave();
    if (!fleet.place) fleet.enter({ id, head: [id], obeys: false, viaCluster: true });
  }

  #announce(): void {
    const { fleet } = this.deps;
    const { place } = fleet;
    const holding = place && JSON.stringify({ id: place.id, isHub: isHub(this.deps) });
    if (holding === this.#holding) return;
    const isSameFleet = parsed(holdingSchema, this.#holding)?.id === place?.id;
    this.#holding = holding;
    for (const key of isSameFleet ? [] : [...this.store.entries.keys()]) {
      const [kind, hub] = key.split(".");
      if (hub === this.hub && (kind === "entry" || kind === "enrolment")) this.store.set(key, undefined);
    }
    this.store.set(`fleet.${this.hub}`, holding);
    if (holding) this.#write({ ...fleet.records(), entries: fleet.log.entries });
  }

  #write({ entries, enrolments }: Records): void {
    for (const entry of entries) this.store.set(`entry.${this.hub}.${hashOf(entry)}`, JSON.stringify(entry));
    // Only the hubs that the log names enrol devices, of which a fleet may have thousands.
    if (enrolments.length === 0 || !isHub(this.deps)) return;
    for (const one of enrolments) this.store.set(`enrolment.${this.hub}.${one.key}`, JSON.stringify(one));
  }

  /** What is refused stays in the copy, since an entry that it needs may still come. */
  async #take({ holding, entries, enrolments }: Copy): Promise<void> {
    const { fleet } = this.deps;
    if (!this.#holding || holding?.id !== fleet.place?.id) return;
    for (const [key, entry] of entries) if (fleet.log.has([hashOf(entry)])) entries.delete(key);
    for (const [key, { key: device, serial }] of enrolments) {
      if (serial <= (fleet.devices.enrolments.get(device)?.serial ?? -1)) enrolments.delete(key);
    }
    await fleet.offer({ entries: [...entries.values()], enrolments: [...enrolments.values()] });
  }
}

function keep<T>(records: Map<string, T>, key: string, record: T | undefined): void {
  if (record) records.set(key, record);
  else records.delete(key);
}
