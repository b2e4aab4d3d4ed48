// Redacts a streamed answer, in which a secret may be split across chunks.
import type { Secrets } from "../home/secrets.ts";

export type Json = Record<string, unknown>;

type ToolCallDelta = { index?: number; function?: { arguments?: string } };
type Delta = Json & { tool_calls?: ToolCallDelta[] };
type Choice = { index?: number; delta?: Delta; finish_reason?: string | null };

export type Chunk = Json & { choices?: Choice[]; usage?: unknown; error?: unknown };

const TEXTS = ["content", "reasoning_content", "reasoning", "refusal"];

/** A text that is streamed in pieces: the name of a field of the delta, or the index of a tool call's arguments. */
type Field = string | number;

function append(delta: Delta, key: Field, text: string): void {
  if (typeof key === "string") delta[key] = `${delta[key] ?? ""}${text}`;
  else delta.tool_calls = [...(delta.tool_calls ?? []), { index: key, function: { arguments: text } }];
}

export class ChunkRedactor {
  /** For each choice and field, the text held back because it could be the start of a secret or half a character. */
  readonly #held = new Map<number, Map<Field, string>>();

  constructor(private readonly secrets: Secrets) {}

  next(chunk: Chunk): Chunk {
    for (const choice of chunk.choices ?? []) {
      const { index = 0, delta = {}, finish_reason } = choice;
      const held = this.#held.get(index) ?? new Map<Field, string>();
      const pass = (key: Field, piece: string): string => {
        const text = (held.get(key) ?? "") + piece;
        const [shown, rest] = finish_reason ? [this.secrets.redact(text), ""] : this.secrets.redactStart(text);
        const half = !finish_reason && /[\ud800-\udbff]/.test(shown.slice(-1)) ? shown.slice(-1) : "";
        held.set(key, half + rest);
        return half ? shown.slice(0, -1) : shown;
      };
      for (const field of TEXTS) if (typeof delta[field] === "string") delta[field] = pass(field, delta[field]);
      for (const { index: key = 0, function: called } of delta.tool_calls ?? []) {
        if (typeof called?.arguments === "string") called.arguments = pass(key, called.arguments);
      }
      this.#held.set(index, held);
      if (finish_reason) choice.delta = this.#release(index, delta);
    }
    return this.secrets.redactJson(chunk);
  }

  /** Whatever is still held when the stream ends, as choices for one last chunk. */
  rest(): Choice[] {
    const choices = [...this.#held.keys()].map((index) => ({ index, delta: this.#release(index, {}) }));
    return choices.filter(({ delta }) => Object.keys(delta).length > 0);
  }

  #release(index: number, delta: Delta): Delta {
    for (const [key, text] of this.#held.get(index) ?? []) if (text) append(delta, key, this.secrets.redact(text));
    this.#held.delete(index);
    return delta;
  }
}
