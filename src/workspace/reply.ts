import { LIMITS } from "../protocol/limits.ts";

/** The part of a reply that content may take. The rest is for the notes that follow it. */
export const MAX_CONTENT_BYTES = LIMITS.replyBytes - 1000;

export const plural = (count: number, one: string, many = `${one}s`): string => `${count} ${count === 1 ? one : many}`;

/** Joins the lines, and appends each note that is not empty or false, in brackets on a line of its own. */
export const withNotes = (lines: string[], notes: (string | false | undefined)[]): string =>
  [...lines, ...notes.filter(Boolean).map((note) => `[${note}]`)].join("\n");
