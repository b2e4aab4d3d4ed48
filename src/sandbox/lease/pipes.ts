import { execFile } from "node:child_process";
import fs from "node:fs";
import net from "node:net";
import { promisify } from "node:util";
import { attempt, Failure } from "../../lib/errors.ts";
import { INSIDE } from "../system.ts";

const BATCH = 4;
const MAX_PIPES = 128;

export interface Pipe {
  /** Its path in the sandbox. */
  inside: string;
  stream: net.Socket;
  /** Removes the name of an input once its command has opened it, so that no other command writes there. */
  unlink(): void;
}

/** Named pipes in a folder that the sandbox sees read-only, so that it can use them but put nothing in their place. */
export class Pipes {
  readonly #free: string[] = [];
  readonly #open = new Set<net.Socket>();
  #made = 0;

  constructor(readonly folder: string) {}

  /** How many can be opened at once. */
  get free(): number {
    return this.#free.length;
  }

  /** Node cannot make a named pipe, so they come in batches. */
  async makeMore(): Promise<void> {
    if (this.#open.size >= MAX_PIPES) {
      const next = "End some with kill, and redirect the output of those that should stay.";
      throw new Failure("commands_too_many", `Too many of your commands have left processes running. ${next}`);
    }
    const names = Array.from({ length: BATCH }, () => `pipe-${this.#made++}`);
    await promisify(execFile)("mkfifo", names, { cwd: this.folder, env: { PATH: "/usr/bin:/bin" } });
    this.#free.push(...names);
  }

  open(direction: "in" | "out"): Pipe {
    const name = this.#free.pop();
    const { O_RDONLY, O_RDWR, O_NONBLOCK } = fs.constants;
    // Opening for writing alone fails while nobody reads.
    const fd = fs.openSync(`${this.folder}/${name}`, (direction === "out" ? O_RDONLY : O_RDWR) | O_NONBLOCK);
    const stream = new net.Socket({ fd, readable: direction === "out", writable: direction === "in" });
    this.#open.add(stream);
    stream.on("error", () => {});
    stream.on("finish", () => stream.destroy());
    stream.on("close", () => {
      this.#open.delete(stream);
      // Only the end of the output shows that no process holds the pipe any more.
      if (name && stream.readableEnded && direction === "out") this.#free.push(name);
    });
    const unlink = (): void => void attempt(() => fs.unlinkSync(`${this.folder}/${name}`));
    return { inside: `${INSIDE.lease}/${name}`, stream, unlink };
  }

  close(): void {
    for (const stream of this.#open) stream.destroy();
  }
}
