// Checks a REST template against its vendor's description of the API: OpenAPI or Swagger in JSON, or a Google discovery
// document. Each request's method, path, parameters and body fields must be there, and none that is required may lack.
import fs from "node:fs";
import { parse } from "jsonc-parser";

const [templateFile, documentFile] = process.argv.slice(2);
if (!documentFile) {
  console.error("Usage: node scripts/check-template.mjs TEMPLATE.jsonc DOCUMENT.json");
  process.exit(2);
}
const { api } = parse(fs.readFileSync(templateFile, "utf8")).settings;
const document = JSON.parse(fs.readFileSync(documentFile, "utf8"));

function resolved(node = {}) {
  if (node.allOf?.length === 1) return resolved(node.allOf[0]);
  if (!node.$ref) return node;
  const steps = node.$ref.startsWith("#") ? node.$ref.split("/").slice(1) : ["schemas", node.$ref];
  return resolved(steps.reduce((inner, step) => inner[step], document));
}

const objectOf = (parameters) => ({
  properties: Object.fromEntries(parameters.map((one) => [one.name, one.schema ?? one])),
  required: parameters.filter(({ required, name }) => required && name !== "token").map(({ name }) => name),
});

function fromOpenApi() {
  const base = document.basePath ?? document.servers?.[0]?.url.replace(/^\w+:\/\/[^/]+|\/$/g, "") ?? "";
  return Object.entries(document.paths).flatMap(([path, item]) =>
    Object.entries(item).map(([method, { parameters = [], requestBody }]) => {
      const at = (place) => parameters.map(resolved).filter((one) => one.in === place);
      const json = resolved(requestBody).content?.["application/json"] ?? at("body")[0];
      const body = json?.schema ?? objectOf(at("formData"));
      return { method: method.toUpperCase(), paths: [path, base + path], query: objectOf(at("query")), body };
    }),
  );
}

const fromDiscovery = ({ methods = {}, resources = {} }) => [
  ...Object.values(methods).map(({ httpMethod, path, parameters, request }) => {
    const all = Object.entries({ ...document.parameters, ...parameters }).map(([name, one]) => ({ ...one, name }));
    const query = objectOf(all.filter(({ location }) => location === "query"));
    return { method: httpMethod, paths: [`/${path}`], query, body: request };
  }),
  ...Object.values(resources).flatMap(fromDiscovery),
];

/** The ways in which a part of a request does not fit its schema. */
function faultsIn(value, given, at) {
  const { properties, required, items, enum: choices } = resolved(given);
  if (Array.isArray(value)) return value.flatMap((item) => faultsIn(item, items, `${at}[]`));
  if (typeof value !== "object")
    return !choices || /^\{/.test(value) || choices.includes(value) ? [] : [`${at} cannot be ${value}`];
  if (!properties) return [];
  return [
    ...(Array.isArray(required) ? required : [])
      .filter((name) => !(name in value))
      .map((name) => `${at}.${name} is missing`),
    ...Object.entries(value).flatMap(([name, inner]) =>
      name in properties ? faultsIn(inner, properties[name], `${at}.${name}`) : [`${at}.${name} is unknown`],
    ),
  ];
}

const operations = document.paths ? fromOpenApi() : fromDiscovery(document);
const fits = (pattern, path) =>
  new RegExp(`^${pattern.replaceAll(".", "\\.").replace(/\{[^}]+\}/g, "[^/:]+")}$`).test(path);
const requests = [
  ...(api.login ?? []),
  ...(api.health ? [{ path: api.health }] : []),
  ...Object.values(api.tools).flatMap((tool) => tool.requests),
];
for (const { method = "GET", path, query = {}, body } of requests) {
  const fitting = operations.filter((one) => one.method === method && one.paths.some((pattern) => fits(pattern, path)));
  const found = fitting.find(({ paths }) => paths.includes(path)) ?? fitting[0];
  const faults = found
    ? [...faultsIn(query, found.query, "query"), ...(body ? faultsIn(body, found.body, "body") : [])]
    : ["there is no such operation"];
  console.log(`${method} ${path}: ${faults.join("; ") || "ok"}`);
  if (faults.length > 0) process.exitCode = 1;
}
