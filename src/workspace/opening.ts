// Ways to come by a judged file, and to let go of it.
import fs from "node:fs";
import { codeOf, Failure } from "../lib/errors.ts";
import { hold } from "../lib/fs/hold.ts";
import { stampOf } from "../lib/fs/part-file.ts";
import { oneLine } from "../lib/text.ts";
import type { CallContext, EffectVerdict } from "../trust/effects.ts";
import { explained, judged, type Opened, openRegular } from "./confine.ts";

export function openIfThere(verdict: EffectVerdict, flags: "r" | "r+"): Opened | undefined {
  try {
    return openRegular(verdict, flags);
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    // A running program cannot be opened for writing, but it can be replaced.
    if (codeOf(error) === "ETXTBSY") return { ...openRegular(verdict), busy: true };
    throw error;
  }
}

export async function closing<T>(real: string, file: Opened | undefined, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw explained(error, real);
  } finally {
    if (file) fs.closeSync(file.fd);
  }
}

/** For a path that may be a file or a folder. */
export async function inspecting<T>(
  call: CallContext,
  given: string,
  work: (root: EffectVerdict, stat: fs.Stats) => Promise<T>,
): Promise<T> {
  const [root, { stat, release }] = await judged(call, "read", given, (file) => [file, hold(file.what)] as const);
  release();
  return closing(root.what, undefined, () => work(root, stat));
}

export function refuseFolderName(given: string): void {
  if (given.endsWith("/")) throw new Failure("not_a_file", `${oneLine(given)} names a folder. Add the file's name.`);
}

/** The stamp of the file that a write would replace. It fails where the write would. */
export function stampAt(call: CallContext, given: string, kind: "read" | "write" = "write"): Promise<string> {
  refuseFolderName(given);
  return judged(call, kind, given, (file) => {
    const old = openIfThere(file, kind === "write" ? "r+" : "r");
    if (old) fs.closeSync(old.fd);
    return stampOf(old?.stat);
  });
}
