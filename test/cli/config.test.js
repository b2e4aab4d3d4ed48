import { expect, test } from "vitest";
import { fresh } from "../rig/index.js";

const device = fresh();
await device.ok("init");

test("config set takes a list as the config file does, with comments and trailing commas", async () => {
  await device.ok("config", "set", "policy.denyCommands", '[\n  "npm publish", // a slip\n]');
  expect(await device.ok("config", "show")).toMatch(/^ *"denyCommands": \[\s*"npm publish"\s*\]/m);
});

test("config set names the slip in a list or an object, and does not take it for text", async () => {
  expect(await device.run(["config", "set", "undo", "{keep: 1}"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('The value, line 1: invalid symbol at "keep"'),
  });
});
