// Puts arguments into a pinned request. No value can change the host, the method, the rest of the path, or the name of
// a parameter or a header.
import { usage } from "../../lib/errors.ts";
import type { Arguments } from "../input.ts";
import { isObject, mapValues } from "../schema.ts";
import type { Operation, RestRequest } from "./api.ts";

const MAX_URL_LENGTH = 16_384;
export const FORM = "application/x-www-form-urlencoded";
export const JSON_TYPE = /^[^;]*[/+]json\s*(;|$)/i;

const textOf = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

const joinedBy = (separator: string) => (value: unknown) => [value].flat().map(textOf).join(separator);

/** `deep` is OpenAPI's deepObject, which `pairsOf` spells out. */
const ENCODINGS: Record<string, (value: unknown) => unknown> = {
  json: (value) => JSON.stringify(value),
  base64url: (value) => Buffer.from(textOf(value)).toString("base64url"),
  commas: joinedBy(","),
  spaces: joinedBy(" "),
  pipes: joinedBy("|"),
  deep: (value) => (isObject(value) ? new Map(Object.entries(value)) : value),
};
const PLACE = new RegExp(String.raw`^\{([\w.-]+)(?:\|(${Object.keys(ENCODINGS).join("|")}))?\}$`);

export interface Filled {
  method: RestRequest["method"];
  url: URL;
  headers: Record<string, string>;
  body?: string;
}

const argument = (args: Arguments, name: string): unknown => (Object.hasOwn(args, name) ? args[name] : undefined);

/** A place whose argument is absent is left out. What an argument holds is never searched for places. */
function filled(template: unknown, args: Arguments): unknown {
  if (Array.isArray(template)) return template.map((item) => filled(item, args)).filter((item) => item !== undefined);
  if (isObject(template)) return mapValues(template, (inner) => filled(inner, args));
  const [, name, encoding] = (typeof template === "string" && PLACE.exec(template)) || [];
  if (name === undefined) return template;
  const value = argument(args, name);
  return encoding && value != null ? ENCODINGS[encoding]?.(value) : value;
}

/** The names of the arguments that a part of a request has places for. */
export const placesIn = (template: unknown): string[] =>
  typeof template === "object" && template !== null
    ? Object.values(template).flatMap(placesIn)
    : (PLACE.exec(String(template))?.slice(1, 2) ?? []);

const pairsOf = (fields: unknown): [string, string][] =>
  Object.entries(Object(fields)).flatMap(([name, value]) =>
    value instanceof Map
      ? [...value].flatMap(([key, inner]) => pairsOf({ [`${name}[${key}]`]: inner }))
      : [value].flat().flatMap((item): [string, string][] => (item == null ? [] : [[name, textOf(item)]])),
  );

/** With %20 for a space, which unlike + every server reads as one. */
export const encodedPairs = (fields: unknown): string =>
  pairsOf(fields)
    .map((pair) => pair.map(encodeURIComponent).join("="))
    .join("&");

/** Many servers decode %2F before they route, so a slash is refused and not escaped. */
function filledSegment(segment: string, args: Arguments): string {
  const names: string[] = [];
  const result = segment.replace(/\{([\w.-]+)\}/g, (_, name: string) => {
    const text = joinedBy(",")(argument(args, name) ?? "");
    names.push(name);
    if (text === "" || /[/\\\p{Cc}]/u.test(text))
      throw usage(`${name} is one step of a path, so it needs a value with no slash or control character.`);
    return encodeURIComponent(text);
  });
  if (names.length > 0 && /^\.\.?(%3B|$)/.test(result))
    throw usage(`${names[0]} is one step of a path, so it cannot be "." or "..".`);
  return result;
}

export function fill(base: string, request: RestRequest, args: Arguments): Filled {
  const { method, path, type = "application/json" } = request;
  const url = new URL(base);
  const steps = path.split("/").map((segment) => filledSegment(segment, args));
  url.pathname = url.pathname.replace(/\/+$/, "") + steps.join("/");
  url.search = [url.search.slice(1), encodedPairs(filled(request.query, args))].filter(Boolean).join("&");
  if (url.href.length > MAX_URL_LENGTH) throw usage(`The URL would pass ${MAX_URL_LENGTH} characters. Send less.`);
  const headers = Object.fromEntries(pairsOf(filled(request.headers, args)));
  const unfit = Object.keys(headers).find((name) => /[^\t -~]/.test(headers[name] ?? ""));
  if (unfit) throw usage(`The header ${unfit} takes one line of ASCII.`);
  const content = filled(request.body, args);
  if (content === undefined) return { method, url, headers };
  const body = type === FORM ? encodedPairs(content) : JSON_TYPE.test(type) ? JSON.stringify(content) : textOf(content);
  return { method, url, headers: { ...headers, "content-type": type }, body };
}

/** The requests that these arguments choose. */
export function chosen({ requests }: Operation, args: Arguments): RestRequest[] {
  const fitting = requests.filter(({ when = {} }) => Object.keys(when).every((name) => args[name] === when[name]));
  if (fitting.length === 0) throw usage("These arguments choose no request. See the tool's description.");
  return fitting;
}
