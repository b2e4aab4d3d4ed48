// `postern cp`, and its progress display.
import path from "node:path";
import type { Command } from "commander";
import { contentsOf, nameOf, placeOf } from "../../client/copy/paths.ts";
import type { Watcher } from "../../client/copy/session.ts";
import { milliseconds } from "../../lib/duration.ts";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import { oneLine, quoted } from "../../lib/text.ts";
import { remoteNamed } from "../../peers/remote.ts";
import { command, home, print, warn } from "../common.ts";

/** A terminal's line is redrawn often. A log gets a line now and then, and none for a quick copy. */
const EVERY_MS = { terminal: 200, log: 5000 };
const UNITS = ["bytes", "KB", "MB", "GB", "TB"];

function amount(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), UNITS.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${bytes === 1 ? "byte" : UNITS[power]}`;
}

function progressMeter(quiet: boolean): Watcher & { clear(): void } {
  const { stderr } = process;
  let shownAt = stderr.isTTY ? -Infinity : performance.now();
  let start = { of: "", at: 0, done: 0 };
  const clear = (): void => void (stderr.isTTY && !quiet && stderr.write("\r\x1b[K"));
  return {
    clear,
    note(message) {
      clear();
      warn(message);
    },
    progress(name, done, size, stage) {
      const now = performance.now();
      if (start.of !== stage + name || done < start.done) start = { of: stage + name, at: now, done };
      if (quiet || now - shownAt < (stderr.isTTY ? EVERY_MS.terminal : EVERY_MS.log)) return;
      shownAt = now;
      const rate = (1000 * (done - start.done)) / (now - start.at);
      const pace = rate > 0 ? `  ${amount(rate)}/s  ${Math.ceil((size - done) / rate)} s left` : "";
      const percent = size > 0 ? Math.floor((100 * done) / size) : 100;
      const figures = `  ${stage} ${percent}% of ${amount(size)}${pace}`;
      const shown = oneLine(path.basename(name));
      if (!stderr.isTTY) return warn(shown + figures);
      stderr.write(`\r${shown.slice(0, Math.max(8, (stderr.columns || 80) - figures.length - 1))}${figures}\x1b[K`);
    },
  };
}

type Place = ReturnType<typeof placeOf>;

const shown = ({ peer, path }: Place): string => (peer ? `${peer}:${path}` : path);

/** The one peer that is on one side of the copy. */
function peerOf(sources: Place[], target: Place): string {
  const peers = new Set(sources.map(({ peer }) => peer));
  const peer = target.peer ?? sources[0]?.peer;
  if (!peer) throw usage("Neither side names a peer. Write one of them as PEER:PATH, such as gateway:models/.");
  if (peers.size > 1 || (target.peer && !peers.has(undefined))) {
    throw usage("Copy between this machine and one peer. Write a local name that holds a colon as ./NAME.");
  }
  for (const { path } of target.peer ? [target] : sources) {
    if (/^~(\/|$)/.test(path))
      throw usage(`A peer has no ~. Give a full path, or one from your first folder: ${peer}:NAME`);
  }
  return peer;
}

/** Of two sources with one name, the later would overwrite the earlier. */
function refuseSameNames(sources: Place[]): void {
  const seen = new Map<string, Place>();
  for (const source of sources) {
    const name = nameOf(source.path, source.peer ? path.posix : path);
    const earlier = seen.get(name) ?? source;
    if (name && path.normalize(earlier.path) !== path.normalize(source.path)) {
      throw usage(`${shown(earlier)} and ${shown(source)} would both become ${name}. Copy them one at a time.`);
    }
    seen.set(name, source);
  }
}

async function copyAll(words: string[], { quiet = false, wait }: { quiet?: boolean; wait: string }): Promise<void> {
  const sources = words.map((word) => placeOf(word));
  const target = sources.pop();
  if (!target || sources.length === 0 || words.includes("")) {
    throw usage("Give a source and a target, such as: postern cp model.bin gateway:");
  }
  refuseSameNames(sources);
  const remote = remoteNamed(home(), peerOf(sources, target));
  const { Copy } = await import("../../client/copy/copy.ts");
  const { CopySession } = await import("../../client/copy/session.ts");
  const meter = progressMeter(quiet);
  const session = new CopySession(remote, {
    ...meter,
    signal: new AbortController().signal,
    waitMs: milliseconds(wait),
  });

  for (const source of sources) {
    const [copy, into] = [new Copy(session), sources.length > 1];
    let failure: unknown;
    try {
      await (target.peer
        ? copy.up(expandTilde(source.path), target.path, into)
        : copy.down(source.path, expandTilde(target.path), into));
    } catch (error) {
      failure = error;
      meter.note(`postern: ${messageOf(error)}`);
    }
    meter.clear();
    const where = shown({ ...target, path: copy.target ?? target.path });
    const failed = failure !== undefined || copy.faults > 0;
    const whole = !failed && !copy.withheld;
    if (!quiet && (whole || copy.files > 0)) {
      const files = copy.isFolder ? `${copy.files} ${copy.files === 1 ? "file" : "files"}, ` : "";
      print(`Copied ${shown(source)} to ${where} (${files}${amount(copy.bytes)}).`);
    }
    if (whole) continue;
    process.exitCode = failure instanceof Failure ? failure.exit : 1;
    if (!failed) meter.note("Everything else was copied.");
    else if (copy.isFolder && copy.target) {
      // The same command would now find the folder there, and make a second one inside it.
      const rest = shown({ ...source, path: contentsOf(source.path) });
      meter.note(`Not all of it was copied. Go on with: postern cp ${quoted(rest)} ${quoted(where)}`);
    } else if (copy.target && codeOf(failure) === "peer_unreachable") {
      meter.note("Run the same command again to go on from where it stopped.");
    }
    if (process.exitCode !== 1) return;
  }
}

export function cpCommand(program: Command): void {
  command(
    program,
    "cp <paths...>",
    "Copy files and folders to or from a peer, as scp does. The last path is the target; a peer's is PEER:PATH.",
    "model.onnx jetson:models/\njetson:results .",
  )
    .option("-r, --recursive", "accepted, as in scp; folders are copied without it too")
    .option("-q, --quiet", "print only what goes wrong")
    .option("--wait <time>", "how long to keep trying when the connection is lost", "2m")
    .action(copyAll);
}
