// Asks git where a push would go. It runs in a sandbox of its own, with the caller's files read-only.
import { text } from "node:stream/consumers";
import { within, withinAny } from "../lib/paths.ts";
import type { CallContext } from "../trust/effects.ts";
import { inspect } from "./inspect.ts";
import { INSIDE } from "./system.ts";

/** Takes a folder, a home and a remote, which may be empty. Prints the repository's own folder, and then each URL. */
const SCRIPT = `
ulimit -v 524288
export HOME=$2 GIT_CONFIG_SYSTEM=/run/scratch/gitconfig
printf '[safe]\\ndirectory = *\\n' >"$GIT_CONFIG_SYSTEM"
cd "$1" && common=$(git rev-parse --git-common-dir) && realpath "$common" || exit
branch=branch.$(git symbolic-ref -q --short HEAD)
remote=\${3:-$(git config "$branch.pushRemote" || git config remote.pushDefault || git config "$branch.remote" || echo origin)}
git remote get-url --push --all -- "$remote" || git ls-remote --get-url -- "$remote"`;

/** `own` are the caller's home and temp folder on the host. Empty if it cannot be told. */
export async function pushUrls(
  call: CallContext,
  [home, temp]: readonly [string, string, ...string[]],
  folder: string,
  remote = "",
): Promise<string[]> {
  const { read } = call.callerState().scope;
  const moved = (inside: string, outside: string): string | undefined =>
    within(inside, folder) ? outside + folder.slice(inside.length) : undefined;
  const onHost = withinAny(read, folder) ? folder : (moved(INSIDE.home, home) ?? moved("/tmp", temp));
  let lines: string[] = [];
  // A named pipe in place of a config would block git, and a config can be of any size.
  const argv = ["timeout", "10", "bash", "-c", `(${SCRIPT}) | head -c 8192`, "-", onHost ?? "", home, remote];
  if (onHost) {
    await inspect([...read, home, temp], argv, "", async (output) => {
      lines = (await text(output)).split("\n").filter(Boolean);
    });
  }
  const [repository, ...urls] = lines;
  if (repository === undefined) return remote ? [remote] : [];
  if (withinAny([home, temp], repository)) return urls;
  // That sandbox has no masks, and a URL is content of the repository.
  const { denial, taints } = await call.judge({ kind: "read", path: repository });
  return denial || taints ? [] : urls;
}
