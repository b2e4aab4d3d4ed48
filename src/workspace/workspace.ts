import fs from "node:fs";
import path from "node:path";
import { decodeText } from "../home/files.ts";
import { type Acting, allowed, type Judgement } from "../trust/effects.ts";
import { codeOf, Failure } from "../trust/errors.ts";
import { randomId } from "../trust/keys.ts";

const { O_RDONLY, O_NONBLOCK, O_NOCTTY, O_DIRECTORY } = fs.constants;

const opened = (fd: number): string => `/proc/self/fd/${fd}`;

/** The caller's files. Each is judged again once it is open, so a link that is swapped in leads nowhere. */
export class Workspace {
  /** The first `most` bytes of a file, as text. `admit` may throw to refuse it before it counts as read. */
  async readText(
    call: Acting,
    given: string,
    most: number,
    admit: (file: Judgement) => Promise<void> = async () => {},
  ): Promise<{ text: string; size: number }> {
    const fd = open(allowed(await call.judge({ kind: "read", path: given })).what, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    try {
      const file = allowed(await call.judge({ kind: "read", path: fs.readlinkSync(opened(fd)) }));
      const stat = fs.fstatSync(fd);
      if (!stat.isFile()) throw new Failure("not_a_file", `${file.what} is not a regular file.`);
      await admit(file);
      await call.saw(file);
      const bytes = Buffer.alloc(Math.min(stat.size, most));
      return { text: decodeText(bytes.subarray(0, fs.readSync(fd, bytes))), size: stat.size };
    } finally {
      fs.closeSync(fd);
    }
  }

  /** Creates or replaces a file in an existing folder, whole or not at all. Returns its size. */
  async write(call: Acting, given: string, content: string): Promise<number> {
    const { what } = allowed(await call.judge({ kind: "write", path: given }));
    const folder = open(path.dirname(what), O_RDONLY | O_DIRECTORY);
    const [target, draft] = [`${opened(folder)}/${path.basename(what)}`, `${opened(folder)}/.${randomId()}.tmp`];
    try {
      allowed(call.peek({ kind: "write", path: path.join(fs.readlinkSync(opened(folder)), path.basename(what)) }));
      const mode = fs.lstatSync(target, { throwIfNoEntry: false })?.mode;
      fs.writeFileSync(draft, content, { flag: "wx", mode, flush: true });
      fs.renameSync(draft, target);
      return Buffer.byteLength(content);
    } finally {
      fs.rmSync(draft, { force: true });
      fs.closeSync(folder);
    }
  }
}

function open(file: string, flags: number): number {
  try {
    return fs.openSync(file, flags);
  } catch (error) {
    throw codeOf(error) === "ENOENT" ? new Failure("not_found", `${file} does not exist.`) : error;
  }
}
