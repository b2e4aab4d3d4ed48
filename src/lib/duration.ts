import * as z from "zod";
import { usage } from "./errors.ts";

const UNITS: Record<string, number> = { s: 1e3, m: 60e3, h: 3600e3, d: 86_400e3, w: 604_800e3 };
const DURATION = /^(\d{1,6}(?:\.\d+)?) ?([smhdw])$/;

export const duration = z.string().regex(DURATION, "expected a time such as 90s, 30m, 8h or 7d");

export function milliseconds(text: string): number {
  const [, count, unit = ""] = DURATION.exec(text) ?? [];
  if (!count) throw usage(`"${text}" is not a length of time. Write it like 90s, 30m, 8h or 7d.`);
  return Number(count) * (UNITS[unit] ?? 0);
}

/** `setTimeout` fires at once if its delay is over about 24 days. */
export const MAX_TIMEOUT = "7d";

export const timeout = duration.refine(
  (text) => !DURATION.test(text) || milliseconds(text) <= milliseconds(MAX_TIMEOUT),
  `expected at most ${MAX_TIMEOUT}`,
);
