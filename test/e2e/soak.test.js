import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { atEnd } from "../rig/index.js";

const SOAK = fileURLToPath(new URL("../../bench/soak/run.mjs", import.meta.url));

test("a short soak breaks no promise", { timeout: 20 * 60_000 }, async () => {
  const child = spawn(process.execPath, [SOAK, "--short", "--seed", "1"], { stdio: ["ignore", "pipe", "inherit"] });
  atEnd(() => child.kill("SIGKILL"));
  const [report, [code]] = await Promise.all([text(child.stdout), once(child, "close")]);
  expect(code, report).toBe(0);
  expect(report).toMatch(
    /^kills .*^undo .*^mix .*^disk .*^damage .*^clock .*^drops .*^floods .*^endurance .*Broken promises: 0/ms,
  );
});
