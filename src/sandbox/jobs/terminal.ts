// A command's terminal. Node cannot open one, so util-linux's `script` does, inside the sandbox, and relays two pipes.
import type { Writable } from "node:stream";
import { Failure } from "../../lib/errors.ts";
import type { Command, Program } from "../command.ts";

/** Output must have paused this long before a command counts as waiting: briefly after a prompt, and else longer. */
const PROMPT_PAUSE_MS = 200;
const OTHER_PAUSE_MS = 1500;
const NEWLINE = 10;
const END_OF_FILE = "\x04";

/** The terminal is tall, so that gdb and its like do not stop after each screenful. */
const START = 'stty rows 1000 cols 200; exec env -u POSTERN_LINE SHELL=/bin/bash bash --norc -c -- "$POSTERN_LINE"';

/**
 * `script` stops itself when it learns that its child was stopped, which a pause of the whole sandbox does. So a shell
 * with job control waits for it, and continues it. The trap leaves the command its time to tidy up.
 */
const RELAY = `set -m; trap : TERM; exec 2>/dev/null
/usr/bin/script --quiet --return --flush --command "$0" /dev/null 2>&1 &
while wait $!; code=$?; kill -CONT $!; do :; done
exit $code`;

export const inTerminal = (line: string): Pick<Program, "argv" | "env" | "terminal"> => ({
  argv: ["bash", "--norc", "-c", RELAY, START],
  env: { POSTERN_LINE: line, SHELL: "/bin/bash", PAGER: "cat", GIT_PAGER: "cat", GIT_TERMINAL_PROMPT: "1" },
  terminal: true,
});

export class Terminal {
  /** What has been typed since the last line ended. */
  unfinished = "";
  /** How many times it has been written to. */
  writes = 0;
  /** The last check found it waiting for input, and nothing has been typed or printed since. */
  waiting = false;
  #activeAt = performance.now();
  #showsPrompt = false;

  constructor(private readonly command: Command) {
    command.streams.output.on("data", (chunk: Buffer) => this.#active(chunk.at(-1) !== NEWLINE));
  }

  /** `close` adds Ctrl-D. In the middle of a line that only sends the line, so it takes a second one to end the input. */
  write(text: string, close: boolean): void {
    const input = this.command.streams.input as Writable;
    if (input.writableNeedDrain) {
      const next = "Wait for it with job_read, or end it with job_cancel.";
      throw new Failure("input_unread", `Nothing was typed, because the job has not read your earlier input. ${next}`);
    }
    // Ctrl-C and Ctrl-U discard the line.
    // biome-ignore lint/suspicious/noControlCharactersInRegex: they are keys
    this.unfinished = (this.unfinished + text).split(/[\r\n\x03\x15]/).at(-1) ?? "";
    input.write(text + (close ? END_OF_FILE.repeat(this.unfinished ? 2 : 1) : ""));
    this.writes++;
    this.#active(false);
  }

  /** Finds out whether it waits for input. Where the kernel does not tell, a pause in its output has to do. */
  async check(): Promise<boolean> {
    const since = this.#activeAt;
    const pause = performance.now() - since;
    if (pause < (this.#showsPrompt ? PROMPT_PAUSE_MS : OTHER_PAUSE_MS)) return false;
    const reads = (await this.command.tree.readsTerminal?.()) ?? pause >= OTHER_PAUSE_MS;
    this.waiting = reads && since === this.#activeAt;
    return this.waiting;
  }

  #active(showsPrompt: boolean): void {
    [this.#activeAt, this.#showsPrompt, this.waiting] = [performance.now(), showsPrompt, false];
  }
}
