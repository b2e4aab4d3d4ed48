// What a check of `postern doctor` is.
import type { Config } from "../../home/config/schema.ts";
import type { Home } from "../../home/home.ts";
import type { Pins } from "../../home/pins.ts";
import { messageOf } from "../../lib/errors.ts";
import type { Permissions } from "../../trust/grant.ts";
import type { Parts } from "../parts.ts";

/** How long another machine has to answer a check. */
export const ANSWER_MS = 10_000;

const AT_ONCE = 32;

export interface Finding {
  /** A warning is something to know. A fault keeps something from working. */
  status: "ok" | "warning" | "fault";
  text: string;
  remedy?: string;
}

/** The device, as far as it could be made out. A check leaves alone what is absent: another one reports why. */
export interface Examined {
  home: Home;
  /** The one in force. Absent if the file is broken and no service holds an earlier one. */
  config?: Config;
  /** Absent if the device has no usable key. */
  pins?: Pins;
  /** What the grants hold. */
  grants: Permissions[];
  /** Absent if the device cannot be assembled. */
  parts?: Parts;
}

/** It runs inside the service if there is one. What it throws becomes its one fault. */
export type Check = (device: Examined) => Finding[] | Promise<Finding[]>;

export const ok = (text: string): Finding => ({ status: "ok", text });

export const warning = (text: string, remedy?: string): Finding => ({ status: "warning", text, remedy });

export const fault = (text: string, remedy?: string): Finding => ({ status: "fault", text, remedy });

/** Findings as the warnings of another command. */
export const troubles = (findings: Finding[]): string[] =>
  findings.filter(({ status }) => status !== "ok").map(({ text, remedy = "" }) => `${text} ${remedy}`.trim());

/** Checks each of several things, a few at a time. What one throws is its own fault. */
export async function each(names: string[], check: (name: string) => Promise<Finding[]>): Promise<Finding[]> {
  const findings: Finding[][] = [];
  for (let first = 0; first < names.length; first += AT_ONCE) {
    const checked = names
      .slice(first, first + AT_ONCE)
      .map((name) => check(name).catch((error) => [fault(`${name}: ${messageOf(error)}`)]));
    findings.push(...(await Promise.all(checked)));
  }
  return findings.flat();
}
