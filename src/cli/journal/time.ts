import * as z from "zod";
import { usage } from "../../lib/errors.ts";

const moment = z.iso.datetime({ local: true, offset: true });

/** A time as the operator types it. Without a zone it is local, as for `date` and `journalctl`. */
export function typedTime(text: string, examples: string): number {
  const full = text
    .trim()
    .toUpperCase()
    .replace(" ", "T")
    .replace(/^[\d-]{10}$/, "$&T00:00")
    .replace(/T\d\d:\d\d(?!:)/, "$&:00");
  if (moment.safeParse(full).success) return Date.parse(full);
  throw usage(`"${text}" is not a time. Write it like ${examples}2027-01-31, "2027-01-31 14:30" or 2027-01-31T14:30Z.`);
}
