import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect } from "vitest";
import { folder, until } from "../rig/index.js";

/** A caller that may write a new folder with these files. `sh` runs a command, and `out` gives a good one's output. */
export async function coderOn(device, files, ...flags) {
  const work = typeof files === "string" ? files : folder(files);
  const caller = await device.caller("--role", "coder", "--write", work, ...flags);
  const sh = (command, more, options) => caller.call("shell_exec", { command, ...more }, options);
  const out = async (command) => {
    const { text, isError } = await sh(command);
    expect(isError, text).toBeFalsy();
    return text.replace(/^Exit code 0.*\n?(\[postern\].*\n?)*/, "").trimEnd();
  };
  /** Starts a job, and gives its id. */
  const job = async (command) => {
    const { text } = await sh(command, { wait_s: 0 });
    expect(text).toMatch(/^Still running/);
    return /as job (\w+)/.exec(text)[1];
  };
  /** Follows a job to its end. */
  const result = async (id) => {
    const read = await caller.call("job_read", { id });
    return read.text.startsWith("Still running") ? result(id) : read;
  };
  return Object.assign(caller, { work, sh, out, job, result });
}

/** A command line that waits until the test makes this file. */
export const waitFor = (name) => `until [ -e ${name} ]; do sleep 0.02; done`;

/** How long a call waits for its command before it answers with a job. */
export const CALL_WAIT_MS = 25_000;

/** Waits until this many running jobs have printed the line. */
export const jobsHavePrinted = (device, line, count) =>
  until(async () => {
    const running = (await device.json("work")).pieces.filter(({ kind, open }) => kind === "job" && open);
    if (running.length < count) return false;
    const outputs = [];
    for (const { id } of running) outputs.push(await device.ok("work", "show", id));
    return outputs.filter((output) => output.split("\n").includes(line)).length >= count;
  });

let sleepers = 0;

/** A long sleep that no other process has as its command line. `count` says how many of it run on the host. */
export function sleeper() {
  const seconds = `600.${process.pid}0${++sleepers}`;
  const isIt = (pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8") === `sleep\0${seconds}\0`;
    } catch {
      return false;
    }
  };
  return { line: `sleep ${seconds}`, count: () => fs.readdirSync("/proc").filter(isIt).length };
}

export const git = (tree, ...args) =>
  execFileSync("git", ["-C", tree, "-c", "user.name=operator", "-c", "user.email=op@example.com", ...args], {
    encoding: "utf8",
    env: { PATH: process.env.PATH },
    stdio: "pipe",
  });

/** A repository that tracks `tracked`, with `untracked` beside them. */
export function repository(tracked, untracked = {}) {
  const tree = folder({ ...tracked, ...untracked });
  git(tree, "init");
  git(tree, "add", "--", ...Object.keys(tracked));
  git(tree, "commit", "-m", "first");
  return tree;
}
