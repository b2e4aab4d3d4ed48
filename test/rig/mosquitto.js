// A real mosquitto on a loopback address of its own, and its own clients. The benchmark uses this too.
import { execFile, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { until } from "./scratch.js";

const UNPACKED = fileURLToPath(new URL("../programs/unpacked/usr", import.meta.url));
const env = { PATH: `${process.env.PATH}:/usr/sbin:${UNPACKED}/bin`, LD_LIBRARY_PATH: `${UNPACKED}/lib` };
const PORT = 11883;

export class Mosquitto {
  host = `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;
  url = `mqtt://${this.host}:${PORT}`;
  /** The flags with which its own clients reach it. */
  flags = ["-h", this.host, "-p", String(PORT)];

  /** `dir` holds its config, which has these lines after the listener's. */
  constructor(dir, lines = ["allow_anonymous true"]) {
    this.file = `${dir}/mosquitto.conf`;
    const own = [`user ${os.userInfo().username}`, "max_queued_messages 0", `listener ${PORT} ${this.host}`];
    fs.writeFileSync(this.file, `${[...own, ...lines].join("\n")}\n`);
  }

  async start() {
    this.log = "";
    this.process = spawn("mosquitto", ["-c", this.file], { env, stdio: ["ignore", "ignore", "pipe"] });
    this.process.stderr.on("data", (chunk) => {
      this.log += chunk;
    });
    await once(this.process, "spawn");
    await until(() => {
      if (this.process.exitCode !== null) throw new Error(`mosquitto ended: ${this.log}`);
      return / running\n/.test(this.log);
    });
    return this;
  }

  async stop() {
    if (this.process.kill("SIGKILL")) await once(this.process, "exit");
  }

  /** Publishes one payload, or each of a list of lines. */
  async publish(topic, payload, ...flags) {
    const isList = Array.isArray(payload);
    const run = promisify(execFile)("mosquitto_pub", [...this.flags, "-t", topic, isList ? "-l" : "-s", ...flags]);
    run.child.stdin.end(isList ? `${payload.join("\n")}\n` : payload);
    await run;
  }
}
