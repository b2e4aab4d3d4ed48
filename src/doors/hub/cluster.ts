// What the hubs of a cluster share. Each hub writes only the keys that have its own id:
//
//   hub.HUB          its name, key and addresses
//   device.HUB.KID   a device that it has pinned and granted `hub_link`, which every hub then carries
//   link.HUB.ID      a device that is linked to it now
//
// and those of shared-log.ts, for a fleet.
import os from "node:os";
import * as z from "zod";
import { type Peer, rootOf } from "../../home/pins.ts";
import type { Secrets } from "../../home/secrets.ts";
import { ownKeys } from "../../home/successions.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import type { ClusterControl, ClusterState } from "../../operator/cluster.ts";
import type { FleetDeps } from "../../operator/fleet/apply.ts";
import { ownRoute } from "../../operator/pairing/addresses.ts";
import { type ClusterHub, clusterHubSchema, MAX_CLUSTER_HUBS, MAX_HUB_ADDRESSES } from "../../protocol/cluster.ts";
import { SharedLog } from "./shared-log.ts";
import { parsed, SharedStore } from "./shared-store.ts";

const id = z.string().length(43);

const carriedSchema = z.object({
  name: z.string().max(64),
  /** The id of the device's first key, and the `x` of its present one. */
  id,
  key: id,
  /** The key by which a fleet's log knows it, if that is why it is carried. */
  member: id.optional(),
});

export type Carried = z.infer<typeof carriedSchema>;

export type ClusterDeps = FleetDeps & { secrets: Secrets };

export interface Settings {
  servers: string[];
  credentials?: string;
}

export class Cluster implements ClusterControl {
  /** Called when the list of hubs has changed, and when a hub has stopped carrying a device. */
  onChange = (): void => {};
  readonly #id: string;
  readonly #store: SharedStore;
  readonly #log: SharedLog;
  /** By id, this one included. */
  readonly #hubs = new Map<string, ClusterHub>();
  #carried = new Set<string>();
  #faults: { nats?: string; address?: string } = {};
  #hasJoined = false;
  /** What has changed since the last report. */
  #due: Set<"log" | "hubs"> | undefined;
  #isClosed = false;

  constructor(
    private readonly deps: ClusterDeps,
    settings: Settings,
  ) {
    this.#id = ownKeys(deps.home, deps.identity.jwk).at(-1)?.kid ?? "";
    this.#store = new SharedStore({
      ...settings,
      isOwn: (key) => key.split(".")[1] === this.#id,
      onChange: (key, value) => this.#changed(key, value),
      onFault: (fault) => this.#reportNats(fault),
    });
    this.#log = new SharedLog(deps, this.#store, this.#id);
  }

  /** Empty until this hub has heard of the others, so that nobody takes it for the only one. */
  get hubs(): ClusterHub[] {
    const ids = this.#store.hasRead ? [...this.#hubs.keys()].sort() : [];
    return ids.slice(0, MAX_CLUSTER_HUBS).flatMap((id) => this.#hubs.get(id) ?? []);
  }

  /** Publishes this hub's address, its fleet, and the devices that it has granted a link. */
  publish(carried: Peer[]): void {
    const keys = new Set<string>();
    for (const peer of carried) {
      const member = peer.fleet?.paired ? undefined : peer.fleet?.key;
      const value = JSON.stringify({ name: peer.name, id: rootOf(peer), key: peer.key.x, member } satisfies Carried);
      for (const kid of [...(peer.former ?? []), peer.key.kid]) {
        keys.add(`device.${this.#id}.${kid}`);
        this.#store.set(`device.${this.#id}.${kid}`, value);
      }
    }
    const before = this.#carried;
    this.#carried = keys;
    for (const key of before) if (!keys.has(key)) this.#store.set(key, undefined);
    this.#publishAddress();
    this.#report("log");
  }

  /** The device that has or had this key, if any hub carries it. A fleet's removal counts even if that hub is dead. */
  carried(kid: string): Carried | undefined {
    const { fleet } = this.deps;
    for (const hub of this.#hubs.keys()) {
      const device = parsed(carriedSchema, this.#store.entries.get(`device.${hub}.${kid}`));
      if (device && !(device.member && fleet.place && fleet.log.state.removed.has(device.member))) return device;
    }
    return undefined;
  }

  /** A dead hub cannot withdraw its links, so each gets a higher number than any that the device has elsewhere. */
  setLinked(id: string, isLinked: boolean): void {
    const number = 1 + (this.#linksOf(id)[0]?.number ?? 0);
    this.#store.set(`link.${this.#id}.${id}`, isLinked ? String(number) : undefined);
  }

  /** The other hubs at which a device is linked, the latest first. */
  locate(id: string): ClusterHub[] {
    return this.#linksOf(id).map(({ hub }) => hub);
  }

  state(): ClusterState {
    const hubs = [...this.#hubs].map(([id, hub]) => ({
      ...hub,
      isSelf: id === this.#id,
      invited: new Set(this.#keysOf("device", id).map((key) => this.#store.entries.get(key))).size,
      linked: this.#keysOf("link", id).length,
    }));
    const crowded = hubs.length > MAX_CLUSTER_HUBS ? `A cluster has at most ${MAX_CLUSTER_HUBS} hubs.` : undefined;
    const connecting = this.#hasJoined ? undefined : "It has not read the key-value store yet.";
    return {
      hubs: hubs.sort((a, b) => a.name.localeCompare(b.name)),
      fault: this.#faults.address ?? this.#faults.nats ?? connecting ?? crowded,
    };
  }

  async remove(key: string): Promise<void> {
    const [id] = [...this.#hubs].find(([, hub]) => hub.key === key) ?? [];
    if (id) await this.#store.erase(this.#allKeysOf(id));
  }

  /** A hub that only stops stays listed, and the others go on carrying its devices. */
  async close({ leave }: { leave: boolean }): Promise<void> {
    this.#isClosed = true;
    this.#log.close();
    for (const key of leave ? this.#allKeysOf(this.#id) : this.#keysOf("link", this.#id))
      this.#store.set(key, undefined);
    await this.#store.close();
  }

  #publishAddress(): void {
    const { config, identity } = this.deps;
    try {
      const { url, otherUrls, tls } = ownRoute(this.deps);
      if (!url) throw usage("A hub cannot itself be behind a hub.");
      const name = (config.current.name ?? os.hostname()).slice(0, 64);
      const hub = { name, key: identity.jwk.x, url, otherUrls: otherUrls?.slice(0, MAX_HUB_ADDRESSES - 1), tls };
      this.#store.set(`hub.${this.#id}`, JSON.stringify(clusterHubSchema.parse(hub)));
      this.#faults.address = undefined;
    } catch (error) {
      this.#faults.address = `This hub has no address to give to the others. ${messageOf(error)}`;
    }
  }

  #linksOf(id: string): { hub: ClusterHub; number: number }[] {
    return [...this.#hubs]
      .map(([other, hub]) => ({ other, hub, number: Number(this.#store.entries.get(`link.${other}.${id}`)) }))
      .filter(({ other, number }) => other !== this.#id && number > 0)
      .sort((a, b) => b.number - a.number);
  }

  #keysOf(kind: "device" | "link", hub: string): string[] {
    return [...this.#store.entries.keys()].filter((key) => key.startsWith(`${kind}.${hub}.`));
  }

  /** Its `hub` key comes last, so that a removal that fails half way can be repeated. */
  #allKeysOf(hub: string): string[] {
    const keys = [...this.#store.entries.keys()].filter((key) => key.split(".")[1] === hub && key !== `hub.${hub}`);
    return [...keys, `hub.${hub}`];
  }

  #changed(key: string, value: string | undefined): void {
    const [kind, id = ""] = key.split(".");
    if (this.#log.heard(key, value)) this.#report("log");
    if (kind === "device" && value === undefined) this.#report("hubs");
    if (kind !== "hub") return;
    const hub = parsed(clusterHubSchema, value);
    if (hub) this.#hubs.set(id, hub);
    else this.#hubs.delete(id);
    this.#report("hubs");
  }

  /** Changes that arrive together are reported once. The log goes first, so that a removed device still hears of it. */
  #report(change: "log" | "hubs"): void {
    if (this.#due) return void this.#due.add(change);
    const due = new Set([change]);
    this.#due = due;
    setImmediate(() => {
      this.#due = undefined;
      if (!this.#isClosed && due.has("log")) void this.#log.update();
      if (!this.#isClosed && due.has("hubs")) this.onChange();
    });
  }

  #reportNats(why: string | undefined): void {
    const fault = why && `NATS cannot be used (${this.deps.secrets.redact(why)}).`;
    if (fault && !this.#faults.nats) log("warn", `This hub is cut off from its cluster, and keeps trying. ${fault}`);
    if (!fault && (this.#faults.nats || !this.#hasJoined)) {
      log("info", "This hub is in its cluster.");
      this.#report("hubs");
    }
    this.#hasJoined ||= !fault;
    this.#faults.nats = fault;
  }
}
