// The official servers, and the templates, through a real sandbox.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder } from "../rig/index.js";
import { beside } from "./connected.js";

// Each start looks through all of node_modules for labelled files.

const device = await Device.serving();
device.env.PATH = `${beside("../programs/node_modules/.bin")}:${device.env.PATH}`;
const caller = await device.caller("--tools", "*");

async function add(name, ...args) {
  const { items, notes } = JSON.parse(await device.ok("connector", "add", name, "--json", ...args));
  const expected = name === "all" ? [expect.stringMatching(/simulate-research-query.* only as a task/)] : [];
  expect([...notes, ...items.flatMap(({ warnings }) => warnings)]).toEqual(expected);
  await device.ok("connector", "approve", name);
}

test("filesystem reads and writes its folder, and sees no labelled file", async () => {
  const work = folder({ "a.txt": "alpha", ".env": "KEY=hidden" });
  await add("fs", "--template", "filesystem", "--write", work);
  const read = await caller.call("fs_read_text_file", { path: `${work}/a.txt` });
  expect(read).toMatchObject({ text: "alpha", structuredContent: { content: "alpha" }, verdict: { risk: "R0" } });
  await caller.ok("fs_write_file", { path: `${work}/b.txt`, content: "beta" });
  expect(fs.readFileSync(`${work}/b.txt`, "utf8")).toBe("beta");
  expect(await caller.call("fs_read_text_file", { path: `${work}/.env` })).toMatchObject({ isError: true });
  expectDenied(await caller.call("fs_read_text_file", {}), "scope", "arguments_invalid");
});

test("memory keeps its graph over a restart, until it is removed", async () => {
  await add("memory", "--template", "memory");
  await caller.ok("memory_create_entities", {
    entities: [{ name: "pump", entityType: "device", observations: ["leaks"] }],
  });
  await device.stop();
  await device.serve();
  expect(await caller.ok("memory_read_graph")).toContain("leaks");
  expect((await caller.call("memory_delete_entities", { entityNames: ["pump"] })).verdict.decision).toBe("ask");
  await device.ok("connector", "remove", "memory");
  await add("memory", "--template", "memory");
  expect(await caller.ok("memory_read_graph")).not.toContain("leaks");
});

test("sequential-thinking answers", async () => {
  await add("think", "--template", "sequential-thinking");
  const thought = { thought: "Check the seal.", thoughtNumber: 1, totalThoughts: 1, nextThoughtNeeded: false };
  expect(await caller.ok("think_sequentialthinking", thought)).toContain("thoughtNumber");
});

test("everything passes images, structure, progress, resources, prompts and completions", async () => {
  await add("all", "--", "mcp-server-everything", "stdio");
  expect(await caller.ok("all_get_sum", { a: 2, b: 3 })).toContain("5");
  expect((await caller.call("all_get_tiny_image")).content).toContainEqual(expect.objectContaining({ type: "image" }));
  expect((await caller.call("all_get_structured_content", { location: "Chicago" })).structuredContent).toHaveProperty(
    "humidity",
  );
  const steps = [];
  await caller.ok(
    "all_trigger_long_running_operation",
    { duration: 0.3, steps: 3 },
    { onprogress: (step) => steps.push(step) },
  );
  expect(steps[0]).toMatchObject({ progress: 1, total: 3 });

  const client = await caller.mcp();
  const listed = (await client.listResources()).resources.find(({ uri }) => uri.startsWith("demo://"));
  const link = (await caller.call("all_get_resource_links", { count: 1 })).content.find(({ uri }) => uri);
  for (const { uri } of [listed, link]) expect((await client.readResource({ uri })).contents).toMatchObject([{ uri }]);
  const { messages } = await client.getPrompt({ name: "all_args_prompt", arguments: { city: "Oslo" } });
  expect(messages[0].content.text).toContain("Oslo");
  const ref = { type: "ref/prompt", name: "all_completable_prompt" };
  expect((await client.complete({ ref, argument: { name: "department", value: "En" } })).completion.values).toEqual([
    "Engineering",
  ]);
});

test("doctor starts each one, and status names them", async () => {
  const findings = JSON.parse((await device.run(["doctor", "--json"])).stdout);
  expect(JSON.stringify(findings)).toMatch(/"check":"connector","status":"ok","text":"fs has \d+ approved/);
  expect(await device.ok("status")).toMatch(/Connectors +.*fs \(running\)/);
});

test("a template whose server is missing says how to install it", async () => {
  const { stderr } = await device.run(["connector", "add", "m", "--template", "memory"], { env: { PATH: folder() } });
  expect(stderr).toContain("npm install -g @modelcontextprotocol/server-memory");
});
