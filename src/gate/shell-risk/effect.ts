import { Failure } from "../../lib/errors.ts";
import { paced } from "../../lib/pacing.ts";
import { withTimeLimit } from "../../lib/time-limit.ts";
import type { Effect } from "../../trust/effects.ts";

/** The grammar takes quadratic time on some lines, such as thousands of `<<A` or `$(`, and no caller is served meanwhile. */
const MAX_PARSE_MS = 250;

/** What running a bash command line would do. `root` is the caller's pinned key. The grammar loads on first use. */
export async function runEffect(command: string, root: string): Promise<Effect> {
  const { scoreCommand } = await import("./line.ts");
  await paced(root);
  const score = withTimeLimit(MAX_PARSE_MS, () => scoreCommand(command));
  if (score) return { kind: "run", command, ...score };
  throw new Failure(
    "command_too_complex",
    "the command line is too complex to check. Write it to a file, and run that.",
  );
}
