// A laptop that is a remote operator, driven in the test's process with a test at the keyboard.
import { once } from "node:events";
import { expect } from "vitest";
import { fresh, invitationOf } from "./pairing.js";
import { until } from "./scratch.js";

export const PASSPHRASE = "correct horse 42";

/** Starts a command whose stdin passes for a terminal, and types the passphrase whenever it is asked for. */
export function withPassphrase(laptop, ...args) {
  const child = laptop.start(args);
  child.stdin.isTTY = true;
  const run = { child, stdout: "", stderr: "", asked: 0 };
  child.stdout.on("data", (text) => {
    run.stdout += text;
  });
  child.stderr.on("data", (text) => {
    run.stderr += text;
    if (/^(Passphrase of|Choose a passphrase|Type it again)/m.test(text) && ++run.asked)
      setImmediate(() => child.stdin.write(`${PASSPHRASE}\r`));
  });
  run.shows = (words) => until(() => `${run.stdout}${run.stderr}`.includes(words));
  run.ended = once(child, "close").then(([code]) => Object.assign(run, { code }));
  return run;
}

/** Runs `postern --on TARGET ARGS` to its end. */
export const on = (laptop, target, ...args) => withPassphrase(laptop, "--on", target, ...args).ended;

/** The output of a command with --on that must succeed. */
export async function okOn(...command) {
  const { code, stdout, stderr } = await on(...command);
  expect(code, `${command.slice(1).join(" ")}: ${stderr}${stdout}`).toBe(0);
  return stdout;
}

/** Makes a machine an operator of a device, which it calls `name`, and where it is pinned as `as`. */
export async function enrol(
  device,
  { laptop = fresh(), name = "gateway", as = "laptop", flags = ["--operator"] } = {},
) {
  const joining = await withPassphrase(laptop, "join", await invitationOf(device, as, ...flags), "--name", name).ended;
  expect(joining.code, joining.stderr).toBe(0);
  return laptop;
}
