// How long a tool waits for work that may outlast its call.
import { MAX_TIMER_MS } from "../lib/timeout.ts";
import type { Call, Pending } from "./tool.ts";

/** Editors give up on a call after 30 to 60 s. */
export const WAIT_S = 25;

/** `wait_s` is the caller's argument, if it gave one. */
export const waitMs = (call: Call, wait_s = Number.POSITIVE_INFINITY): number =>
  Math.min(wait_s * 1000, call.untilDone ? MAX_TIMER_MS : WAIT_S * 1000);

/** Marks the call's work as unfinished, with what is left of the `wait_s` that the caller gave. */
export function leavePending(call: Call, wait_s: number | undefined, pending: Omit<Pending, "wait_s">): void {
  call.pending = wait_s === undefined ? pending : { ...pending, wait_s: Math.max(0, wait_s - waitMs(call) / 1000) };
}
