// The console for several devices, which runs on the operator's machine. It follows them only while a page is open.
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, usage } from "../../lib/errors.ts";
import { withTimeout } from "../../lib/timeout.ts";
import type { Channel } from "../../operator/action.ts";
import { fanOut } from "../../peers/fan-out.ts";
import type { Operate } from "../../peers/operator.ts";
import type { Devices } from "../../peers/targets.ts";
import type { Topic } from "../changes.ts";
import { Membership, type MembershipDeps } from "./membership.ts";
import { ANSWER_TIMEOUT_MS, DeviceStreams } from "./streams.ts";

/** Each takes one of a hub's 2,048 connections for as long as a page is open. */
const MAX_DEVICES = 1024;
const TICK_MS = 2000;
/** A stream outlasts its last page by this long, so that a reload does not dial every device again. */
const LINGER_MS = 10_000;

interface FleetDeps extends MembershipDeps {
  /** Those that the console's target names now. */
  devices(): Devices;
  operatorAt(name: string): Operate;
}

function bounded(devices: Devices): Devices {
  if (devices.size <= MAX_DEVICES) return devices;
  throw usage(`That names ${devices.size} devices, and a console follows at most ${MAX_DEVICES}. Give --on a tag.`);
}

export function fleetConsole(deps: FleetDeps, closed: AbortSignal) {
  let [devices, targetFault] = [bounded(deps.devices()), undefined as string | undefined];
  let [pages, lastPageAt, isFollowing] = [0, 0, false];
  const news = new EventEmitter<{ topic: [Topic] }>().setMaxListeners(0);
  const membership = new Membership(deps);
  /** The waiting calls in the order in which they were heard of, since the devices' clocks may differ. */
  let order: string[] = [];
  /** The devices whose own screens are open, and the timers that end their streams. */
  const opened = new Map<string, NodeJS.Timeout>();

  const streams = new DeviceStreams(deps.operatorAt, (name, before) => {
    const { state } = streams.devices.get(name) ?? {};
    if (state === "connected" && before !== "connected" && before !== "connecting") membership.due.add(name);
    if (state !== before || state === "connected") news.emit("topic", "fleet");
  });

  const isConnected = (name: string): boolean => streams.devices.get(name)?.state === "connected";

  function findDevices(): void {
    try {
      const found = bounded(deps.devices());
      for (const name of found.keys()) if (!devices.has(name)) membership.due.add(name);
      [devices, targetFault] = [found, undefined];
    } catch (error) {
      targetFault = messageOf(error);
    }
    if (!closed.aborted) streams.follow([...devices.keys()]);
  }

  async function follow(): Promise<void> {
    isFollowing = true;
    membership.expire();
    findDevices();
    while (!closed.aborted && (pages > 0 || performance.now() - lastPageAt < LINGER_MS)) {
      if (await membership.check([...devices.keys()], isConnected)) findDevices();
      news.emit("topic", "fleet");
      await sleep(TICK_MS, 0, { signal: closed }).catch(() => {});
    }
    streams.follow([]);
    isFollowing = false;
  }
  closed.addEventListener("abort", () => streams.follow([]));

  /** Passes on a device's changes for as long as its screens ask for anything. */
  function keepOpen(name: string): void {
    if (opened.get(name)?.refresh()) return;
    const unused = new AbortController();
    const timer = setTimeout(() => unused.abort(), LINGER_MS).unref();
    opened.set(name, timer);
    const emit = (topic: unknown): void => void news.emit("topic", topic === "approvals" ? topic : "journal");
    void deps
      .operatorAt(name)("changesWatch", {}, { emit, signal: AbortSignal.any([unused.signal, closed]), via: "console" })
      .catch(() => {})
      .then(() => sleep(TICK_MS, 0, { ref: false }))
      .then(() => opened.delete(name));
  }

  function refuseUnknown(name: string): void {
    if (!devices.has(name)) throw usage(`This console was not opened for a device named "${name}".`);
  }

  /** Returns the devices that did not confirm it. */
  async function switchAll(names: string[], inputFor: (name: string) => object) {
    const outcomes = await fanOut(names, (name) =>
      withTimeout(ANSWER_TIMEOUT_MS, undefined, (signal) =>
        deps.operatorAt(name)("switch", { target: "all", ...inputFor(name) }, { signal, via: "console" }),
      ),
    );
    return {
      devices: names.length,
      missed: outcomes.flatMap(({ device, error }) => (error ? { device, ...error } : [])),
    };
  }

  const actions = {
    /** Asks no device. */
    fleetView(_: object) {
      const [{ status, removals, fault }, head] = [membership, deps.head()];
      const rows = [...devices].map(([name, tags]) => {
        const { state = "connecting", summary, fault, lostAt } = streams.devices.get(name) ?? {};
        const { contact, faults, ...member } = membership.about(name, head);
        const { waiting = [], ...reported } = summary ?? {};
        return {
          ...{ name, tags, state, ...member, ...reported },
          waiting: state === "connected" ? waiting : [],
          lastContact: lostAt ?? contact,
          faults: fault ? [fault, ...faults] : faults,
        };
      });
      const calls = new Map(
        rows.flatMap(({ name, waiting }) => waiting.map((one) => [`${name} ${one.id}`, { device: name, ...one }])),
      );
      order = [...new Set([...order, ...calls.keys()])].filter((key) => calls.has(key));
      return {
        fleet: status && { name: status.name, seq: status.seq, self: status.self.name, hubs: status.hubs },
        people: status?.people ?? [],
        devices: rows.map(({ waiting, ...row }) => ({ ...row, waiting: waiting.length })),
        waiting: order.flatMap((key) => calls.get(key) ?? []),
        removals,
        faults: [targetFault, fault, ...(status?.self.faults ?? [])].flatMap((one) => one ?? []),
      };
    },

    fleetCheck: (_: object): void => membership.expire(),

    fleetRemove: ({ name, seen }: { name: string; seen: number }) => membership.remove(name, seen),

    /** Those that are connected go first, so that they do not wait for those that are away. */
    fleetStop(_: object) {
      const isAway = (name: string): number => Number(!isConnected(name));
      return switchAll(
        [...devices.keys()].sort((a, b) => isAway(a) - isAway(b)),
        () => ({ on: false }),
      );
    },

    /** `seen` has the devices to resume, each with the version of its switch. */
    fleetResume({ seen }: { seen: Record<string, string> }) {
      Object.keys(seen).forEach(refuseUnknown);
      return switchAll(Object.keys(seen), (name) => ({ on: true, seen: seen[name] }));
    },
  };

  return {
    actions,

    /** The way to one device. `status` is what its own screens ask for all the time. */
    operatorFor(name: string, action: string): Operate {
      refuseUnknown(name);
      if (action === "status") keepOpen(name);
      return deps.operatorAt(name);
    },

    /** Emits each topic that changes, until the page has gone. */
    async watch({ emit, signal }: Channel): Promise<void> {
      pages++;
      news.on("topic", emit);
      if (!isFollowing) void follow();
      if (!signal.aborted) await once(signal, "abort");
      news.off("topic", emit);
      [pages, lastPageAt] = [pages - 1, performance.now()];
    },
  };
}

export type FleetActions = ReturnType<typeof fleetConsole>["actions"];
export type FleetView = ReturnType<FleetActions["fleetView"]>;
