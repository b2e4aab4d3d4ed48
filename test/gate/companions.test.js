import { test } from "vitest";
import { Device, expectDenied, folder } from "../rig/index.js";

test("a before-hook on a tool also judges the tools that come with it", async () => {
  const device = await Device.serving({ hooks: [{ on: "before", tools: ["file_get"], command: "exit 1" }] });
  const caller = await device.caller("--role", "reader", "--read", folder({ a: "a" }));
  expectDenied(await caller.call("file_get_part", { path: "a", version: "any" }), "policy", "hook_denied");
});
