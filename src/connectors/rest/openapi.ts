// Converts chosen operations of an OpenAPI 3 or Swagger 2 document into a REST connector's tools. It runs once, in the
// operator's command. The document's servers are ignored, and a reference to another file is never followed.
import { attempt, usage } from "../../lib/errors.ts";
import { clip, didYouMean, oneLine } from "../../lib/text.ts";
import { nameCovers } from "../../trust/grant.ts";
import { isObject, mapValues, mendedSchema } from "../schema.ts";
import { type Api, MAX_OPERATIONS, METHODS, MORE, type Operation, type RestRequest } from "./api.ts";
import { FORM, JSON_TYPE } from "./request.ts";

type Json = Record<string, unknown>;

const MAX_DESCRIPTION_LENGTH = 1000;
/** Past this many schemas in one tool, further ones are left to the server to check. */
const MAX_SCHEMAS = 300;
const MAX_REFERENCE_HOPS = 16;
const MAX_NAMES_LISTED = 200;

/** With these, an argument could choose the credential, the host, the method or the path. */
const RESERVED_HEADER =
  /^(accept(-encoding)?|authorization|connection|content-.*|cookie|forwarded|host|proxy-.*|te|transfer-encoding|upgrade|x-(forwarded-.*|(http-)?method(-override)?|(original|rewrite)-ur[il]))$/i;
/** Keywords that tell a model nothing, or that would change what a reference means. */
const DROPPED =
  /^(x-|\$id$|\$schema$|\$anchor$|xml$|externalDocs$|discriminator$|examples?$|deprecated$|(read|write)Only$)/;
const SUBSCHEMAS = /^(items|prefixItems|additionalProperties|not|if|then|else|contains|(all|any|one)Of)$/;
const LISTS: Record<string, string> = {
  form: "commas",
  simple: "commas",
  csv: "commas",
  spaceDelimited: "spaces",
  ssv: "spaces",
  pipeDelimited: "pipes",
  pipes: "pipes",
};

export interface Choice {
  /** Each an `operationId`, which may end in `*`, or a method and a path. */
  operations: string[];
  /** The operation that trades a password for a token, and the field of its answer that holds it. */
  login?: string;
  loginToken?: string;
  /** The names of the connector's `--env` and `--secret` values. */
  bound: string[];
}

interface Found {
  name: string;
  method: RestRequest["method"];
  path: string;
  item: Json;
  operation: Json;
}

const objectOf = (value: unknown): Json => (isObject(value) ? value : {});

/** Follows references within the document. */
function resolved(document: Json, given: unknown): Json {
  let value = objectOf(given);
  for (let hops = 0; typeof value.$ref === "string"; hops++) {
    const { $ref, ...siblings } = value;
    const steps = (attempt(() => decodeURIComponent($ref)) ?? $ref).split("/").slice(1);
    const keys = steps.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
    const target = $ref.startsWith("#/") && keys.reduce((inner: unknown, key) => Object(inner)[key], document);
    if (!isObject(target) || hops > MAX_REFERENCE_HOPS)
      throw usage(
        `The reference ${oneLine(clip($ref, 200))} leads to nothing in the document. Bundle it into one file.`,
      );
    value = { ...target, ...siblings };
  }
  return value;
}

/** Returns a function that writes out a schema's references. Where one refers to itself, any value passes. */
function inliner(document: Json): (schema: unknown) => Json {
  let count = 0;
  const inline = (given: unknown, above: unknown[]): unknown => {
    if (Array.isArray(given)) return given.map((inner) => inline(inner, above));
    if (!isObject(given)) return given;
    const schema = resolved(document, given);
    if (above.includes(given.$ref ?? given) || ++count > MAX_SCHEMAS) return schema.type ? { type: schema.type } : {};
    const within = [...above, given.$ref ?? given];
    const isReadOnly = (name: unknown): boolean =>
      resolved(document, objectOf(schema.properties)[String(name)]).readOnly === true;
    return mapValues(schema, (value, keyword) => {
      if (keyword === "properties")
        return mapValues(objectOf(value), (inner, name) => (isReadOnly(name) ? undefined : inline(inner, within)));
      if (keyword === "required" && Array.isArray(value)) return value.filter((name) => !isReadOnly(name));
      if (keyword === "description") return clip(String(value), MAX_DESCRIPTION_LENGTH);
      if (SUBSCHEMAS.test(keyword)) return inline(value, within);
      return DROPPED.test(keyword) ? undefined : value;
    });
  };
  return (schema) => mendedSchema(objectOf(inline(schema, [])));
}

/** An operation's parameters. Swagger's `body` and `formData` are among them, and replace OpenAPI's `requestBody`. */
function parametersOf(document: Json, { item, operation }: Found): Json[] {
  const all = [item.parameters ?? [], operation.parameters ?? []].flat().map((one) => resolved(document, one));
  return [...new Map(all.map((one) => [`${one.in} ${one.name}`, one])).values()];
}

/** `isBound` tells the parameters that the operator supplies. */
function converted(document: Json, found: Found, isBound: (name: string) => boolean): Operation {
  const { name: id, method, operation } = found;
  const inline = inliner(document);
  const tool: Operation = { description: "", arguments: {}, required: [], requests: [] };
  const request: RestRequest = { method, path: found.path };
  const unsupported = (what: string) => usage(`${id} needs ${what}, which is not supported. Leave it out.`);

  /** Returns the argument's name, which is free and one that every editor accepts. */
  function declare(wanted: string, schema: Json, isRequired: unknown): string {
    let name =
      wanted
        .replace(/[^\w.-]+/g, "_")
        .replace(/^_+|_+$/g, "")
        .slice(0, 60) || "value";
    while (name === MORE || name in tool.arguments) name += "_";
    tool.arguments[name] = schema;
    if (isRequired === true) tool.required.push(name);
    return name;
  }

  /** One argument for each property that the object declares, so that a caller can add no name of its own. */
  function spread({ properties, required }: Json, isRequired: unknown): Json {
    const needs = (name: string): boolean => isRequired === true && [required].flat().includes(name);
    return mapValues(objectOf(properties), (inner, name) =>
      isBound(name) ? undefined : `{${declare(name, objectOf(inner), needs(name))}}`,
    );
  }

  let body = resolved(document, operation.requestBody);
  for (const parameter of parametersOf(document, found)) {
    const {
      in: place,
      name: given,
      required,
      description,
      content,
      style,
      explode,
      collectionFormat,
      ...own
    } = parameter;
    const name = String(given);
    if (place === "body") body = { required, content: { "application/json": parameter } };
    if (place === "body" || (place !== "path" && isBound(name))) continue;
    if (place === "header" && RESERVED_HEADER.test(name)) continue;
    const isUnusable = place === "cookie" || own.type === "file" || style === "label" || style === "matrix";
    if (isUnusable && required) throw unsupported(`the ${style ?? own.type ?? place} parameter ${name}`);
    if (isUnusable) continue;
    const media = Object.values(objectOf(content))[0];
    const schema = inline({
      ...objectOf(objectOf(media).schema ?? own.schema ?? own),
      ...(description ? { description } : {}),
    });
    if (place === "path") {
      request.path = request.path.replaceAll(`{${name}}`, `{${declare(name, schema, true)}}`);
      continue;
    }
    const usual = place === "header" ? "simple" : "form";
    const how = String(document.swagger ? (collectionFormat ?? "csv") : (style ?? usual));
    const repeats = how === "multi" || (place !== "header" && (explode ?? how === "form"));
    const list = schema.type === "array" && !repeats ? LISTS[how] : undefined;
    const encoding = media ? "json" : how === "deepObject" ? "deep" : list;
    const isSpread = schema.type === "object" && !encoding && repeats;
    if (isSpread && required && !schema.properties) throw unsupported(`parameters with any name, in ${name}`);
    const places = isSpread
      ? spread(schema, required)
      : { [name]: `{${declare(name, schema, required)}${encoding ? `|${encoding}` : ""}}` };
    const part = place === "header" ? "headers" : place === "formData" ? "body" : "query";
    Object.assign(request, { [part]: { ...objectOf(request[part]), ...places } }, part === "body" && { type: FORM });
  }

  const types = Object.keys(objectOf(body.content));
  const type =
    types.find((one) => JSON_TYPE.test(one)) ?? types.find((one) => one === FORM || /^text\/\w|xml$/.test(one));
  if (!type && types.length > 0 && (body.required || method !== "GET")) throw unsupported(`a body of ${types[0]}`);
  if (type && method !== "GET" && method !== "HEAD") {
    const isText = type !== FORM && !JSON_TYPE.test(type);
    const schema = isText ? { type: "string" } : inline(objectOf(objectOf(body.content)[type]).schema);
    request.body = type === FORM ? spread(schema, body.required) : `{${declare("body", schema, body.required)}}`;
    if (type !== "application/json") request.type = type.replace("*+", "");
  }
  // Some documents leave a path's parameter undeclared.
  request.path = request.path.replace(/\{([^}]*)\}/g, (whole, name) =>
    tool.required.includes(name) ? whole : `{${declare(name, { type: "string" }, true)}}`,
  );
  const words = [...new Set([operation.summary, operation.description])].filter((text) => typeof text === "string");
  const description = clip(words.join("\n").trim(), MAX_DESCRIPTION_LENGTH) || `${method} ${found.path}`;
  return { ...tool, description, requests: [request] };
}

function operationsIn(document: Json): Found[] {
  return Object.entries(objectOf(document.paths)).flatMap(([path, given]) => {
    const item = attempt(() => resolved(document, given)) ?? {};
    return METHODS.flatMap((method) => {
      const operation = item[method.toLowerCase()];
      if (!isObject(operation) || !path.startsWith("/")) return [];
      return { name: String(operation.operationId ?? `${method} ${path}`), method, path, item, operation };
    });
  });
}

function matching(all: Found[], pattern: string): Found[] {
  const found = all.filter(({ name, method, path }) => nameCovers(pattern, name) || pattern === `${method} ${path}`);
  if (found.length > 0) return found;
  const names = all.map(({ name }) => oneLine(name));
  const next = didYouMean(pattern, names, "Leave out --operations to list them.");
  throw usage(`The document has no operation ${pattern}. ${next}`);
}

/** The login's fields are filled from the operator's values of the same names. */
function loginOf(document: Json, found: Found, { bound, loginToken = "access_token" }: Choice): Api["login"] {
  const { arguments: taken, requests } = converted(document, found, () => false);
  const request = requests[0] as RestRequest;
  const isWhole = request.body === "{body}";
  const names = Object.keys(isWhole ? objectOf(taken.body?.properties) : taken);
  const given = names.filter((name) => bound.includes(name));
  if (given.length === 0) {
    const example = "as in --env username=NAME --secret password=SECRET";
    throw usage(`The login ${found.name} takes ${oneLine(names.join(", ")) || "no field"}. Bind those, ${example}.`);
  }
  const body = isWhole ? Object.fromEntries(given.map((name) => [name, `{${name}}`])) : request.body;
  return [{ ...request, body, sets: { Authorization: loginToken } }];
}

export function apiOf(given: unknown, choice: Choice): Api {
  const document = objectOf(given);
  const all = operationsIn(document);
  if (!(document.openapi ?? document.swagger) || all.length === 0)
    throw usage('That is not an OpenAPI document with operations: it needs "openapi" or "swagger", and "paths".');
  if (choice.operations.length === 0) {
    const lines = all.map(
      ({ name, method, path }) => `\n  ${oneLine([...new Set([name, `${method} ${path}`])].join("  "))}`,
    );
    const rest = all.length > MAX_NAMES_LISTED ? `\n  and ${all.length - MAX_NAMES_LISTED} more` : "";
    throw usage(`Choose its tools with --operations LIST. It has:${lines.slice(0, MAX_NAMES_LISTED).join("")}${rest}`);
  }
  const login = choice.login === undefined ? undefined : matching(all, choice.login)[0];
  // As a tool, the login would hand its token to the caller.
  const picked = [...new Set(choice.operations.flatMap((pattern) => matching(all, pattern)))].filter(
    (one) => one !== login,
  );
  if (picked.length > MAX_OPERATIONS || picked.length === 0)
    throw usage(`That chooses ${picked.length} operations. A connector takes from 1 to ${MAX_OPERATIONS}.`);

  const schemes = Object.values(
    objectOf(objectOf(document.components).securitySchemes ?? document.securityDefinitions),
  );
  const has = (wanted: (scheme: Json) => boolean): boolean => schemes.some((one) => wanted(resolved(document, one)));
  const steps = login && loginOf(document, login, choice);
  const isBasic = ({ type, scheme }: Json): boolean => type === "basic" || /^basic$/i.test(String(scheme));
  const basic = !login && choice.bound.includes("username") && choice.bound.includes("password") && has(isBasic);
  const forLogin = (name: string): boolean =>
    (basic && /^(username|password)$/.test(name)) || JSON.stringify(steps ?? "").includes(`"{${name}}"`);
  const bound = choice.bound.filter((name) => !forLogin(name));
  const parameters = picked.flatMap((one) => parametersOf(document, one));
  const inQuery = bound.filter((name) => {
    const isIt = (one: Json): boolean => one.in === "query" && one.name === name;
    return has(isIt) || parameters.some(isIt);
  });
  const isBound = (name: string): boolean => bound.some((one) => one.toLowerCase() === name.toLowerCase());

  const tools = new Map<string, Operation>();
  for (const one of picked)
    tools.set(tools.has(one.name) ? `${one.method} ${one.path}` : one.name, converted(document, one, isBound));
  return {
    tools: Object.fromEntries(tools),
    login: steps,
    basic: basic || undefined,
    inQuery: inQuery.length > 0 ? inQuery : undefined,
  };
}
