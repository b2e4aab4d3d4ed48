// The bridge's own tools, which copy between one folder of this machine and the peer. No byte passes through a model.
import path from "node:path";
import type { Tool } from "@modelcontextprotocol/server";
import * as z from "zod";
import { Failure, messageOf, usage } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { NotConnected } from "../../peers/reach.ts";
import type { Remote } from "../../peers/remote.ts";
import { parseArguments } from "../../protocol/arguments.ts";
import { formatIssues } from "../../protocol/json.ts";
import type { Labels } from "../../trust/labels/labels.ts";
import { Copy } from "../copy/copy.ts";
import type { MaySave } from "../copy/download.ts";
import { contentsOf } from "../copy/paths.ts";
import { CopySession } from "../copy/session.ts";
import type { OwnTool } from "./device-tools.ts";
import { confinedTo } from "./local-guard.ts";

const WAIT_MS = 60_000;
const PROGRESS_MS = 500;
const MAX_NOTES = 10;

/** Asks the device's gate before saving, so that the editor's mode there also applies to the local folder. */
const askingDevice =
  (session: CopySession, overwrite: boolean): MaySave =>
  async (source, local, replaces) => {
    const file = source.kind === "file" ? { size: source.size, version: source.version } : { size: 0 };
    const args = { path: source.path, local, ...file, replaces };
    if (replaces && !overwrite) {
      const next = "Give another name, or overwrite=true if the user wants it replaced.";
      throw new Failure("local_refused", `${oneLine(local)} exists and differs, so it was left as it is. ${next}`);
    }
    await session.retry(() => session.call("file_get_save", args, z.object({})));
  };

/** `folder` is a real path, and `device` is what the descriptions call the peer. */
export function localTools(remote: Remote, device: string, folder: string, labels: () => Promise<Labels>): OwnTool[] {
  const places = z.strictObject({
    local: z.string().min(1).describe(`In ${folder}, on the user's machine; absolute, or relative to it`),
    remote: z.string().min(1).describe(`On ${device}; absolute, or relative to your first folder`),
  });
  const overwrite = z.boolean().optional().describe("Replace local files that differ. It may wait for approval");
  const inputs = { upload: places, download: places.extend({ overwrite }) };
  const schemaOf = (input: z.ZodType): Tool["inputSchema"] => {
    const { $schema: _, ...schema } = z.toJSONSchema(input);
    return schema as Tool["inputSchema"];
  };
  const rules =
    "It may be binary and of any size, and you do not see its bytes. A target that is a folder receives it under its " +
    "own name. After an interruption, the same call goes on where it stopped.";

  const tool = (name: "upload" | "download", what: string): OwnTool => ({
    definition: { name, description: `${what} ${rules}`, inputSchema: schemaOf(inputs[name]) },
    oneDevice: name === "download",
    async run(given, { signal = new AbortController().signal, onprogress }) {
      const { data: args, error } = parseArguments(inputs[name], given);
      if (error) throw usage(`The arguments do not fit ${name}: ${formatIssues(error)}`);
      const notes: string[] = [];
      let [reportedAt, reports] = [-Infinity, 0];
      const session = new CopySession(remote, {
        signal,
        waitMs: WAIT_MS,
        note: (message) => void (notes.length < MAX_NOTES && notes.push(clip(message, 1000))),
        progress(file, done, size, stage) {
          if (performance.now() - reportedAt < PROGRESS_MS) return;
          reportedAt = performance.now();
          onprogress?.({
            progress: ++reports,
            message: `${oneLine(path.basename(file))}: ${stage}, ${done} of ${size} bytes`,
          });
        },
      });
      const maySave = askingDevice(session, "overwrite" in args && !!args.overwrite);
      const copy = new Copy(session, confinedTo(folder, await labels()), maySave);
      const work = name === "upload" ? copy.up(args.local, args.remote) : copy.down(args.remote, args.local);
      const failure = await work.then(
        () => undefined,
        (error) => {
          // A device that was never reached is offline, and has not failed.
          if (error instanceof NotConnected && !session.reached) throw error;
          return messageOf(error);
        },
      );
      const failed = failure !== undefined || copy.faults > 0;
      const isError = failed || copy.withheld;
      const source = name === "upload" ? args.local : args.remote;
      const lines = [
        (!failure || copy.files > 0) && `Copied ${copy.files} file(s), ${copy.bytes} bytes, to ${copy.target}.`,
        failure,
        ...(isError ? notes : []),
        copy.faults > MAX_NOTES && `In all, ${copy.faults} were not copied.`,
        failed && copy.isFolder && copy.target && `To go on, copy ${contentsOf(source)} to ${copy.target}`,
      ];
      return { isError, content: [{ type: "text", text: lines.filter(Boolean).join("\n") }] };
    },
  });
  return [
    tool("upload", `Copy a file or folder from the user's machine to ${device}.`),
    tool("download", `Copy a file or folder from ${device} to the user's machine.`),
  ];
}
