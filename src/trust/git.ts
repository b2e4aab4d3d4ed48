// What the sandbox, the labeller and undo agree on about git.
import type { Readable } from "node:stream";

/** The empty folder, in a repository's git folder, on which a sandbox mounts its private copy of the config. */
export const COPY_FOLDER = "postern";

/** Runs a program in a sandbox that shows `folders` read-only and has a scratch folder at /run/scratch. */
export type RunSandboxed = (
  folders: readonly string[],
  argv: readonly string[],
  input: string,
  read: (output: Readable) => Promise<void>,
) => Promise<{ code: number | null; stderr: string }>;
