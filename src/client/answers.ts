// One tool call on many devices: when two answers are the same, and how they are put to a model as one.
import { type ToolResult, textOf } from "../gate/tool.ts";
import { clip } from "../lib/text.ts";
import {
  allSucceeded,
  type Group,
  grouped,
  headingOf,
  type Outcome,
  type Status,
  summaryOf,
} from "../peers/fan-out.ts";
import { LIMITS } from "../protocol/limits.ts";

/** For all the answers together: characters of text, and of images and other parts. */
const MAX_TEXT = 4 * LIMITS.replyBytes;
const MAX_OTHER = LIMITS.bodyBytes / 2;
/** An answer is not cut shorter than this, however many there are. */
const MIN_SHARE = 200;

export const statusOf = ({ isError }: ToolResult): Status => (isError ? "failed" : "ok");

/** A command's result starts with how long it took, which is no part of its answer. */
const withoutDuration = (part: ToolResult["content"][number]): typeof part =>
  part.type === "text" ? { ...part, text: part.text.replace(/^(Exit code \d+), after [\d.]+ s\./, "$1.") } : part;

/** A remedy names its device with --on. The same denial from several is one answer, whose remedy names them all. */
const retargeted = (result: ToolResult, from: string, to: string): ToolResult["content"] =>
  result.content.map((part) =>
    result.isError && part.type === "text"
      ? { ...part, text: part.text.replaceAll(`postern --on ${from} `, `postern --on ${to} `) }
      : part,
  );

/** `_meta` is left out, since each call has a verdict of its own. */
export function groupedResults(outcomes: Outcome<ToolResult>[]): Group<ToolResult>[] {
  const comparable = outcomes.map(({ value, ...outcome }) => ({
    ...outcome,
    value: value && {
      content: retargeted(value, outcome.device, "\0").map(withoutDuration),
      structuredContent: value.structuredContent,
      isError: value.isError || undefined,
    },
  }));
  return grouped(comparable as Outcome<ToolResult>[]).map(({ value, ...group }) => ({
    ...group,
    value: value && { ...value, content: retargeted(value, "\0", group.devices.join()) },
  }));
}

function textIn({ value, error }: Group<ToolResult>): string {
  if (!value) return error?.message ?? "";
  return textOf(value) || (value.structuredContent === undefined ? "" : JSON.stringify(value.structuredContent));
}

/** The summary comes first, since editors cut a long reply. There is no structure, which some would show instead. */
export function combined(outcomes: Outcome<ToolResult>[]): ToolResult {
  const groups = groupedResults(outcomes);
  const lengths = groups.map((group) => textIn(group).length).sort((a, b) => a - b);
  // Short answers leave their room to the long ones.
  let [room, share] = [MAX_TEXT, MAX_TEXT];
  for (const [index, length] of lengths.entries()) {
    share = Math.max(MIN_SHARE, Math.floor(room / (lengths.length - index)));
    room -= Math.min(length, share);
  }
  let [otherRoom, cut] = [MAX_OTHER, (lengths.at(-1) ?? 0) > share];
  const parts = groups.flatMap((group) => {
    const others = group.value?.content.filter(({ type }) => type !== "text") ?? [];
    if (others.length > 0) otherRoom -= JSON.stringify(others).length;
    cut ||= otherRoom < 0;
    const text = `${headingOf(group)}\n${clip(textIn(group), share)}`;
    return [{ type: "text", text } as const, ...(otherRoom < 0 ? [] : others)];
  });
  const summary = `${summaryOf(outcomes)}${cut ? "\nLong answers are cut. A call to one device gives all of it." : ""}`;
  return { isError: !allSucceeded(outcomes), content: [{ type: "text", text: summary }, ...parts] };
}
