// Changes one member of a JSON file with comments. jsonc-parser's own `modify` reformats the neighbouring lines and
// drops the comments between members, so it only finds the places here.
import { createScanner, findNodeAtLocation, type Node, parseTree } from "jsonc-parser";
import * as z from "zod";
import { parseJsonc } from "../../home/config/jsonc.ts";
import type { Syntax } from "./config-file.ts";

const splice = (text: string, from: number, to: number, added = ""): string =>
  text.slice(0, from) + added + text.slice(to);

const endOf = (node: Node): number => node.offset + node.length;
const eolOf = (text: string): string => /\r\n?|\n/.exec(text)?.[0] ?? "\n";
const treeOf = (text: string): Node | undefined => parseTree(text, [], { allowTrailingComma: true });

/** A value in the file's own indentation and line ends, for a member this deep. */
function written(text: string, value: unknown, depth: number): { margin(depth: number): string; json: string } {
  const step = /^[ \t]+(?=")/m.exec(text)?.[0] ?? "  ";
  const margin = (at: number): string => eolOf(text) + step.repeat(at);
  return { margin, json: JSON.stringify(value, null, step).replaceAll("\n", margin(depth)) };
}

function set(text: string, path: string[], value: unknown): string {
  const tree = treeOf(text);
  if (!tree) return set(`${text}${/[^\r\n]$/.test(text) ? eolOf(text) : ""}{}${eolOf(text)}`, path, value);
  const [above, key] = [path.slice(0, -1), path.at(-1) as string];
  const [parent, present] = [findNodeAtLocation(tree, above), findNodeAtLocation(tree, path)];
  if (!parent) return set(text, above, { [key]: value });
  const { margin, json } = written(text, value, path.length);
  if (present) return splice(text, present.offset, endOf(present), json);
  // It is inserted as the first member, with its own comma, so that no other line changes.
  const at = parent.offset + (/^\{([ \t]*\/\/.*)?/.exec(text.slice(parent.offset))?.[0].length ?? 1);
  const after = parent.children?.length ? "," : text[at] === "}" ? margin(above.length) : "";
  return splice(text, at, at, `${margin(path.length)}${JSON.stringify(key)}: ${json}${after}`);
}

function withoutCommaAfter(text: string, node: Node | undefined): string {
  if (!node) return text;
  const scanner = createScanner(text, true);
  scanner.setPosition(endOf(node));
  scanner.scan();
  const at = scanner.getTokenOffset();
  return text[at] === "," ? splice(text, at, at + 1) : text;
}

function remove(text: string, path: string[]): string {
  const member = findNodeAtLocation(treeOf(text) as Node, path)?.parent as Node;
  const rest = withoutCommaAfter(text, member);
  const before = text.slice(0, member.offset);
  // The line break before it stays if it ends a comment that would swallow what follows.
  const needed = /\/\/.*\s*$/.test(before.slice(before.trimEnd().lastIndexOf("\n") + 1));
  const endsLine = /^[ \t]*[\r\n]/.test(rest.slice(endOf(member)));
  const shorter = splice(rest, needed && !endsLine ? member.offset : before.trimEnd().length, endOf(member));
  // The last member has no comma of its own, so the one before it goes.
  return rest === text ? withoutCommaAfter(shorter, member.parent?.children?.at(-2)) : shorter;
}

export const json: Syntax = {
  parse: (file, text) => parseJsonc(file, text, z.looseObject({})),
  set,
  remove,
};
