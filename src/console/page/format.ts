// Formats numbers, times and the device's terms for display.
import type { Decision } from "../../operator/journal/activity.ts";
import type { Label } from "../../trust/labels/labels.ts";

export type Tone = "good" | "bad" | "warn" | "plain";

export const VERDICTS: Record<Decision, { word: string; tone: Tone }> = {
  allow: { word: "Allowed", tone: "good" },
  ask: { word: "Had to wait", tone: "warn" },
  deny: { word: "Denied", tone: "bad" },
};

export const RISK_WORDS: Record<string, string> = {
  R0: "Reads",
  R1: "Changes the caller's folders",
  R2: "Destroys, or acts outside the device",
  R3: "Acts on the host itself",
  unjudged: "Could not be scored",
};

export const number = (count: number): string => count.toLocaleString("en");

export const plural = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const capitalize = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const labelWords = ({ level, compartments }: Label): string => [level, ...compartments].join(", ");

const format = (options: Intl.DateTimeFormatOptions) =>
  new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });

export const MINUTE = format({ hour: "2-digit", minute: "2-digit" });
export const DAY_AND_MINUTE = format({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const SECOND = format({ timeStyle: "medium" });
const DATE = format({ dateStyle: "medium" });

/** More precise for recent times. It is never relative, since device time may be far from the browser's. */
export function formatTime(time: string | number): string {
  const [date, now] = [new Date(time), new Date()];
  if (date.toDateString() === now.toDateString()) return SECOND.format(date);
  return (date.getFullYear() === now.getFullYear() ? DAY_AND_MINUTE : DATE).format(date);
}

export function formatDuration(seconds: number): string {
  if (seconds < 60) return `${seconds < 10 ? seconds : Math.round(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const MAX_NAMES = 10;

/** A list that may have a thousand names. */
export const someOf = (names: string[]): string =>
  `${names.slice(0, MAX_NAMES).join(", ")}${names.length > MAX_NAMES ? ` and ${number(names.length - MAX_NAMES)} more` : ""}`;
