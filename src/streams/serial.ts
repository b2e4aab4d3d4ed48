// A serial line, set to 8N1 with no flow control. Each line of text is a message.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { text } from "node:stream/consumers";
import tty from "node:tty";
import { promisify } from "node:util";
import { attempt } from "../lib/errors.ts";
import { withHeld } from "../lib/fs/hold.ts";
import { linesTo, type Source } from "./source.ts";

/** Text with no line ending, such as a prompt, becomes a message after this much silence. */
const QUIET_MS = 500;
const SETTINGS = "raw -echo -iexten clocal cread cs8 -parenb -cstopb -crtscts".split(" ");
const [CR, LF] = [13, 10];

function openPort(real: string): number {
  const { O_RDWR, O_NOCTTY, O_NONBLOCK } = fs.constants;
  return withHeld(real, ({ at, stat }) => {
    if (!stat.isCharacterDevice()) throw new Error(`${real} is not a serial port`);
    return fs.openSync(at, O_RDWR | O_NOCTTY | O_NONBLOCK);
  });
}

async function configure(fd: number, baud: number, signal: AbortSignal): Promise<void> {
  const stty = spawn("stty", [String(baud), ...SETTINGS], { stdio: [fd, "ignore", "pipe"], signal });
  const [[code], complaint] = await Promise.all([once(stty, "close"), stty.stderr && text(stty.stderr)]);
  if (code !== 0) throw new Error(`it cannot be set to ${baud} baud (${complaint?.split("\n")[0]})`);
}

/** `locate` gives the port's present real path. */
export const serialSource =
  (locate: () => string, baud: number): Source =>
  async (sink, signal) => {
    const fd = openPort(locate());
    const { rdev } = fs.fstatSync(fd);
    const lines = linesTo(sink);
    const endLine = (): void => lines(Buffer.from([LF]));
    const quiet = setTimeout(endLine, QUIET_MS);
    let port: tty.ReadStream | undefined;
    try {
      await configure(fd, baud, signal);
      port = new tty.ReadStream(fd);
      const write = promisify<string, void>(port.write.bind(port));
      port.on("data", (chunk: Buffer) => {
        // Devices end lines with either, or both.
        lines(Buffer.from(chunk.map((byte) => (byte === CR ? LF : byte))));
        quiet.refresh();
      });
      sink.opened((data) => write(data));
      await once(port, "close", { signal });
      throw new Error("the port has gone");
    } finally {
      clearTimeout(quiet);
      endLine();
      port?.on("error", () => {}).destroy();
      // Node opens a terminal again where it can, and then leaves the first descriptor open.
      if (attempt(() => fs.fstatSync(fd))?.rdev === rdev) fs.closeSync(fd);
    }
  };
