// The bounds of a connector that runs once for each caller. browser.test.js has its network.
import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { subgrantHolder } from "../rig/subgrant.js";
import { connected, tool } from "./connected.js";

const device = await Device.serving();
const template = { about: "", settings: { perCaller: { proxyVariable: "PROXY", acts: [] } } };
const file = `${folder({ "each.jsonc": JSON.stringify(template) })}/each.jsonc`;
await connected(device, "each", { tools: [tool("echo")] }, "--template", file);

test("a fifth caller is refused until an instance has ended", async () => {
  const callers = [];
  while (callers.length < 5) callers.push(await device.caller("--tools", "each_*"));
  const last = callers.pop();
  await Promise.all(callers.map((caller) => caller.ok("each_echo", { text: "a" })));
  expect((await last.call("each_echo", { text: "a" })).text).toContain("It runs for 4 callers");
  await device.clock.advance(11 * 60_000);
  await until(async () => !(await last.call("each_echo", { text: "a" })).isError);
});

test("one key's sub-grants cannot take them all", async () => {
  await device.clock.advance(11 * 60_000);
  const parent = await device.caller("--tools", "each_*");
  const [second, third] = [
    await subgrantHolder(parent, "--tools", "each_*"),
    await subgrantHolder(parent, "--tools", "each_*"),
  ];
  for (const caller of [parent, second]) await caller.ok("each_echo", { text: "a" });
  expect((await third.call("each_echo", { text: "a" })).text).toContain("2 callers under your key");
});
