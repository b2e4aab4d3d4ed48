// Turns a bash command line into a `run` effect, without letting a line that is slow to parse stall other callers.
import { Failure } from "../../lib/errors.ts";
import { paced } from "../../lib/pacing.ts";
import { withTimeLimit } from "../../lib/time-limit.ts";
import type { Effect, Targets, TargetVerdict } from "../../trust/effects.ts";

/** The parser's time grows faster than the line with nested substitutions, and with here-documents on one line. */
const MAX_NESTING = 256;
const MAX_HEREDOCS_IN_A_LINE = 1000;
/** Parsing blocks the event loop. A line that takes longer, as any may on a slow board, is parsed again in a thread. */
const MAX_BLOCKING_MS = 100;

/** An estimate that ignores quoting. Counting, unlike timing, gives the same answer on every machine. */
function isTooComplex(command: string): boolean {
  let depth = 0;
  for (const [bracket] of command.matchAll(/[$<>]\(|\$\{|[)}]/g)) {
    depth = bracket.length === 2 ? depth + 1 : Math.max(0, depth - 1);
    if (depth > MAX_NESTING) return true;
  }
  return command.split(/(?<!\\)\n/).some((line) => (line.match(/<<+/g)?.length ?? 0) > MAX_HEREDOCS_IN_A_LINE);
}

const tooComplex = (): Failure =>
  new Failure("command_too_complex", "the command line is too complex to check. Write it to a file, and run that.");

/**
 * What running a command line would do. `root` is the caller's pinned key, and `assess` looks at the paths that the line
 * names. The parser loads on first use.
 */
export async function runEffect(
  command: string,
  root: string,
  assess?: (targets: Targets) => Promise<TargetVerdict>,
): Promise<Effect> {
  if (isTooComplex(command)) throw tooComplex();
  const { scoreCommand } = await import("./line.ts");
  await paced(root);
  const score =
    withTimeLimit(MAX_BLOCKING_MS, () => scoreCommand(command)) ??
    (await (await import("./thread.ts")).scoreInThread(command, root));
  if (!score) throw tooComplex();
  const { named, ...plain } = score;
  const verdict = named && (await assess?.(named.targets));
  if (verdict?.uncovered) return { kind: "run", command, ...plain, uncovered: true };
  return { kind: "run", command, ...plain, ...(verdict?.harmless && { risk: named?.lesser }) };
}
