import vm from "node:vm";
import { codeOf } from "./errors.ts";

let runner: { script: vm.Script; context: vm.Context } | undefined;

/**
 * Runs synchronous work, and returns undefined if it had to be stopped after `ms`. It is for a library whose worst case
 * on a caller's input is unknown. The work is stopped anywhere, with no `finally`, so it must change nothing shared.
 */
export function withTimeLimit<T>(ms: number, work: () => T): T | undefined {
  runner ??= { script: new vm.Script("work()"), context: vm.createContext() };
  const { script, context } = runner;
  context.work = work;
  try {
    for (let tries = 1; ; tries++) {
      const before = process.cpuUsage();
      try {
        return script.runInContext(context, { timeout: ms });
      } catch (error) {
        if (codeOf(error) !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
        // On a busy machine the time may have gone to other processes, which says nothing about the work.
        const { user, system } = process.cpuUsage(before);
        if ((user + system) / 1000 > ms / 4 || tries === 3) return undefined;
      }
    }
  } finally {
    context.work = undefined;
  }
}
