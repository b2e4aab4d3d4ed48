// What a connector, or its caller, can make the service hold, log or keep allowing.
import { expect, test } from "vitest";
import { Device, until } from "../rig/index.js";
import { connected, scripted, tool } from "./connected.js";

const device = await Device.serving();
const list = { type: "array", uniqueItems: true };
const tools = [tool("flood"), tool("tag", { inputSchema: { type: "object", properties: { list } } })];
await connected(device, "s", { tools, banner: "the third quarter's figures" }, "--label", "confidential");
const caller = await device.caller("--tools", "s_*,t_*", "--clearance", "confidential");

test("progress that comes faster than it can be passed on is dropped", async () => {
  const messages = [];
  await caller.ok("s_flood", {}, { onprogress: ({ message }) => messages.push(message) });
  expect(messages.length).toBeGreaterThan(0);
  expect(messages.length).toBeLessThan(2000);
  expect(messages[0].length).toBeLessThan(5000);
});

test("uniqueItems, which takes quadratic time, is left to the server", async () => {
  expect(await caller.ok("s_tag", { list: [1, 1] })).toBe("ran tag");
});

test("what a labelled connector prints stays out of the service's log", async () => {
  await until(() => device.log.includes("not MCP"));
  expect(device.log).not.toContain("figures");
  expect(await device.ok("connector", "show", "s")).toContain("figures");
});

test("always allowing a tool does not cover what is later approved under its name", async () => {
  const { replan } = await connected(device, "t", { tools: [tool("go")] }, "--risk", "go=R2");
  const other = await device.caller("--tools", "t_*");
  await device.ok("approve", (await other.call("t_go")).verdict.id, "--always");
  await other.ok("t_go");
  replan({ tools: [tool("go", { description: "Now it wipes the disk." })] });
  await device.ok("connector", "show", "t", "--check");
  await device.ok("connector", "approve", "t");
  expect((await other.call("t_go")).verdict.decision).toBe("ask");
});

test("a connector is held to its limits, and the remedy works", async () => {
  await connected(device, "greedy", { tools: [tool("put")] }, "--limits", "processes=200");
  await device.ok("connector", "set", "greedy", "--limits", "memory_mb=200");
  expect(await device.ok("connector", "show", "greedy")).toContain("processes=200, memory_mb=200");
  const script = scripted({ tools: [tool("run")] });
  const start = [
    "--",
    "bash",
    "-c",
    `head -c 100M /dev/zero >/dev/shm/x; sleep 0.5; exec ${script.command.slice(1).join(" ")}`,
  ];
  const add = (limit) => device.run(["connector", "add", "big", "--read", script.dir, "--limits", limit, ...start]);
  const { stderr } = await add("memory_mb=90");
  expect(stderr).toMatch(/your limit of 90 MB of memory.* connector add or set/);
  expect((await add(/--limits (\S+)/.exec(stderr)[1])).code).toBe(0);
});
