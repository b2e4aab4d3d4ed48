// Parses JSONC files that people write, and reports errors with their line number.
import {
  findNodeAtLocation,
  getNodeValue,
  type Node,
  type ParseError,
  parseTree,
  printParseErrorCode,
} from "jsonc-parser";
import * as z from "zod";
import { Failure } from "../../lib/errors.ts";
import { keyMeant } from "../../lib/text.ts";

type Path = (string | number)[];

/** A file with nothing but comments counts as `{}`. */
export function parseJsonc<T>(file: string, text: string, schema: z.ZodType<T>): T {
  const fault = (offset: number, message: string): Failure =>
    new Failure("config_invalid", `${file}, line ${text.slice(0, offset).split(/\r\n?|\n/).length}: ${message}`, 2);

  if (text.includes("\uFFFD")) throw fault(text.indexOf("\uFFFD"), "this is not UTF-8. Save the file again as UTF-8.");
  const errors: ParseError[] = [];
  const tree = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  if (errors[0]) {
    const { error, offset, length } = errors[0];
    const problem = printParseErrorCode(error).replace(/\B[A-Z]/g, " $&");
    const found = length > 0 ? JSON.stringify(text.slice(offset, offset + Math.min(length, 30))) : "the end";
    throw fault(offset, `${problem.toLowerCase()} at ${found}. This is JSON, with // comments and straight "quotes".`);
  }
  const repeated = tree && repeatedKey(tree);
  if (repeated) throw fault(repeated.offset, `"${repeated.value}" is given twice. Merge the two.`);

  const parsed = schema.safeParse(tree ? getNodeValue(tree) : {});
  if (parsed.success) return parsed.data;
  const issue = bestIssue(parsed.error.issues);
  const path = issue.path as Path;
  const offsetOf = (at: Path): number =>
    (tree && findNodeAtLocation(tree, at)?.offset) ?? (at.length > 0 ? offsetOf(at.slice(0, -1)) : 0);
  if (issue.code !== "unrecognized_keys")
    throw fault(offsetOf(path), `${path.join(".") || "the file"}: ${issue.message}`);
  const key = String(issue.keys[0]);
  const next = keyMeant(key, keysAt(z.toJSONSchema(schema, { io: "input" }), path));
  throw fault(offsetOf([...path, key]), `unknown key "${[...path, key].join(".")}". ${next}`);
}

/** The most useful issue. A mistyped key also shows as a missing one, and a union hides its closest branch's issues. */
function bestIssue(issues: z.core.$ZodIssue[]): z.core.$ZodIssue {
  const issue = (issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0]) as z.core.$ZodIssue;
  if (issue.code !== "invalid_union") return issue;
  const inside = issue.errors.filter((branch) => branch.some(({ path }) => path.length > 0));
  const closest = inside.sort((a, b) => a.length - b.length)[0];
  return closest ? bestIssue(closest.map((inner) => ({ ...inner, path: [...issue.path, ...inner.path] }))) : issue;
}

function repeatedKey(node: Node): Node | undefined {
  const children = node.children ?? [];
  const keys = node.type === "object" ? children.flatMap((property) => property.children?.[0] ?? []) : [];
  const twice = keys.find((key, index) => keys.findIndex(({ value }) => value === key.value) < index);
  return twice ?? children.map(repeatedKey).find(Boolean);
}

function keysAt(schema: unknown, path: Path): string[] {
  if (typeof schema !== "object" || schema === null) return [];
  const { anyOf, properties = {}, items, additionalProperties, propertyNames } = schema as z.core.JSONSchema.JSONSchema;
  if (anyOf) return anyOf.flatMap((branch) => keysAt(branch, path));
  const [step, ...rest] = path;
  if (step === undefined) return Object(propertyNames).enum ?? Object.keys(properties);
  return keysAt(properties[step] ?? items ?? additionalProperties, rest);
}
