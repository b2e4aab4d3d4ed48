// Changes one table or top-level key of a TOML file. toml-patch evens out line ends and takes nearby comments with a table that it
// removes, so it is given only the entry's own lines where that yields the same values.

import { parse, patch, stringify } from "@decimalturn/toml-patch";
import { attempt, messageOf, usage } from "../../lib/errors.ts";
import type { Syntax } from "./config-file.ts";
import type { Entry } from "./editors.ts";

const FORMAT = { inlineTableStart: 2, bracketSpacing: false };

function withValue(table: Entry | undefined, [key = "", ...rest]: string[], value: unknown): Entry {
  return { ...table, [key]: rest.length > 0 ? withValue(table?.[key] as Entry, rest, value) : value };
}

/** Every value, by its path. A table that has become empty has none. */
function leaves(value: unknown, at = ""): string[] {
  if (value === undefined) return [];
  if (typeof value !== "object" || value === null || value instanceof Date) return [`${at}=${value}`];
  return Object.entries(value).flatMap(([key, inner]) => leaves(inner, `${at}/${key}`));
}

const patched = (text: string, path: string[], value: unknown): string =>
  patch(text, withValue(parse(text), path, value), FORMAT);

/** `edit` handles servers that are written as tables. Inline ones and dotted keys are left to the library. */
function change(text: string, path: string[], value: unknown, edit: () => string): string {
  const [edited, wanted] = [attempt(edit), leaves(withValue(parse(text), path, value)).sort()];
  const right = edited !== undefined && attempt(() => leaves(parse(edited)).sort().join() === wanted.join());
  return right ? edited : patched(text, path, value);
}

/** Maps each table of the entry, from the blank line above its header to its last value. */
function mapTables(text: string, [key = "", name = ""]: string[], map: (table: string) => string): string {
  return text.replace(
    /(?:(?<=\n)\r?\n)?^[ \t]*\[.*(?:(?:\r?\n[ \t]*(?:#.*)?$)*\r?\n[ \t]*[^\s#[].*)*(?:\r?\n)?/gm,
    (table) => (attempt(() => parse(/\[.*/.exec(table)?.[0] ?? "")[key][name]) ? map(table) : table),
  );
}

export const toml: Syntax = {
  parse(file, text) {
    try {
      return parse(text);
    } catch (error) {
      const { line } = error as { line?: number };
      throw usage(`${file}${line ? `, line ${line}` : ""}: ${messageOf(error).split("\n").at(-1)}. This is TOML.`);
    }
  },

  set: (text, path, value) =>
    change(text, path, value, () => {
      if (path.length > 2)
        return mapTables(text, path, (table) =>
          path.reduce((inner, key) => inner?.[key], parse(table)) === undefined ? table : patched(table, path, value),
        );
      const eol = /\r?\n/.exec(text)?.[0] ?? "\n";
      // A key of the top level must stand before every table.
      if (path.length === 1)
        return path.every((key) => key in parse(text))
          ? patched(text, path, value)
          : `${path[0]} = ${JSON.stringify(value)}${eol}${text}`;
      const table = `[${path.join(".")}]\n${stringify(value, { ...FORMAT, inlineTableStart: 0 })}`;
      // A file that ends without a line break still does, so that removing the table restores it.
      const added = /[^\n]$/.test(text) ? `\n\n${table.trimEnd()}` : `${text && "\n"}${table}`;
      return text + added.replaceAll("\n", eol);
    }),

  remove: (text, path) =>
    change(text, path, undefined, () => {
      if (path.length === 1) return text.replace(new RegExp(`^${path[0]} *=.*\\r?\\n`, "m"), "");
      const rest = mapTables(text, path, () => "");
      return text.endsWith("\n") ? rest : rest.replace(/\r?\n$/, "");
    }),
};
