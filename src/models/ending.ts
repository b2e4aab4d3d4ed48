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

const quote = (words: unknown): string => oneLine(clip(String(words), 1000));

/** Why a completion's choice is not a whole answer. The text continues a sentence that starts "The model". */
export function whyUnfinished({ finish_reason: reason, message, error }: Ending): string | undefined {
  if (message?.refusal) return `answered with a refusal: ${quote(message.refusal)}`;
  if (!error && (!reason || FINISHED.test(String(reason)))) return undefined;
  const detail = Object(error).message;
  const next = detail ? `Its server says: ${quote(detail)}` : "Try again, or use another model.";
  return `did not finish its answer (finish_reason: ${quote(reason ?? "error")}). ${MEANINGS.get(String(reason)) ?? next}`;
}
