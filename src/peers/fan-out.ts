// Runs one piece of work on many devices side by side, and sums up how it went.
import { performance } from "node:perf_hooks";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";

/** Each needs a connection, and 1,024 open files is a common limit. */
export const MAX_PARALLEL = 256;
/**
 * It starts with this many, and adds as many in each interval in which this process had time to spare. On a slow
 * machine, 256 handshakes at once would all time out together.
 */
const RAMP = { workers: 32, everyMs: 100, maxUtilization: 0.5 };

/** `offline` means that no connection was made, so nothing ran there. */
export type Status = "ok" | "failed" | "offline";

/** How the work ended on one device: with a `value`, or with an `error` if it threw. */
export interface Outcome<T> {
  device: string;
  status: Status;
  value?: T;
  error?: { code: string; message: string };
}

export interface FanOutOptions<T> {
  /** Judges a value. By default, work that does not throw is `ok`. */
  statusOf?(value: T): Status;
  /** Once it aborts, no further device is started. */
  signal?: AbortSignal;
  parallel?: number;
  onOutcome?(outcome: Outcome<T>): void;
}

/** A call whose answer was lost has the code `outcome_unknown`. It may have run, so it counts as failed. */
export const statusOfError = (error: unknown): Status => (codeOf(error) === "peer_unreachable" ? "offline" : "failed");

/** Never rejects. The outcomes are in the order of `devices`. */
export async function fanOut<T>(
  devices: readonly string[],
  work: (device: string) => Promise<T>,
  { statusOf = () => "ok", signal, parallel = MAX_PARALLEL, onOutcome }: FanOutOptions<T> = {},
): Promise<Outcome<T>[]> {
  async function outcomeOn(device: string): Promise<Outcome<T>> {
    try {
      if (signal?.aborted) throw new Failure("cancelled", "It was cancelled before it began here. Nothing was run.");
      const value = await work(device);
      return { device, status: statusOf(value), value };
    } catch (error) {
      const code = String(codeOf(error) ?? "failed");
      return { device, status: statusOfError(error), error: { code, message: messageOf(error) } };
    }
  }

  const outcomes: Outcome<T>[] = [];
  const queue = devices.entries();
  async function worker(): Promise<void> {
    for (const [index, device] of queue) {
      outcomes[index] = await outcomeOn(device);
      onOutcome?.(outcomes[index]);
    }
  }
  const workers: Promise<void>[] = [];
  function addWorkers(): void {
    const wanted = Math.min(parallel, devices.length, workers.length + RAMP.workers);
    while (workers.length < wanted) workers.push(worker());
  }
  let last = performance.eventLoopUtilization();
  const ramp = setInterval(() => {
    if (performance.eventLoopUtilization(last).utilization < RAMP.maxUtilization) addWorkers();
    last = performance.eventLoopUtilization();
  }, RAMP.everyMs);
  addWorkers();
  // This also waits for those that are added meanwhile.
  for (const running of workers) await running;
  clearInterval(ramp);
  return outcomes;
}

export const allSucceeded = (outcomes: Outcome<unknown>[]): boolean => outcomes.every(({ status }) => status === "ok");

/** Devices that gave one answer. `value` and `error` are those of the first. */
export type Group<T> = Omit<Outcome<T>, "device"> & { devices: string[] };

const firstLine = (text: string): string => text.split("\n", 1).join();

/** Groups equal answers: successes first, and the larger groups first. `keyOf` gives the part of a value that counts. */
export function grouped<T>(outcomes: Outcome<T>[], keyOf: (value: T) => unknown = (value) => value): Group<T>[] {
  const groups = new Map<string, Group<T>>();
  for (const { device, ...answer } of outcomes) {
    // Why a device is offline names its own address, so those make one group, with a line for each.
    const offline = answer.status === "offline" ? answer.error : undefined;
    const key = offline ? "" : JSON.stringify([answer.status, answer.error ?? keyOf(answer.value as T)]);
    const group = groups.get(key) ?? { devices: [], ...answer };
    groups.set(key, group);
    if (offline && group.error && group.devices.length > 0) {
      const before = group.devices.length === 1 ? firstLine(group.error.message) : group.error.message;
      group.error = { ...offline, message: `${before}\n${firstLine(offline.message)}` };
    }
    group.devices.push(device);
  }
  const rank = ({ status }: Group<T>): number => ["ok", "failed", "offline"].indexOf(status);
  return [...groups.values()].sort((a, b) => rank(a) - rank(b) || b.devices.length - a.devices.length);
}

/** The line above a group's answer. Its list of names is a target. */
export const headingOf = ({ devices, status }: Group<unknown>): string =>
  `== ${devices.join(",")}${status === "ok" ? "" : ` (${status})`} ==`;

/** One line that names every device that did not succeed. Each list is a target, for trying again. */
export function summaryOf(outcomes: Outcome<unknown>[]): string {
  const having = (wanted: Status): string[] =>
    outcomes.flatMap(({ device, status }) => (status === wanted ? device : []));
  const [failed, offline] = [having("failed"), having("offline")];
  return [
    `${having("ok").length} of ${outcomes.length} succeeded.`,
    ...(failed.length > 0 ? [`Failed: ${failed.join(",")}`] : []),
    ...(offline.length > 0 ? [`Offline: ${offline.join(",")}`] : []),
  ].join(" ");
}
