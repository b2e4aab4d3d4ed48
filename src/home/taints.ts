// What this home has read on other devices, as they report it. Its bridges and commands run at once and hold no lock,
// so each report is a file of its own, which is made once and never changed.
import * as z from "zod";
import { attempt, Failure } from "../lib/errors.ts";
import { namesIn, removeFile } from "../lib/fs/files.ts";
import { type Carried, carriedSchema, carriedText } from "../protocol/carried.ts";
import { sha256 } from "../trust/keys.ts";
import { SEALED } from "../trust/labels/labels.ts";
import type { Home } from "./home.ts";
import { readStored, writeStored } from "./stored.ts";

const reportSchema = z.object({ device: z.string(), posture: carriedSchema });

/**
 * `root` is the id of the device's first key, and `device` its name here. A damaged file has no `device`. What an
 * editor has read on this machine itself is stored too, with the `root` that `editorRoot` gives.
 */
export type Taint = { file: string; root: string; device?: string; posture: Carried };

export const editorRoot = (editor: string): string => `@${editor}`;

export const editorOf = (root: string): string | undefined => (root.startsWith("@") ? root.slice(1) : undefined);

const folderOf = (home: Home): string => home.state("taints");

/** By folder: the files that were there at the last look. */
const lastRead = new Map<string, Map<string, Taint>>();

export function readTaints(home: Home): Taint[] {
  const [folder, now] = [folderOf(home), new Map<string, Taint>()];
  for (const name of namesIn(folder).filter((one) => one.endsWith(".json"))) {
    const known = lastRead.get(folder)?.get(name);
    const taint = known?.device ? known : readTaint(home, name);
    if (taint) now.set(name, taint);
  }
  lastRead.set(folder, now);
  return [...now.values()];
}

function readTaint(home: Home, name: string): Taint | undefined {
  const [file, root = ""] = [home.state("taints", name), name.split(".")[0]];
  try {
    const report = readStored(file, reportSchema);
    return report && { file, root, ...report };
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    return { file, root, posture: { label: SEALED, untrusted: true } };
  }
}

/**
 * Stores what a device has said, or with no `posture` that it holds no taint. `earlier` are its reports from before the
 * request was sent. Only those are removed: another may be newer than this answer.
 */
export function storeTaint(home: Home, root: string, device: string, posture: Carried | undefined, earlier: Taint[]) {
  const file = posture && home.state("taints", `${root}.${sha256(carriedText(posture)).slice(0, 16)}.json`);
  if (file && !earlier.some((one) => one.file === file && one.device === device))
    writeStored(file, { device, posture });
  for (const taint of earlier) if (taint.file !== file) forgetTaint(taint);
}

/** One that cannot be removed only keeps the ways out closed. */
export const forgetTaint = ({ file }: Taint): void => attempt(() => removeFile(file));
