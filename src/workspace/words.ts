// What the file tools' replies have in common.
import { LIMITS } from "../protocol/limits.ts";

/** For content. The rest of a reply is for the notes that follow it. */
export const ROOM = LIMITS.replyBytes - 1000;

export const counted = (count: number, one: string, many = `${one}s`): string => `${count} ${count === 1 ? one : many}`;

/** Content, and then each note that applies in brackets on a line of its own. */
export const withNotes = (lines: string[], notes: (string | false | undefined)[]): string =>
  [...lines, ...notes.filter(Boolean).map((note) => `[${note}]`)].join("\n");
