// The official MCP conformance suite, through a signing proxy, in a network namespace that has nothing but loopback.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { atEnd, Device, folder } from "../rig/index.js";
import { beside, connected, fixturesCommand, tool } from "./connected.js";

const SUITE = beside("../programs/node_modules/@modelcontextprotocol/conformance");

/** How many scenarios a revision requires, and those that fail. docs/connectors.md gives the reasons. */
const EXPECTED = {
  "2025-11-25": {
    required: 30,
    failing: [
      ...["elicitation-sep1034-defaults", "elicitation-sep1330-enums", "logging-set-level", "resources-subscribe"],
      ...["resources-unsubscribe", "tools-call-elicitation", "tools-call-sampling", "tools-call-with-logging"],
    ],
  },
  "2026-07-28": {
    required: 37,
    failing: ["input-required-result-multiple-input-requests", "input-required-result-tampered-state"],
  },
};

function start([program, ...args], options) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"], ...options });
  atEnd(() => child.kill("SIGKILL"));
  return child;
}

const proxy = start([
  ...["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"],
  ...[process.execPath, beside("signing-proxy.mjs")],
]);
const { port, jwk } = JSON.parse(await once(proxy.stdout, "data"));
const inside = ["nsenter", `--target=${proxy.pid}`, "--user", "--net", "--preserve-credentials"];
const device = await (await Device.create()).serve({}, { wrapper: inside });
proxy.stdin.end(JSON.stringify({ url: device.url, kid: device.jwk.kid }));
await device.ok("connector", "add", "test", "--may-ask", "elicitation,sampling,roots", ...fixturesCommand());
await device.ok("connector", "approve", "test");
// The suite wants this tool by a name that starts with "json_", so it comes from a second connector.
const inputSchema = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: {
    address: {
      $anchor: "addressDef",
      type: "object",
      properties: { street: { type: "string" }, city: { type: "string" } },
    },
  },
  properties: {
    name: { type: "string" },
    address: { $ref: "#/$defs/address" },
    contactMethod: { enum: ["phone", "email"] },
    phone: {},
    email: {},
  },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
  // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
};
await connected(device, "json", { tools: [tool("schema_2020_12_tool", { inputSchema })] });
await device.pin("suite", jwk);
await device.ok("grant", "suite", "--tools", "test_*,json_*");

test.each(Object.keys(EXPECTED))(
  "what %s requires passes, but for the documented exceptions",
  async (revision) => {
    const suite = start(
      [
        ...[...inside, process.execPath, "--import", beside("node-20.mjs"), `${SUITE}/dist/index.js`, "server"],
        ...["--url", `http://127.0.0.1:${port}/mcp`, "--requirements", revision],
      ],
      { cwd: folder() },
    );
    const [all, unscored = ""] = (await text(suite.stdout)).split("=== SUMMARY ===")[1].split("Not scored");
    const results = [...all.matchAll(/^([✓✗]) (\S+):/gm)].map(([, mark, name]) => ({ name, passed: mark === "✓" }));
    const required = results.filter(({ name }) => !unscored.includes(` ${name} (`));
    const failing = required.flatMap(({ name, passed }) => (passed ? [] : name)).sort();
    expect({ required: required.length, failing }).toEqual(EXPECTED[revision]);
    expect(results).toContainEqual({ name: "json-schema-2020-12", passed: true });
  },
  300_000,
);
