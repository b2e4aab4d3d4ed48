// The bridge's own tools, which copy between one folder of this machine and the peer. No byte passes through a model.
import path from "node:path";
import type { Tool } from "@modelcontextprotocol/server";
import * as z from "zod";
import { linkFreePath } from "../home/files.ts";
import { fileBehind } from "../trust/drafts.ts";
import { Failure, messageOf, usage } from "../trust/errors.ts";
import { complaints } from "../trust/json.ts";
import { covers, INTERNAL, type Labels, showLabel } from "../trust/labels.ts";
import { isProtected } from "../trust/protected.ts";
import { clip, oneLine } from "../trust/text.ts";
import type { OwnTool } from "./bridge.ts";
import { type Admit, Copy } from "./copy.ts";
import { Line } from "./copy-line.ts";
import { isInside } from "./copy-paths.ts";
import type { Remote } from "./remote.ts";

const WAIT_MS = 60_000;
const PROGRESS_MS = 500;
const MOST_NOTES = 10;

/** Nothing here can be approved or taint, so what would need either on a device is refused. */
const confinedTo =
  (folder: string, labels: Labels): Admit =>
  (file, use) => {
    const real = linkFreePath(path.resolve(folder, file));
    const refuse = (why: string): Failure =>
      new Failure("local_refused", `${oneLine(file)} ${why}. The user can copy it with: postern cp`);
    if (!isInside(folder, real)) throw refuse(`is outside the local folder, ${folder}`);
    const slashed = real.replaceAll(path.sep, "/");
    const label = labels.of(slashed);
    if (!covers(INTERNAL, label)) throw refuse(`is labelled ${showLabel(label)} on this machine`);
    if (fileBehind(slashed) !== slashed) throw refuse("is a draft of postern's own");
    // A laptop's file system often ignores case.
    if (use === "write" && isProtected(slashed.toLowerCase())) throw refuse("is a file that git or an editor runs");
    return real;
  };

/** `folder` is a real path. */
export function localTools(remote: Remote, folder: string, labels: () => Labels): OwnTool[] {
  const input = z.strictObject({
    local: z.string().min(1).describe(`In ${folder}, on the user's machine; absolute, or relative to it`),
    remote: z.string().min(1).describe(`On ${remote.name}; absolute, or relative to your first folder`),
  });
  const { $schema: _, ...inputSchema } = z.toJSONSchema(input);
  const rules =
    "It may be binary and of any size, and you do not see its bytes. A target that is a folder receives it under its " +
    "own name. After an interruption, the same call goes on where it stopped.";

  const tool = (name: "upload" | "download", what: string): OwnTool => ({
    definition: { name, description: `${what} ${rules}`, inputSchema: inputSchema as Tool["inputSchema"] },
    async run(given, { signal = new AbortController().signal, onprogress }) {
      const { data: args, error } = input.safeParse(given);
      if (error) throw usage(`The arguments do not fit ${name}: ${complaints(error)}`);
      const notes: string[] = [];
      let [toldAt, told] = [-Infinity, 0];
      const line = new Line(remote, {
        signal,
        waitMs: WAIT_MS,
        note: (message) => void (notes.length < MOST_NOTES && notes.push(clip(message, 1000))),
        progress(file, done, size, stage) {
          if (performance.now() - toldAt < PROGRESS_MS) return;
          toldAt = performance.now();
          onprogress?.({
            progress: ++told,
            message: `${oneLine(path.basename(file))}: ${stage}, ${done} of ${size} bytes`,
          });
        },
      });
      const copy = new Copy(line, confinedTo(folder, labels()));
      const work = name === "upload" ? copy.up(args.local, args.remote) : copy.down(args.remote, args.local);
      const failure = await work.then(() => undefined, messageOf);
      const isError = failure !== undefined || copy.faults > 0;
      const source = name === "upload" ? args.local : args.remote;
      const lines = [
        (!failure || copy.files > 0) && `Copied ${copy.files} file(s), ${copy.bytes} bytes, to ${copy.target}.`,
        failure,
        ...(isError ? notes : []),
        copy.faults > MOST_NOTES && `In all, ${copy.faults} were not copied.`,
        isError && copy.isFolder && copy.target && `To go on, copy ${source}/. to ${copy.target}`,
      ];
      return { isError, content: [{ type: "text", text: lines.filter(Boolean).join("\n") }] };
    },
  });
  return [
    tool("upload", `Copy a file or folder from the user's machine to ${remote.name}.`),
    tool("download", `Copy a file or folder from ${remote.name} to the user's machine.`),
  ];
}
