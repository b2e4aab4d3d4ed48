// Sums up the numbers in messages: one series for each topic and field.
import { attempt } from "../lib/errors.ts";
import { clip, oneLine } from "../lib/text.ts";

const MAX_SERIES = 50;
const MAX_NAME_CHARACTERS = 80;
const MAX_DEPTH = 4;

const NUMBER = String.raw`[-+]?(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?`;
/** A unit may follow a number. The parts of a date, a time, an address or 0x1F are not numbers. */
const END = String.raw`(?![\dx]|[.:/-]\d)`;
const WHOLE = new RegExp(`^${NUMBER}$`);
const NAMED = new RegExp(String.raw`(?<![\w.-])([A-Za-z_][\w.]{0,39}) ?[=:] ?(${NUMBER})${END}`, "g");
const ALONE = new RegExp(String.raw`(?<![\w.:/+-])${NUMBER}${END}`, "g");

type Field = [name: string, value: number];

function fieldsIn(value: unknown, name = "", depth = 0): Field[] {
  if (typeof value === "number") return [[name, value]];
  if (typeof value === "string") return WHOLE.test(value) ? [[name, Number(value)]] : [];
  if (typeof value !== "object" || value === null || depth === MAX_DEPTH) return [];
  return Object.entries(value).flatMap(([key, inner]) => fieldsIn(inner, name ? `${name}.${key}` : key, depth + 1));
}

/** The pattern's named groups or its first; else the numbers in JSON; else each `name=1` or `name: 1`; else the text's only number. */
export function numbersOf(text: string, match?: RegExpExecArray): Field[] {
  const captured = fieldsIn(match?.groups ?? match?.[1]);
  if (captured.length > 0) return captured;
  const json = /^\s*[[{]/.test(text) ? attempt(() => JSON.parse(text)) : undefined;
  if (json) return fieldsIn(json);
  const named = [...text.matchAll(NAMED)].map(([, name = "", value]): Field => [name, Number(value)]);
  if (named.length > 0) return named;
  const alone = text.match(ALONE) ?? [];
  return alone.length === 1 ? [["", Number(alone[0])]] : [];
}

export class Summary {
  readonly #series = new Map<string, { count: number; min: number; max: number; sum: number; last: number }>();
  #withoutNumbers = 0;
  #leftOut = 0;

  add(topic: string, fields: Field[]): void {
    const finite = fields.filter(([, value]) => Number.isFinite(value));
    if (finite.length === 0) this.#withoutNumbers++;
    for (const [field, value] of finite) {
      const name = `${topic} ${field}`.trim() || "value";
      const { count = 0, min = value, max = value, sum = 0 } = this.#series.get(name) ?? {};
      const next = { count: count + 1, min: Math.min(min, value), max: Math.max(max, value), sum: sum + value };
      if (count === 0 && this.#series.size === MAX_SERIES) this.#leftOut++;
      else this.#series.set(name, { ...next, last: value });
    }
  }

  lines(): string[] {
    const rows = [...this.#series].map(([name, { count, min, max, sum, last }]) => {
      const mean = Number((sum / count).toPrecision(13));
      return `${clip(oneLine(name), MAX_NAME_CHARACTERS)}: count ${count}, min ${min}, max ${max}, mean ${mean}, last ${last}`;
    });
    if (this.#leftOut > 0)
      rows.push(`[${this.#leftOut} numbers of further series are left out. Narrow it with match.]`);
    if (this.#withoutNumbers > 0)
      rows.push(`[${this.#withoutNumbers} had no number to sum up. A group in match picks one, as in: took (\\d+)]`);
    return rows;
  }
}
