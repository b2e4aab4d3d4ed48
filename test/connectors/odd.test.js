// Servers that spell the protocol their own way. One bad tool, field or page harms only itself.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, server, until } from "../rig/index.js";
import { connected, scriptedAtUrl, tool } from "./connected.js";

const device = await Device.serving();
const caller = await device.caller("--tools", "*");
const listed = async (name) =>
  (await (await caller.mcp()).request({ method: "tools/list" })).tools.filter((one) => one.name.startsWith(`${name}_`));
const namesOf = async (name) => (await listed(name)).map((one) => one.name.slice(name.length + 1));
const taking = (name, inputSchema) => tool(name, { inputSchema });
const object = (properties, more) => ({ type: "object", properties, ...more });
const string = { type: "string" };

async function atUrl(name, plan) {
  const served = await scriptedAtUrl(plan);
  const shown = await device.ok("connector", "add", name, "--url", served.url, "--risk", "R1");
  await device.ok("connector", "approve", name);
  return { ...served, shown };
}

const ODD = [
  tool("raw"),
  taking("either", {
    anyOf: [object({ id: string }, { required: ["id"] }), { $ref: "#/$defs/b" }],
    $defs: { b: object({ url: string }, { required: ["url"] }) },
  }),
  taking("nulls", { type: "object", properties: null, required: null }),
  taking("php", { type: "object", properties: [] }),
  taking("loose", object({ a: true, b: { type: "any", required: true } })),
  {
    name: "bare",
    description: null,
    annotations: { title: 5, destructiveHint: "true" },
    icons: [{}],
    outputSchema: [],
  },
  taking("scalar", string),
  tool("slow", { execution: { taskSupport: "required" } }),
  { description: "nameless" },
  null,
];
const { shown } = await connected(device, "odd", {
  tools: ODD,
  resources: [{ uri: "a://b", name: "b", size: "1" }, {}],
});

test("odd tools are mended or named, over a pipe and over HTTP", async () => {
  for (const [name, text] of [
    ["odd", shown],
    ["far", (await atUrl("far", { tools: ODD })).shown],
  ]) {
    expect(await namesOf(name)).toEqual(["raw", "either", "nulls", "php", "loose", "bare"]);
    expect(text).toMatch(/"scalar" is left out: its input.*"slow" is left out: .* task.*nameless.* not valid MCP/s);
    expect(text).toContain(`${name}_bare  (R2`);
    for (const one of ["nulls", "php", "loose"]) await caller.ok(`${name}_${one}`, { a: 1, b: 2 });
  }
});

test("alternatives at a schema's root are listed as one object, and still checked", async () => {
  const { inputSchema } = (await listed("odd")).find(({ name }) => name === "odd_either");
  expect(inputSchema).toMatchObject(
    object({ id: string, url: string }, { description: "Give at least (id) or (url)." }),
  );
  expect(inputSchema.anyOf).toBeUndefined();
  await caller.ok("odd_either", { url: "u" });
  expectDenied(await caller.call("odd_either", {}), "scope", "arguments_invalid");
});

const hi = { type: "text", text: "hi" };
test.each([
  [
    { content: [{ ...hi, annotations: null, _meta: null }], isError: null, structuredContent: null, _meta: null },
    { content: [hi] },
  ],
  [{ content: [{ ...hi, annotations: { priority: 7, lastModified: "today" } }] }, { content: [hi] }],
  [{ content: [hi, { type: "video", url: "u" }] }, { content: [hi, { text: '{"type":"video","url":"u"}' }] }],
  [
    { content: [{ type: "resource", resource: { uri: "a://b", text: "t", mimeType: null } }] },
    { content: [{ resource: { text: "t" } }] },
  ],
  [
    { content: "hi", isError: "true" },
    { content: [hi], isError: true },
  ],
  [{ content: null, structuredContent: { a: null } }, { structuredContent: { a: null } }],
  [{ structuredContent: [1, null] }, { content: [{ text: "[1,null]" }] }],
])("the result %j is passed on", async (result, expected) => {
  const got = await caller.call("odd_raw", { result });
  expect(got).toMatchObject(expected);
  expect(got.isError ?? false).toBe(expected.isError ?? false);
});

const page = (name, nextCursor) => ({ tools: [tool(name)], nextCursor });
test.each([
  ["empty", { first: page("a", ""), "": page("b", null) }, ["a", "b"], false],
  ["ending", { first: page("a", "") }, ["a"], false],
  ["counted", { first: page("a", 2), 2: page("b") }, ["a", "b"], false],
  ["nil", { first: page("a", "2"), 2: { tools: null } }, ["a"], false],
  ["failing", { first: page("a", "2") }, ["a"], true],
  ["garbled", { first: page("a", "2"), 2: { tools: "none" } }, ["a"], true],
])("pages: %s", async (name, pages, names, warns) => {
  const { shown } = await atUrl(name, { pages });
  expect([await namesOf(name), shown.includes("from page 2 on are left out")]).toEqual([names, warns]);
});

test("leaving a slow check to the server never denies valid arguments", async () => {
  const properties = {
    when: {
      oneOf: [
        { ...string, format: "date" },
        { ...string, format: "date-time" },
      ],
    },
    name: { ...string, not: { pattern: "^_" } },
    linked: { not: { $ref: "#/$defs/hidden" } },
    // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
    code: { if: { pattern: "^x" }, then: { maxLength: 1 } },
    fixed: { const: { format: "a" } },
    map: { patternProperties: { "^x": string }, additionalProperties: false },
    maybe: { ...string, nullable: true },
    count: { oneOf: [{ type: "integer" }, { minimum: 0 }], not: { const: -7 } },
  };
  await atUrl("rules", { tools: [taking("go", object(properties, { $defs: { hidden: { pattern: "^_" } } }))] });
  const valid = { when: "2026-01-01", name: "a", linked: "a", code: "abc", fixed: { format: "a" }, map: { x: "" } };
  await caller.ok("rules_go", { ...valid, maybe: null, count: -1 });
  for (const bad of [{ when: 1 }, { name: 1 }, { count: 1 }, { count: -7 }, { fixed: {} }])
    expectDenied(await caller.call("rules_go", bad), "scope", "arguments_invalid");
});

test("a pin covers meaning, not order, also one that was stored unmended", async () => {
  const schema = (order, tuple = [1, 2]) =>
    object(
      {
        a: { enum: order(["x", "y"]), title: null },
        b: { anyOf: order([string, { type: order(["null", "array"]) }]), default: tuple },
      },
      { required: order(["a", "b"]) },
    );
  const [same, reversed] = [(list) => list, (list) => list.toReversed()];
  const { plan } = await atUrl("set", { tools: [taking("go", schema(same))] });
  await device.stop();
  const file = `${device.home}/config/connectors/set.json`;
  const saved = JSON.parse(fs.readFileSync(file, "utf8"));
  for (const key of ["offered", "approved"]) saved.pins[0][key].inputSchema = schema(same);
  fs.writeFileSync(file, JSON.stringify(saved));
  await device.serve();
  const check = () => device.json("connector", "show", "set", "--check");
  const { digest } = await check();
  plan.tools = [taking("go", schema(reversed))];
  expect(await check()).toMatchObject({ digest, items: [{ state: "approved" }] });
  plan.tools = [taking("go", schema(same, [2, 1]))];
  expect((await check()).items[0].state).toBe("changed");
});

test("a tool that needs the tasks extension works, and no other call or older server is offered it", async () => {
  const TASKS = "io.modelcontextprotocol/tasks";
  const at = "2026-01-01T00:00:00Z";
  const task = (taskId, more) => ({
    taskId,
    status: "working",
    createdAt: at,
    lastUpdatedAt: at,
    ttlMs: null,
    ...more,
  });
  const ends = {
    slow: { status: "completed", result: { content: [{ ...hi, annotations: null }] } },
    broken: { status: "failed", error: { code: -32603, message: "out of paper" } },
    curious: { status: "input_required", inputRequests: { roots: { method: "roots/list" } } },
  };
  const served = await server((response, { body }) => {
    const { id, method, params } = JSON.parse(body);
    const offered = params._meta["io.modelcontextprotocol/clientCapabilities"].extensions?.[TASKS];
    const cached = { ttlMs: 0, cacheScope: "private" };
    const result = {
      "server/discover": {
        ...cached,
        supportedVersions: ["2026-07-28"],
        capabilities: { tools: {}, extensions: { [TASKS]: {} } },
      },
      "tools/list": { ...cached, tools: ["quick", ...Object.keys(ends)].map((name) => tool(name)) },
      "tools/call": offered ? task(params.name, { resultType: "task" }) : params.name === "quick" && { content: [hi] },
      "tasks/get": task(params.taskId, ends[params.taskId]),
      "tasks/cancel": {},
    }[method];
    const error = {
      code: -32021,
      message: "needs tasks",
      data: { requiredCapabilities: { extensions: { [TASKS]: {} } } },
    };
    response.writeHead(result ? 200 : 400, { "content-type": "application/json" });
    response.end(
      JSON.stringify({
        jsonrpc: "2.0",
        id,
        ...(result ? { result: { resultType: "complete", ...result } } : { error }),
      }),
    );
  });
  await device.ok("connector", "add", "later", "--url", served.url, "--risk", "R1");
  await device.ok("connector", "approve", "later");
  expect([await caller.ok("later_quick"), await caller.ok("later_slow")]).toEqual(["hi", "hi"]);
  expect(await caller.call("later_broken")).toMatchObject({
    isError: true,
    text: expect.stringContaining("out of paper"),
  });
  expect((await caller.call("later_curious")).text).toMatch(/asks a question.*may have run/);
  await until(() => served.seen.some(({ body }) => body.includes("tasks/cancel")));
  const { seen } = await atUrl("older", {});
  const { params } = JSON.parse(seen.find(({ body }) => body.includes('"initialize"')).body);
  expect(params.capabilities).toEqual({});
});
