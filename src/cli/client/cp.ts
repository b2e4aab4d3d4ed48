// `postern cp`, and its progress display.
import path from "node:path";
import type { Command } from "commander";
import type { CopyOptions } from "../../client/copy/copy.ts";
import { contentsOf, nameOf, placeOf } from "../../client/copy/paths.ts";
import type { CopySession, Watcher } from "../../client/copy/session.ts";
import { milliseconds } from "../../lib/duration.ts";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { linkFreePath } from "../../lib/fs/files.ts";
import { expandTilde, typedPath } from "../../lib/fs/user-path.ts";
import { oneLine, quoted } from "../../lib/text.ts";
import { clientRemote } from "../../peers/carrying.ts";
import { allSucceeded, fanOut, grouped, headingOf, summaryOf } from "../../peers/fan-out.ts";
import { NotConnected } from "../../peers/reach.ts";
import { namesMany, resolveTarget } from "../../peers/targets.ts";
import { command, home, print, printLines, warn } from "../common.ts";

/** A terminal's line is redrawn often. A log gets a line now and then, and none for a quick copy. */
const EVERY_MS = { terminal: 200, log: 5000 };
/** Each device has a few chunks in memory. Copies from another device also share that device's quota for one key. */
const MAX_PARALLEL = { local: 32, across: 4 };
const UNITS = ["bytes", "KB", "MB", "GB", "TB"];

function amount(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), UNITS.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${bytes === 1 ? "byte" : UNITS[power]}`;
}

function progressMeter(quiet: boolean): Watcher & { clear(): void; show(name: string, figures: string): void } {
  const { stderr } = process;
  let shownAt = stderr.isTTY ? -Infinity : performance.now();
  let start = { of: "", at: 0, done: 0 };
  const clear = (): void => void (stderr.isTTY && !quiet && stderr.write("\r\x1b[K"));
  const isDue = (): boolean =>
    !quiet && performance.now() - shownAt >= (stderr.isTTY ? EVERY_MS.terminal : EVERY_MS.log);
  function show(name: string, figures: string): void {
    if (!isDue()) return;
    shownAt = performance.now();
    if (!stderr.isTTY) warn(name + figures);
    else stderr.write(`\r${name.slice(0, Math.max(8, (stderr.columns || 80) - figures.length - 1))}${figures}\x1b[K`);
  }
  return {
    clear,
    show,
    note(message) {
      clear();
      warn(message);
    },
    progress(name, done, size, stage) {
      const now = performance.now();
      if (start.of !== stage + name || done < start.done) start = { of: stage + name, at: now, done };
      const rate = (1000 * (done - start.done)) / (now - start.at);
      const pace = rate > 0 ? `  ${amount(rate)}/s  ${Math.ceil((size - done) / rate)} s left` : "";
      const percent = size > 0 ? Math.floor((100 * done) / size) : 100;
      show(oneLine(path.basename(name)), `  ${stage} ${percent}% of ${amount(size)}${pace}`);
    },
  };
}

type Place = ReturnType<typeof placeOf>;

const shown = ({ peer, path }: Place): string => (peer ? `${peer}:${path}` : path);

function refuseUnfit(sources: Place[], target: Place): void {
  const colon = "Write a local name that holds a colon as ./NAME.";
  const from = new Set(sources.map(({ peer }) => peer));
  const peer = sources[0]?.peer;
  if (from.size > 1) throw usage(`The sources must all be on this machine, or all on one peer. ${colon}`);
  if (!peer && !target.peer)
    throw usage("Neither side names a peer. Write one of them as PEER:PATH, such as gateway:models/.");
  if (peer && target.peer && namesMany(peer))
    throw usage(`A copy to a peer takes its source from one peer. Or gather them here: postern cp ${peer}:PATH DIR`);
  for (const { peer, path } of [...sources, target]) {
    if (peer && /^~(\/|$)/.test(path))
      throw usage(`A peer has no ~. Give a full path, or one from your first folder: ${peer}:NAME`);
  }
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

interface Options extends CopyOptions {
  quiet?: boolean;
  wait: string;
}

/** Where a copy's output goes. `shown` spells a place in it. */
interface Output extends Watcher {
  done(line: string): void;
  shown(place: Place): string;
  /** The copy is one of several, which name a device that cannot be reached by themselves. */
  amongMany?: boolean;
}

/** Names a folder's contents: the same command would now find the folder there, and make a second one inside it. */
function goOnWith(contents: string, target: string, options: Options): string {
  const excludes = options.exclude?.flatMap((glob) => ["--exclude", quoted(glob)]) ?? [];
  const flags = [options.preserve && "-p", options.delete && "--delete", ...excludes].filter(Boolean);
  return `Not all of it was copied. Go on with: postern cp ${[...flags, quoted(contents), quoted(target)].join(" ")}`;
}

/** Copies between two machines, and returns the exit code. `into` demands that the target is a folder. */
async function copyAll(sources: Place[], target: Place, options: Options, output: Output, into: boolean) {
  const { Copy } = await import("../../client/copy/copy.ts");
  const { CopySession: Session } = await import("../../client/copy/session.ts");
  const { note, shown } = output;
  const how = { ...output, signal: new AbortController().signal, waitMs: milliseconds(options.wait) };
  const amongOthers = Boolean(sources[0]?.peer && target.peer);
  const [from, to] = [sources[0]?.peer, target.peer].map((peer) =>
    peer === undefined ? undefined : new Session(clientRemote(home(), peer, { amongOthers }), how),
  );
  let exitCode = 0;

  for (const source of sources) {
    const copy = new Copy((to ?? from) as CopySession, undefined, undefined, options);
    const where = (): string => shown({ ...target, path: copy.target ?? target.path });
    const sayHowToGoOn = (): void =>
      note(goOnWith(shown({ ...source, path: contentsOf(source.path) }), where(), options));
    const interrupted = (): void => {
      if (copy.isFolder && copy.target) sayHowToGoOn();
      // This listener is gone by now, so the signal ends the process as it would have.
      process.kill(process.pid, "SIGINT");
    };
    if (!output.amongMany) process.once("SIGINT", interrupted);
    let failure: unknown;
    try {
      if (from && to) await copy.across(from, source.path, target.path, into);
      else if (to) await copy.up(expandTilde(source.path), target.path, into);
      else await copy.down(source.path, expandTilde(target.path), into);
    } catch (error) {
      const isOffline =
        error instanceof NotConnected && (to && from ? from.reached && !to.reached : !(to ?? from)?.reached);
      if (output.amongMany && isOffline) throw error;
      failure = error;
      note(`postern: ${messageOf(error)}`);
      if (from && !copy.target && codeOf(error) === "call_failed" && /[*?]/.test(source.path))
        note("A peer's path takes no wildcards. Copy the folder, and leave files out with --exclude.");
    } finally {
      process.off("SIGINT", interrupted);
    }
    const failed = failure !== undefined || copy.faults > 0;
    const whole = !failed && !copy.withheld;
    if (!options.quiet && (whole || copy.files > 0)) {
      const files = copy.isFolder ? `${copy.files} ${copy.files === 1 ? "file" : "files"}, ` : "";
      const more = [
        copy.unchanged > 0 && ` ${copy.unchanged} had not changed.`,
        copy.removed > 0 && ` Deleted ${copy.removed}.`,
      ];
      output.done(
        `Copied ${shown(source)} to ${where()} (${files}${amount(copy.bytes)}).${more.filter(Boolean).join("")}`,
      );
    }
    if (whole) continue;
    exitCode = failure instanceof Failure ? failure.exit : 1;
    if (!failed) note("Everything else was copied.");
    else if (copy.isFolder && copy.target) sayHowToGoOn();
    else if (copy.target && codeOf(failure) === "peer_unreachable") {
      note("Run the same command again to go on from where it stopped.");
    }
    if (exitCode !== 1) break;
  }
  return exitCode;
}

/** One copy for each device that `many` names. What comes from a device goes into a folder of its name. */
async function copyMany(many: string, sources: Place[], target: Place, options: Options): Promise<number> {
  const devices = resolveTarget(home(), many);
  const meter = progressMeter(options.quiet ?? false);
  async function copyOn(device: string): Promise<{ code: number; lines: string[] }> {
    const lines: string[] = [];
    const say = (text: string): void => void lines.push(...text.split("\n"));
    // With a placeholder for its name, one device's report can equal another's.
    const spelled = (place: Place): string => {
      if (place.peer) return shown(place.peer === device ? { ...place, peer: "DEVICE" } : place);
      return target.peer ? place.path : place.path.replace(folderOf(device), () => folderOf("DEVICE"));
    };
    const output = { note: say, done: say, progress() {}, shown: spelled, amongMany: true };
    const code = target.peer
      ? await copyAll(sources, { ...target, peer: device }, options, output, sources.length > 1)
      : await copyAll(
          sources.map((source) => ({ ...source, peer: device })),
          { path: folderOf(device) },
          options,
          output,
          true,
        );
    return { code, lines };
  }
  const folderOf = (device: string): string => path.join(linkFreePath(typedPath(target.path)), device, path.sep);

  let ended = 0;
  const outcomes = await fanOut(devices, copyOn, {
    statusOf: ({ code }) => (code === 0 ? "ok" : "failed"),
    parallel: target.peer && sources[0]?.peer ? MAX_PARALLEL.across : MAX_PARALLEL.local,
    onOutcome: () => meter.show(`${++ended} of ${devices.length} devices`, ""),
  });
  meter.clear();
  for (const group of grouped(outcomes)) {
    const lines = group.value?.lines ?? group.error?.message.split("\n") ?? [];
    if (lines.length > 0) printLines([headingOf(group), ...lines]);
  }
  if (!options.quiet || !allSucceeded(outcomes)) warn(summaryOf(outcomes));
  return allSucceeded(outcomes) ? 0 : 1;
}

async function cp(words: string[], options: Options): Promise<void> {
  const sources = words.map((word) => placeOf(word));
  const target = sources.pop();
  if (!target || sources.length === 0 || words.includes("")) {
    throw usage("Give a source and a target, such as: postern cp model.bin gateway:");
  }
  refuseSameNames(sources);
  refuseUnfit(sources, target);
  if (options.delete && sources.length > 1) throw usage("--delete takes one source folder. Copy them one at a time.");
  milliseconds(options.wait);
  const many = [target.peer, sources[0]?.peer].find((peer) => peer && namesMany(peer));
  if (many) {
    process.exitCode = await copyMany(many, sources, target, options);
    return;
  }
  const meter = progressMeter(options.quiet ?? false);
  const done = (line: string): void => {
    meter.clear();
    print(line);
  };
  process.exitCode = await copyAll(sources, target, options, { ...meter, done, shown }, sources.length > 1);
  meter.clear();
}

export function cpCommand(program: Command): void {
  command(
    program,
    "cp <paths...>",
    "Copy files and folders, as scp does. The last path is the target; a peer's is PEER:PATH, or for many @TAG:PATH.",
    "model.onnx jetson:models/\njetson:results .\nmodel.onnx @cameras:models/\njetson:results nas:archive/",
  )
    .option("-r, --recursive", "accepted, as in scp; folders are copied without it too")
    .option("-p, --preserve", "keep files' times and exact modes")
    .option(
      "--exclude <glob>",
      "leave out what matches, as rsync does; give it again for more",
      (glob, all: string[] = []) => [...all, glob],
    )
    .option("--delete", "remove from the target folder what the source lacks")
    .option("-q, --quiet", "print only what goes wrong")
    .option("--wait <time>", "how long to keep trying when the connection is lost", "2m")
    .action(cp);
}
