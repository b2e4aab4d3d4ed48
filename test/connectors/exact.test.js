// What a connector is sent and says arrives as it is, or is refused. Its hints only ever raise a risk.
import fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { Device, folder, server } from "../rig/index.js";
import { beside, connected, tool } from "./connected.js";
import { answer } from "./servers/literal.mjs";

const BIG = "1234567890123456789";
const device = await Device.serving();
const dir = folder({ "literal.mjs": fs.readFileSync(beside("servers/literal.mjs")) });
const site = await server((response, { method, url, body }) => {
  if (method !== "POST") return response.writeHead(405).end();
  const bytes = answer(body);
  if (!bytes) return response.writeHead(202).end();
  if (url === "/json") return response.setHeader("content-type", "application/json").end(bytes);
  response.setHeader("content-type", "text/event-stream");
  response.end(Buffer.concat([Buffer.from("id: 1\ndata:\n\ndata: "), bytes, Buffer.from("\n")]));
});
const caller = await device.caller("--tools", "pipe_*,json_*,events_*,hint_*,odd_*");

describe.each([
  ["pipe", ["--", "node", `${dir}/literal.mjs`]],
  ["json", ["--url", `${site.url}/json`]],
  ["events", ["--url", `${site.url}/events`]],
])("over %s", (name, how) => {
  beforeAll(async () => {
    await device.ok("connector", "add", name, "--risk", "R0", ...how);
    await device.ok("connector", "approve", name);
  });

  test("a schema with a 64-bit bound works, and offers no rounded value to send", async () => {
    const { tools } = await (await caller.mcp()).request({ method: "tools/list" });
    const { id } = tools.find((one) => one.name === `${name}_echo`).inputSchema.properties;
    expect(id).toEqual({ type: "integer", maximum: 2 ** 63 });
    const args = { id: Number.MAX_SAFE_INTEGER, x: 0.1 + 0.2 };
    expect(await caller.ok(`${name}_echo`, args)).toContain(JSON.stringify(args));
  });

  test("an argument that would be rounded is denied", async () => {
    const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"${name}_echo","arguments":{"id":${BIG}}}}`;
    const { result } = await (await caller.post("/mcp", body)).json();
    expect(result._meta["postern/verdict"].decision).toBe("deny");
    expect(result.content[0].text).toContain(BIG);
  });

  test("a result that would be rounded comes as text, in an error that says that the call ran", async () => {
    const { isError, text, structuredContent } = await caller.call(`${name}_id`);
    expect([isError, structuredContent]).toEqual([true, undefined]);
    expect(text).toMatch(new RegExp(`^The call ran.*\\{"id":${BIG}\\}`, "s"));
  });

  test.each([
    ["latin", /ran the request.*(UTF|utf)-8/],
    ["wide", /ran the request.*over 500000 values/],
    ["deep", /ran the request.*nested past 64/],
  ])("a result that is %s fails its own call only", async (which, said) => {
    const { isError, text } = await caller.call(`${name}_${which}`);
    expect([isError, text]).toEqual([true, expect.stringMatching(said)]);
    expect((await caller.call(`${name}_floats`)).structuredContent).toEqual({ x: [0.1, 0.1 + 0.2, 1e-7] });
  });

  test("characters that fall across chunks stay whole", async () => {
    expect(await caller.ok(`${name}_characters`)).toBe("表😀".repeat(50_000));
  });
});

test("a hint raises a risk and never lowers one, and the operator has the last word", async () => {
  const tools = [
    tool("delete_all", { annotations: { destructiveHint: true, readOnlyHint: true } }),
    tool("look", { annotations: { destructiveHint: false, readOnlyHint: true } }),
  ];
  const { shown } = await connected(device, "hint", { tools });
  expect(shown).toMatch(/hint_delete_all +\(R2.*destructive/);
  const risks = async (setting) => {
    if (setting) {
      await device.ok("connector", "set", "hint", "--risk", setting);
      await device.ok("connector", "approve", "hint");
    }
    const calls = await Promise.all(tools.map(({ name }) => caller.call(`hint_${name}`)));
    return calls.map(({ verdict }) => `${verdict.risk} ${verdict.decision}`);
  };
  expect(await risks()).toEqual(["R2 ask", "R1 allow"]);
  expect(await risks("R0")).toEqual(["R2 ask", "R0 allow"]);
  expect(await risks("delete_*=R1")).toEqual(["R1 allow", "R0 allow"]);
});

test("a check of arguments that would never end is left to the server, and a death says what is unknown", async () => {
  const branch = { properties: { a: { $ref: "#" } } };
  const inputSchema = { type: "object", allOf: [branch, branch] };
  await connected(device, "odd", { tools: [tool("nest", { inputSchema }), tool("die")] });
  const args = Array.from({ length: 50 }).reduce((a) => ({ a }), {});
  expect(await caller.ok("odd_nest", args)).toBe("ran nest");
  expect((await caller.call("odd_die")).text).toContain("The call may have run");
});
