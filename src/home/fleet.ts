// The fleet that this home belongs to, if any: its place in it, and its copy of the membership log.
import fs from "node:fs";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { attempt, messageOf } from "../lib/errors.ts";
import { readText, removeFile, writeAtomic } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { type Records, recordsSchema } from "../protocol/fleet.ts";
import { FleetDevices } from "../trust/fleet-devices.ts";
import { jwkOf } from "../trust/keys.ts";
import { MembershipLog } from "../trust/membership.ts";
import type { Home } from "./home.ts";
import { peerNames, readPeer } from "./pins.ts";
import { readStored, writeStored } from "./stored.ts";

/** Enrolments replace each other, so the file is written afresh once it has this many lines more than it needs. */
const MAX_SPARE_LINES = 1000;

const placeSchema = z.object({
  /** The fleet's id. */
  id: z.string(),
  /** The log's head, so that a call need not read the log. */
  head: z.array(z.string()),
  /** Absent on a hub that is no member. `key` is the one that it joined with, and `secret` seeds its signer. */
  member: z.object({ kind: z.enum(["device", "person"]), key: z.string(), secret: z.string() }).optional(),
  /** The fleet's operators are this device's operators. */
  obeys: z.boolean(),
  /** On a hub that does not obey: the root of the peer whose grant of `hub_link` the fleet uses. */
  sponsor: z.string().optional(),
  /** On a hub that holds the log only because another of its cluster does. The log gives nobody anything there. */
  viaCluster: z.literal(true).optional(),
  /** By key: when an open invitation came here, if this home's clock was then behind its signer's. */
  arrived: z.record(z.string(), z.number()).optional(),
  /** The pins and grants may lag behind the log. */
  unapplied: z.boolean().optional(),
});

export type Place = z.infer<typeof placeSchema>;

const placeFile = (home: Home): string => home.state("fleet.json");

export const readPlace = (home: Home): Place | undefined => readStored(placeFile(home), placeSchema);

/** A person's devices with their tags, by the names of their pins. Undefined for anyone else. It reads no log. */
export function fleetTags(home: Home): Map<string, string[]> | undefined {
  if (readPlace(home)?.member?.kind !== "person") return undefined;
  const tagged = peerNames(home).map((name) => [name, attempt(() => readPeer(home, name))?.fleet?.tags] as const);
  return new Map(tagged.flatMap(([name, tags]) => (tags ? [[name, tags]] : [])));
}

/** The value of `Postern-Fleet`, which a member sends with each call. */
export const headField = ({ id, head }: Place): string => [id, ...head.toSorted()].join(" ");

type Loaded = { log: MembershipLog; devices: FleetDevices; removed?: Map<string, string> };

const isEmpty = ({ entries, enrolments }: Records): boolean => entries.length + enrolments.length === 0;

/** Anyone may read it. Only the holder of the home's lock may change it. */
export class FleetStore {
  place: Place | undefined;
  /** Why the last records are only in memory. */
  fault: string | undefined;
  readonly #file: string;
  readonly #listeners = new Set<(accepted: Records) => unknown>();
  #lines = 0;
  #loaded: Loaded | undefined;

  constructor(readonly home: Home) {
    this.#file = home.state("fleet.jsonl");
    this.place = readPlace(home);
  }

  get log(): MembershipLog {
    return this.#load().log;
  }

  get devices(): FleetDevices {
    return this.#load().devices;
  }

  /** False while the log lacks entries that this home has had, as after damage to the file. */
  get isWhole(): boolean {
    return this.place !== undefined && this.log.has(this.place.head);
  }

  /** The keys (JWK `x`) that are barred here, by id. A fleet that a hub merely carries has no say over its own peers. */
  get removedKeys(): ReadonlyMap<string, string> {
    if (!this.place?.obeys && !this.place?.member) return new Map();
    const loaded = this.#load();
    loaded.removed ??= new Map([...loaded.log.state.removed.keys()].map((key) => [jwkOf(key).kid, key]));
    return loaded.removed;
  }

  /** The keys of the open invitations whose time is up. It counts from the signing or the arrival, whichever is earlier. */
  expired(now: number): string[] {
    const isUp = (key: string, { at, ms }: { at: number; ms: number }) =>
      now >= (this.place?.arrived?.[key] ?? at) + ms;
    return this.log.state.open().flatMap(({ key, valid }) => (valid && isUp(key, valid) ? key : []));
  }

  /** Starts the time of each new invitation that this home's clock has yet to reach, so that a slow clock prolongs none. */
  noteArrivals(now: number): void {
    const place = this.place as Place;
    const early = this.log.state.open().flatMap(({ key, valid }) => {
      const time = place.arrived?.[key] ?? now;
      return valid && time < valid.at ? [[key, time] as const] : [];
    });
    const arrived = early.length > 0 ? Object.fromEntries(early) : undefined;
    if (!isDeepStrictEqual(arrived, place.arrived)) this.enter({ ...place, arrived });
  }

  /** Whether a caller's `Postern-Fleet` names an entry of this fleet that is missing here. */
  lacks(field: string | undefined): boolean {
    if (!field || !this.place || field === headField(this.place)) return false;
    const [id, ...head] = field.split(" ");
    return id === this.place.id && !this.log.has(head);
  }

  /** This home's own `Postern-Fleet`, for the answer to a caller that is behind. */
  newerThan(field: string | undefined): string | undefined {
    if (!this.place || !field?.startsWith(`${this.place.id} `) || field === headField(this.place)) return undefined;
    return headField(this.place);
  }

  /** All that there is to offer to another holder of the log. */
  records(): Records {
    return { entries: this.log.after([]), enrolments: [...this.devices.enrolments.values()] };
  }

  /** Calls the listener with what each `offer` accepts, in order. Returns a function that ends that. */
  onAccepted(listener: (accepted: Records) => unknown): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /**
   * Takes what is new and valid, from any source, and resolves with it once every listener is done. It passes over
   * the rest, such as an entry whose parents have not come yet: offer that again with them. An invitation in
   * `expired` signs no person in.
   */
  async offer({ entries = [], enrolments = [] }: Partial<Records>, expired: string[] = []): Promise<Records> {
    if (!this.place) return { entries: [], enrolments: [] };
    const loaded = this.#load();
    const accepted: Records = { entries: loaded.log.accept(entries, expired), enrolments: [] };
    if (accepted.entries.length > 0) {
      loaded.devices = new FleetDevices(loaded.log.state, loaded.devices.enrolments.values());
      loaded.removed = undefined;
    }
    accepted.enrolments = loaded.devices.accept(enrolments);
    if (isEmpty(accepted)) return accepted;
    this.#save(accepted);
    await Promise.all([...this.#listeners].map((listener) => listener(accepted)));
    return accepted;
  }

  /** Joins a fleet, or changes this home's place in the one that it has. */
  enter(place: Place): void {
    if (!this.place) writeAtomic(this.#file, "");
    writeStored(placeFile(this.home), place);
    if (!this.place) {
      // Its entries have yet to be offered, so none is lost.
      const log = new MembershipLog(place.id, []);
      this.#loaded = { log, devices: new FleetDevices(log.state, []) };
    }
    this.place = place;
  }

  leave(): void {
    removeFile(placeFile(this.home));
    removeFile(this.#file);
    [this.place, this.#loaded] = [undefined, undefined];
  }

  /** A full disk must not keep a removal from taking effect, so a failure is only reported. */
  #save(accepted: Records): void {
    const place = this.place as Place;
    this.place = { ...place, head: this.isWhole ? this.log.head : place.head, unapplied: true };
    try {
      if (this.fault || ++this.#lines > MAX_SPARE_LINES + this.devices.enrolments.size) {
        writeAtomic(this.#file, JSON.stringify({ ...this.records(), entries: this.log.entries }));
        this.#lines = 1;
      } else {
        // A line starts with its line break, so that one that a power cut has torn does not spoil the next.
        fs.appendFileSync(this.#file, `\n${JSON.stringify(accepted)}`, { mode: 0o600, flush: true });
      }
      writeStored(placeFile(this.home), this.place);
      this.fault = undefined;
    } catch (error) {
      this.fault = `The fleet's log cannot be saved: ${messageOf(error)}`;
      log("warn", this.fault);
    }
  }

  #load(): Loaded {
    if (this.#loaded) return this.#loaded;
    const lines = (readText(this.#file) ?? "").split("\n");
    this.#lines = lines.length;
    const saved = lines.flatMap((line) => attempt(() => recordsSchema.parse(JSON.parse(line))) ?? []);
    const entries = saved.flatMap(({ entries }) => entries).sort((a, b) => a.seq - b.seq);
    const found = new MembershipLog(this.place?.id ?? "", entries);
    if (this.place && !found.has(this.place.head))
      log(
        "warn",
        `${this.#file} has lost entries, so it grants nothing new. An operator sends them with: postern fleet status`,
      );
    const enrolments = saved.flatMap(({ enrolments }) => enrolments);
    this.#loaded = { log: found, devices: new FleetDevices(found.state, enrolments) };
    return this.#loaded;
  }
}
