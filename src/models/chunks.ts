// Follows a streamed answer of each API: redacts it, also where a secret is split across events, and sees it end.
import type { Redactor } from "../lib/redactor.ts";

export type Json = Record<string, unknown>;

export interface StreamFilter {
  /** The characters of answer so far. */
  characters: number;
  /** The events to pass on in place of this one. */
  next(event: Json): Json[];
  /** Whether this event is the stream's last. */
  isLast(event: Json): boolean;
  /** Called at the stream's end, which may be a [DONE]. Returns any last events, or nothing if it was cut short. */
  end(sawDone: boolean): Json[] | undefined;
}

/** For each text that arrives in pieces, the end that could be the start of a secret or half a character. */
class HeldTexts<Key> {
  readonly #held = new Map<Key, string>();

  constructor(private readonly secrets: Redactor) {}

  /** What can be shown of the text, now that this piece has come. */
  pass(key: Key, piece: string, isLast = false): string {
    const text = (this.#held.get(key) ?? "") + piece;
    const [shown, rest] = isLast ? [this.secrets.redact(text), ""] : this.secrets.redactStart(text);
    const half = !isLast && /[\ud800-\udbff]/.test(shown.slice(-1)) ? shown.slice(-1) : "";
    if (half + rest) this.#held.set(key, half + rest);
    else this.#held.delete(key);
    return half ? shown.slice(0, -1) : shown;
  }

  release(): [Key, string][] {
    return [...this.#held.keys()].map((key) => [key, this.pass(key, "", true)]);
  }
}

type ToolCallDelta = { index?: number; function?: { arguments?: string } };
type Delta = Json & { tool_calls?: ToolCallDelta[] };
type Choice = { index?: number; delta?: Delta | null; finish_reason?: string | null };
type Chunk = Json & { choices?: Choice[] };

const TEXTS = ["content", "reasoning_content", "reasoning", "refusal"];

/** The name of a field of the delta, or the index of a tool call's arguments. */
type Field = string | number;

function append(delta: Delta, key: Field, text: string): void {
  const present = delta[key];
  if (typeof key === "number")
    delta.tool_calls = [...(delta.tool_calls ?? []), { index: key, function: { arguments: text } }];
  else delta[key] = Array.isArray(present) ? [...present, { type: "text", text }] : `${present ?? ""}${text}`;
}

export class ChatStream implements StreamFilter {
  characters = 0;
  readonly #choices = new Map<number, { held: HeldTexts<Field>; ended: boolean }>();
  #last: Json = {};

  constructor(private readonly secrets: Redactor) {}

  next(chunk: Chunk): Json[] {
    for (const choice of chunk.choices ?? []) {
      const [index, delta, ends] = [choice.index ?? 0, choice.delta ?? {}, Boolean(choice.finish_reason)];
      const { held = new HeldTexts<Field>(this.secrets), ended = false } = this.#choices.get(index) ?? {};
      this.#choices.set(index, { held, ended: ended || ends });
      this.characters += JSON.stringify(delta).length;
      for (const field of TEXTS)
        if (typeof delta[field] === "string") delta[field] = held.pass(field, delta[field], ends);
      for (const part of Array.isArray(delta.content) ? delta.content : [])
        if (typeof part?.text === "string") part.text = held.pass("content", part.text, ends);
      for (const { index: key = 0, function: called } of delta.tool_calls ?? [])
        if (typeof called?.arguments === "string") called.arguments = held.pass(key, called.arguments, ends);
      if (ends) choice.delta = released(held, delta);
    }
    this.#last = chunk;
    return [chunk];
  }

  isLast = (): boolean => false;

  /** Some servers end a stream after the last choice, with no [DONE]. */
  end(sawDone: boolean): Json[] | undefined {
    const all = [...this.#choices];
    if (all.length === 0 || !(sawDone || all.every(([, { ended }]) => ended))) return undefined;
    const choices = all
      .map(([index, { held }]) => ({ index, delta: released(held, {}) }))
      .filter(({ delta }) => Object.keys(delta).length > 0);
    return choices.length > 0 ? [{ ...this.#last, usage: undefined, choices }] : [];
  }
}

function released(held: HeldTexts<Field>, delta: Delta): Delta {
  for (const [key, text] of held.release()) append(delta, key, text);
  return delta;
}

/** A piece of a text, in an event. */
interface Piece {
  /** Tells the text from the others of its block. */
  key: string;
  text: string;
  /** The event with another text in its place. */
  with(text: string): Json;
}

/** A stream of typed events, whose texts lie in blocks that each have an end. */
abstract class TypedStream implements StreamFilter {
  characters = 0;
  readonly #blocks = new Map<unknown, { held: HeldTexts<string>; lastPieces: Map<string, Piece> }>();

  constructor(private readonly secrets: Redactor) {}

  abstract isLast(event: Json): boolean;
  protected abstract blockOf(event: Json): unknown;
  protected abstract endsBlock(event: Json): boolean;
  protected abstract pieceIn(event: Json): Piece | undefined;

  next(event: Json): Json[] {
    const [id, piece] = [this.blockOf(event), this.pieceIn(event)];
    if (!piece) {
      const ended = this.isLast(event) ? [...this.#blocks.keys()] : this.endsBlock(event) ? [id] : [];
      return [...ended.flatMap((one) => this.#release(one)), event];
    }
    const block = this.#blocks.get(id) ?? {
      held: new HeldTexts<string>(this.secrets),
      lastPieces: new Map<string, Piece>(),
    };
    this.#blocks.set(id, block);
    block.lastPieces.set(piece.key, piece);
    this.characters += piece.text.length;
    return [piece.with(block.held.pass(piece.key, piece.text))];
  }

  /** It is whole only with its last event. */
  end = (): undefined => undefined;

  #release(id: unknown): Json[] {
    const block = this.#blocks.get(id);
    this.#blocks.delete(id);
    const rests = block?.held.release() ?? [];
    return rests.flatMap<Json>(([key, text]) => block?.lastPieces.get(key)?.with(text) ?? []);
  }
}

export class ResponsesStream extends TypedStream {
  isLast = ({ type }: Json): boolean => type === "response.completed" || type === "response.incomplete";
  protected blockOf = (event: Json): unknown => event.output_index ?? event.item_id;
  protected endsBlock = ({ type }: Json): boolean => String(type).endsWith(".done");

  protected pieceIn(event: Json): Piece | undefined {
    const { type, content_index, summary_index, delta: text } = event;
    if (typeof text !== "string") return undefined;
    return { key: `${type} ${content_index} ${summary_index}`, text, with: (delta) => ({ ...event, delta }) };
  }
}

export class MessagesStream extends TypedStream {
  isLast = ({ type }: Json): boolean => type === "message_stop";
  protected blockOf = ({ index }: Json): unknown => index;
  protected endsBlock = ({ type }: Json): boolean => type === "content_block_stop";

  protected pieceIn(event: Json): Piece | undefined {
    const delta = Object(event.delta);
    const key = ["text", "partial_json", "thinking"].find((name) => typeof delta[name] === "string");
    if (!key) return undefined;
    return { key, text: delta[key], with: (text) => ({ ...event, delta: { ...delta, [key]: text } }) };
  }
}
