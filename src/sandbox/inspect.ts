// Runs postern's own tools, such as git, on a caller's files. Those files could steer them, so they get a sandbox too.
import fs from "node:fs";
import type { Readable } from "node:stream";
import { Failure } from "../lib/errors.ts";
import { runOnce } from "./backend.ts";
import { probe } from "./bubblewrap/bubblewrap.ts";
import type { Mount } from "./mounts.ts";
import { isInSystem } from "./system.ts";

/** The history of a large repository takes many minutes to read from an SD card. */
const INSPECT_MS = 60 * 60_000;

let probed: ReturnType<typeof probe> | undefined;

/** The sandbox shows `folders` read-only, and has a scratch folder at /run/scratch. */
export async function inspect(
  folders: readonly string[],
  argv: readonly string[],
  input: string,
  read: (output: Readable) => Promise<void>,
): Promise<{ code: number | null; stderr: string }> {
  probed ??= probe();
  const result = await probed;
  if (result.fault !== undefined) {
    probed = undefined;
    throw new Failure(
      "sandbox_unavailable",
      "that takes git in a sandbox, and this machine has none (see postern doctor)",
    );
  }
  const shown = folders.filter((at) => !isInSystem(at) && fs.existsSync(at)).map((at): Mount => ({ kind: "read", at }));
  const mounts: Mount[] = [{ kind: "scratch", at: "/run/scratch" }, ...shown];
  return runOnce(result.backend, { mounts, argv }, { input, read, timeoutMs: INSPECT_MS });
}
