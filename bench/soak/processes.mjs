// What /proc says of a process.
import fs from "node:fs";

function read(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

export const descendantsOf = (pid) =>
  read(`/proc/${pid}/task/${pid}/children`)
    .split(" ")
    .filter(Boolean)
    .flatMap((child) => [child, ...descendantsOf(child)]);

export const isRunning = (pid) => /\) [^Z]/.test(read(`/proc/${pid}/stat`));

/** A sandbox's first process, asleep before it has started any program. */
export const isUnstarted = (pid) => /^Name:\tbwrap$.*^State:\tS.*^NSpid:[^\n]*\t1$/ms.test(read(`/proc/${pid}/status`));
