// Whether a model finished its answer. A 200 says only that the server did not fail.
import { clip, oneLine } from "../lib/text.ts";

/** OpenAI's words for a finished answer, and those that compatible servers use in their place. */
const FINISHED = /^(stop|stop_sequence|eos|eos_token|end|end_turn|completed?|tool_calls?|tool_use|function_call)$/i;

const MEANINGS = new Map([
  ["length", "It ran out of tokens. Ask for less at a time, or have the operator raise its server's limit."],
  ["content_filter", "Its provider's filter stopped it. Reword the query, or use another model."],
]);

export interface Ending {
  finish_reason?: unknown;
  message?: Record<string, unknown>;
  error?: unknown;
}

/** The text of a message's `content`, which some servers give as an array of parts. Thinking is not part of it. */
export function contentText(content: unknown): string {
  if (!Array.isArray(content)) return typeof content === "string" ? content : "";
  const isText = (part: { type?: string } | null): boolean => /^(output_)?text$/.test(part?.type ?? "text");
  return content.map((part) => (isText(part) ? contentText(part?.text ?? part) : "")).join("");
}

const quote = (words: unknown): string => oneLine(clip(String(words), 1000));

/** Why a completion's choice is not a whole answer. The text continues a sentence that starts "The model". */
export function whyUnfinished({ finish_reason: reason, message, error }: Ending): string | undefined {
  const refusal =
    message?.refusal ||
    [message?.content]
      .flat()
      .map((part) => Object(part).refusal)
      .find(Boolean);
  if (refusal) return `answered with a refusal: ${quote(refusal)}`;
  if (!error && (!reason || FINISHED.test(String(reason)))) return undefined;
  const detail = Object(error).message;
  const next = detail ? `Its server says: ${quote(detail)}` : "Try again, or use another model.";
  return `did not finish its answer (finish_reason: ${quote(reason ?? "error")}). ${MEANINGS.get(String(reason)) ?? next}`;
}
