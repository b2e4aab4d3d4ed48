import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

test("the demo tells its whole story", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["scripts/demo.mjs"]);
  expect(stdout).toMatch(/Denied by scope.*scripted.*Withheld.*Denied by posture.*journal is whole/s);
  expect(stdout).not.toContain("does not work on this device");
});
