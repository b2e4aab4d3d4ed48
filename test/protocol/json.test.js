import fc from "fast-check";
import { expect, test } from "vitest";
import { clip } from "../../src/lib/text.ts";
import { alteration, parseJson, parseScanned, scanJson, stringifyExact } from "../../src/protocol/json.ts";

const codeFor = (source) => {
  try {
    parseJson(source);
  } catch (error) {
    return error.code;
  }
};

test.each([
  ...["0.1", "-0", "1.0", "0e999", "1E3", "0.30000000000000004", "0.10000000000000001", "0.12345678901234567"],
  ...["1.7976931348623157e308", "5e-324", "9007199254740991", "9007199254740992", "1700000000000000000"],
  ...["0.500000000000000000000", "0.000012345678901234567", '"1234567890123456789"', '"\\"1234567890123456789"'],
])("%s is taken as it is", (text) => {
  expect(parseJson(`[${text}]`)).toEqual([JSON.parse(text)]);
});

test.each([
  ...["1234567890123456789", "-9007199254740993", "9223372036854775808", "1000000000000000000000000"],
  ...["9007199254740993.0", "1.234567890123456789e18", "0.1234567890123456789", "1e999", "1e-999"],
])("%s is refused, or written back digit for digit", (number) => {
  const text = `{"a":["\\\\",${number}]}`;
  expect(codeFor(text)).toBe("json_inexact");
  const value = parseScanned(scanJson(text));
  expect(alteration(value)).toContain(number);
  expect(stringifyExact(value)).toBe(text);
});

test("whatever JSON.stringify writes is read as JSON.parse reads it", () => {
  const json = fc.oneof(fc.json({ maxDepth: 8, stringUnit: "binary" }), fc.double().map(JSON.stringify));
  const property = fc.property(json, (text) => void expect(parseJson(Buffer.from(text))).toEqual(JSON.parse(text)));
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("a text that looks like a raw number stays a text", () => {
  const value = { text: '{"postern/number":"1"}' };
  expect(JSON.parse(stringifyExact(value))).toEqual(value);
});

test("each limit is exact, and holds for JSON that never ends", () => {
  const keys = (count) => JSON.stringify([Object.fromEntries(Array.from({ length: count }, (_, n) => [n, { a: 1 }]))]);
  expect([10_000, 10_001].map(keys).map(codeFor)).toEqual([undefined, "json_too_large"]);
  expect([199_999, 200_000].map((n) => codeFor(`[${Array(n).fill(0)}]`))).toEqual([undefined, "json_too_large"]);
  expect([64, 65].map((n) => codeFor("[".repeat(n) + "]".repeat(n)))).toEqual([undefined, "json_too_deep"]);
  expect(codeFor(`[${"{},".repeat(200_000)}`)).toBe("json_too_large");
  expect(codeFor(JSON.stringify("[{}:,".repeat(200_000)))).toBeUndefined();
  expect(["[01234567890123456789]", '["', "][", ""].map(codeFor)).toEqual(Array(4).fill("json_invalid"));
});

test("a text is never clipped in the middle of a character", () => {
  expect(clip("a😀b", 2)).toBe("a… (3 more characters)");
  expect(clip("a😀b", 3)).toBe("a😀… (1 more characters)");
});
