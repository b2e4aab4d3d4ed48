// What an approver is shown of an upload.
import { isUtf8 } from "node:buffer";
import { newFileMode } from "../../lib/fs/access.ts";
import { oneLine } from "../../lib/text.ts";
import { SMALL_FILE_BYTES, type Wanted } from "../../protocol/copy.ts";
import { type CallContext, MAX_PREVIEW_BYTES } from "../../trust/effects.ts";
import { unifiedDiff } from "../change.ts";
import { judged } from "../confine.ts";
import { stampAt } from "../opening.ts";
import { counted } from "../words.ts";
import type { Workspace } from "../workspace.ts";
import { isWanted, mismatch } from "./uploads.ts";

/** A text file that came with the call is shown as a diff. */
export async function previewUpload(
  workspace: Workspace,
  call: CallContext,
  wanted: Wanted,
  bytes: Buffer | undefined,
): Promise<{ text: string; state: string }> {
  const real = await judged(call, "read", wanted.path, ({ what }) => what);
  if (bytes && !isWanted(wanted, bytes)) throw mismatch(real);
  const state = await stampAt(call, wanted.path, "read");
  const old = state === "absent" ? undefined : await workspace.readText(call, real, SMALL_FILE_BYTES);
  const lines = [
    `${old ? "Replace" : "Create"} ${oneLine(real)}${old ? ` (now ${counted(old.size, "byte")})` : ""} with a copied file:`,
    `${counted(wanted.size, "byte")}${wanted.executable ? ", executable" : ""}, SHA-256 ${wanted.sha256}`,
  ];
  if (!old && wanted.mode !== undefined) lines.push(`Its mode is at most ${newFileMode(wanted).toString(8)}.`);
  const isText = bytes && isUtf8(bytes) && !bytes.includes(0);
  if (isText) {
    const before = old && old.size <= SMALL_FILE_BYTES ? old.text : "";
    lines.push(await unifiedDiff(oneLine(real), before, bytes.toString(), 1, MAX_PREVIEW_BYTES));
  } else {
    const why = bytes ? "is not text" : "is sent only once this is approved";
    lines.push(`Its content ${why}. Only a file with that SHA-256 is taken, so compare it at the source.`);
  }
  return { text: lines.join("\n"), state };
}
