// What a caller's list of tools holds. test/llama/ sends the lists to a real server.
import { expect, test } from "vitest";
import { withRulesInWords } from "../../src/gate/plain-schema.ts";
import { Device, expectDenied, folder } from "../rig/index.js";

const work = folder();
const device = await Device.serving({ models: { m: { url: "http://127.0.0.1:1" } } });
const listOf = async (caller) => (await (await caller.mcp()).request({ method: "tools/list" })).tools;
const coder = await device.caller("--role", "coder", "--write", work);

test("a coder with no hosts or models is listed in at most 9,000 bytes", async () => {
  expect(Buffer.byteLength(JSON.stringify({ tools: await listOf(coder) }))).toBeLessThanOrEqual(9000);
});

test("no built-in tool advertises a pattern, a length or a huge bound, and each is still checked", async () => {
  const all = await device.caller("--tools", "*", "--write", work, "--hosts", "*", "--models", "m", "--peers", "*");
  const listed = JSON.stringify(await listOf(all));
  expect(listed).not.toMatch(/"pattern":"|"(m..Length|m..Items|format|allOf|oneOf|propertyNames)":|"maximum":\d{7}/);
  expect(listed).toContain('"pattern":{');
  expectDenied(await coder.call("grant_request", { reason: "x", compartments: ["a b"] }), "scope", "arguments_invalid");
  expectDenied(await coder.call("file_read", { path: "a".repeat(5000) }), "scope", "arguments_invalid");
});

test.each([
  ["web_fetch", [], ["--hosts", "example.com"]],
  ["model_query", [], ["--models", "m"]],
  ["coding_submit", ["--models", "m"], ["--write", work]],
  ["peer_send", [], ["--peers", "*"]],
  ["file_edit", ["--read", work], ["--write", work]],
  ["file_write", ["--write", work, "--mode", "plan"], ["--mode", "ask"]],
])("%s is listed only once the grant lets it work", async (tool, without, added) => {
  const caller = await device.caller("--tools", "*", ...without);
  expect(await caller.tools()).not.toContain(tool);
  await device.ok("grant", caller.name, "--add", ...added);
  expect(await caller.tools()).toContain(tool);
});

test("a tool that is not listed still says what the grant lacks", async () => {
  expectDenied(await coder.call("model_query", { prompt: "Hello." }), "scope", "model_not_granted");
});

test("in a connector's schema, what breaks a grammar moves into words, and nothing becomes stricter", () => {
  const same = {
    pattern: { type: "string", pattern: "^[a-z]+$", maxLength: 20, default: { pattern: "\\d" } },
    other: { not: { pattern: "\\d" } },
  };
  const properties = {
    ...same,
    names: { type: "array", items: { description: "A name.", pattern: "^\\p{L}+$", maxLength: 5000 } },
    either: { oneOf: [{ pattern: "^a" }, { pattern: "^(?!a).*$" }] },
  };
  expect(withRulesInWords({ properties }).properties).toEqual({
    ...same,
    names: { type: "array", items: { description: "A name. (pattern: ^\\p{L}+$, maxLength: 5000)" } },
    either: { anyOf: [{ description: "(pattern: ^a)" }, { description: "(pattern: ^(?!a).*$)" }] },
  });
});
