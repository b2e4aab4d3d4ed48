import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { folder } from "../rig/index.js";

const demo = async (env) => (await promisify(execFile)(process.execPath, ["scripts/demo.mjs"], { env })).stdout;

test("the demo tells its whole story", async () => {
  const shown = await demo(process.env);
  expect(shown).toMatch(/Denied by scope.*masked.*undo.*scripted.*Withheld.*Denied by posture.*journal is whole/s);
  expect(shown).not.toMatch(/does not work on this device|SKIPPED|not complete/);
});

test("without bubblewrap it tries no command, and ends with what it left out and the remedy", async () => {
  const shown = await demo({ PATH: folder() });
  expect(shown).not.toContain("call gateway shell_exec");
  expect(shown).toMatch(/SKIPPED.*undo.*journal is whole.*not complete[^\n]*bubblewrap[^\n]*\n$/s);
});
