// How an OpenAPI document's parameters and bodies become requests.
import { expect, test } from "vitest";
import { apiSchema } from "../../../src/connectors/rest/api.ts";
import { apiOf } from "../../../src/connectors/rest/openapi.ts";
import { fill } from "../../../src/connectors/rest/request.ts";

function toolOf(operation, { path = "/a", ...document } = {}) {
  const paths = { [path]: { post: { operationId: "it", ...operation } } };
  return apiSchema.parse(apiOf({ openapi: "3.1.0", paths, ...document }, { operations: ["it"], bound: [] })).tools.it;
}
const sent = (tool, args) => fill("http://api.test", tool.requests[0], args);
const [list, object] = [{ type: "array" }, { type: "object", properties: { x: {} } }];

test.each([
  [{ schema: list }, { p: [1, "a b"] }, "?p=1&p=a%20b"],
  [{ schema: list, explode: false }, { p: [1, 2] }, "?p=1%2C2"],
  [{ schema: list, style: "pipeDelimited" }, { p: [1, 2] }, "?p=1%7C2"],
  [{ schema: object, style: "deepObject", explode: true }, { p: { x: 1 } }, "?p%5Bx%5D=1"],
  [{ schema: object }, { x: 1, other: 2 }, "?x=1"],
  [{ content: { "application/json": { schema: object } } }, { p: { x: 1 } }, "?p=%7B%22x%22%3A1%7D"],
  [{ schema: {} }, { p: { admin: 1 } }, "?p=%7B%22admin%22%3A1%7D"],
  [{ schema: {} }, { p: false }, "?p=false"],
  [{ name: "$filter[a]" }, { filter_a: 0 }, "?%24filter%5Ba%5D=0"],
  [{ name: "more" }, { more_: 1, more: 2 }, "?more=1"],
  [{ name: "constructor" }, {}, ""],
])("the query parameter %j", (parameter, args, search) => {
  expect(sent(toolOf({ parameters: [{ name: "p", in: "query", ...parameter }] }), args).url.search).toBe(search);
});

test("parameters of one name in two places are two arguments, and an undeclared one is added", () => {
  const parameters = ["query", "path"].map((place) => ({ name: "id", in: place }));
  const tool = toolOf({ parameters }, { path: "/a/{id}/{file-name}.json" });
  expect(sent(tool, { id: 1, id_: 2, "file-name": 3 }).url.href).toBe("http://api.test/a/2/3.json?id=1");
});

test("a form, a text, and Swagger's body", () => {
  const form = toolOf({ requestBody: { content: { "application/x-www-form-urlencoded": { schema: object } } } });
  expect(sent(form, { x: "a&b=c" }).body).toBe("x=a%26b%3Dc");
  const plain = sent(toolOf({ requestBody: { content: { "text/plain": {} } } }), { body: "a" });
  expect(plain).toMatchObject({ body: "a", headers: { "content-type": "text/plain" } });
  const old = toolOf({ parameters: [{ name: "b", in: "body", schema: object }] }, { swagger: "2.0" });
  expect(sent(old, { body: { x: null, y: "{body}" } }).body).toBe('{"x":null,"y":"{body}"}');
});

const withBody = (schema) => ({ requestBody: { content: { "application/json": { schema } } } });

test("a property that only the server sets is not asked for", () => {
  const schema = { required: ["id", "name"], properties: { id: { readOnly: true }, name: {} } };
  expect(toolOf(withBody(schema)).arguments.body).toEqual({ required: ["name"], properties: { name: {} } });
});

test("references that double at each level give a small schema", () => {
  const to = (level) => ({ $ref: `#/levels/${level}` });
  const levels = Array.from({ length: 60 }, (_, at) =>
    at < 59 ? { properties: { a: to(at + 1), b: to(at + 1) } } : {},
  );
  expect(JSON.stringify(toolOf(withBody(to(0)), { levels })).length).toBeLessThan(20_000);
});

test.each([
  [withBody({ $ref: "other.json#/A" }), "Bundle it into one file"],
  [withBody({ $ref: "#/loop" }), "leads to nothing"],
  [{ requestBody: { content: { "multipart/form-data": {} } } }, "a body of multipart/form-data"],
  [{ parameters: [{ name: "c", in: "cookie", required: true }] }, "the cookie parameter c"],
])("what cannot be sent is refused by name (%#)", (operation, words) => {
  expect(() => toolOf(operation, { loop: { $ref: "#/loop" } })).toThrow(words);
});
