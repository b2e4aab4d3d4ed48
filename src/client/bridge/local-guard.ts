// Which files of this machine an editor's `upload` may read, and its `download` may write.
import path, { type PlatformPath } from "node:path";
import { Failure } from "../../lib/errors.ts";
import { fileBehind } from "../../lib/fs/draft-name.ts";
import { linkFreePath } from "../../lib/fs/files.ts";
import { foldName, slashed } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";
import { isActedOn } from "../../sandbox/guard/leads.ts";
import { covers, INTERNAL, join, type Labels, showLabel } from "../../trust/labels/labels.ts";
import { isProtected } from "../../trust/labels/protected.ts";
import type { Admit } from "../copy/copy.ts";
import { isInside, isPlainName } from "../copy/paths.ts";

/** `folder` is a real path. `paths` and `resolve` are this system's, except in tests. */
export const confinedTo =
  (folder: string, labels: Labels, paths: PlatformPath = path, resolve = linkFreePath): Admit =>
  (file, use, source) => {
    const refuse = (why: string, advice = ""): Failure =>
      new Failure("local_refused", `${oneLine(file)} ${why}. The user can copy it with: postern cp${advice}`);
    const outside = `is outside the local folder, ${folder}`;
    const typed = paths.resolve(folder, file);
    // On Windows, merely looking at another machine's share sends it the user's credentials.
    if (typed.startsWith("\\\\") && !isInside(folder, typed, paths)) throw refuse(outside);
    const real = resolve(typed);
    if (!isInside(folder, real, paths)) throw refuse(outside);
    const names = paths.relative(folder, real).split(paths.sep).filter(Boolean);
    if (!names.every((name) => isPlainName(name, paths.sep !== "/"))) throw refuse("has a name that Windows reserves");
    if (use === "locate") return real;

    const spelled = slashed(real, paths);
    const folded = foldName(spelled);
    if (fileBehind(folded) !== folded) throw refuse("is a draft of postern's own");
    // Where git's settings and links lead is asked of the disk, so only on this system's own paths.
    if (use === "write" && (isProtected(spelled) || (paths === path && source?.kind === "file" && isActedOn(spelled))))
      throw refuse("is a file that git or an editor runs");
    if (source?.kind === "folder") return real;
    // A download keeps its label: it lands only where this machine's rules give it the same one.
    const [here, there] = [labels.of(spelled), join(INTERNAL, source?.label ?? INTERNAL)];
    if (!covers(there, here)) {
      const advice = labels.advice(spelled);
      throw refuse(`is labelled ${showLabel(here)} on this machine`, advice && `\n${advice}`);
    }
    if (!covers(INTERNAL, there) && !covers(here, there)) {
      throw refuse(`is labelled ${showLabel(here)} on this machine, too low for a file that is ${showLabel(there)}`);
    }
    return real;
  };
