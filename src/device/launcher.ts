// Decides which bundle serves, and watches a new one until it has proved healthy.
//
// An upgrade leaves the installed bundle alone. That one loads the home's current bundle into its own process. For a
// trial, the process that was serving stops, starts the new bundle as its child, and starts the old one if that fails.
import { spawn } from "node:child_process";
import fs from "node:fs";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { Home } from "../home/home.ts";
import { holdFormat } from "../home/stored.ts";
import { bundleFile, changeUpgrades, digestOf, readUpgrades, type Upgrades } from "../home/upgrades.ts";
import { attempt, messageOf } from "../lib/errors.ts";
import { becomeOwner } from "../lib/fs/owner.ts";
import { stampOf } from "../lib/fs/part-file.ts";
import { log } from "../lib/log.ts";
import { oneLine } from "../lib/text.ts";
import type { Launched } from "../operator/upgrade.ts";

/** With this exit code a child asks for whatever the record now names. Like the variable, it can never change. */
export const RESTART_CODE = 75;
/** Tells a bundle that it has been chosen, and holds the path of the installed one. */
const INSTALLED = "POSTERN_INSTALLED";
/** How long a version that is given up may take to stop. */
const STOP_TIMEOUT_MS = 10_000;
const MAX_LAST_WORDS = 300;

/** The home's current bundle, unless it is damaged, or another postern has been installed since. */
function currentFile(home: Home, installed: string): string | undefined {
  const { current } = readUpgrades(home);
  if (!current || current.replaces !== digestOf(installed)) return undefined;
  if (digestOf(bundleFile(home, current)) === current.sha256) return bundleFile(home, current);
  log("warn", `The bundle of postern ${current.version} is damaged, so the installed one runs. Upgrade again.`);
  return undefined;
}

/** Whether a start of this postern would serve an upgrade's bundle in its place. */
export const isUpgraded = (home: Home): boolean => !!attempt(() => currentFile(home, fileURLToPath(import.meta.url)));

/** Hands this process over to the home's current bundle, if there is one to run. Returns whether it has. */
export async function handOver(home: Home): Promise<boolean> {
  if (process.env[INSTALLED]) return false;
  const installed = fileURLToPath(import.meta.url);
  let file: string | undefined;
  try {
    file = currentFile(home, installed);
  } catch (error) {
    log("warn", `The installed postern runs. ${messageOf(error)}`);
  }
  if (!file) return false;
  // The home's owner can write that file, so root must not run it as root.
  becomeOwner(home.dir);
  process.env[INSTALLED] = installed;
  await import(pathToFileURL(file).href);
  return true;
}

/** The bundle that serves in this process. */
export class Launch implements Launched {
  readonly #file = fileURLToPath(import.meta.url);
  readonly #stamp = stampOf(fs.statSync(this.#file));
  readonly installed = process.env[INSTALLED] ?? this.#file;
  /** Another postern has started this process, and starts the next. */
  readonly isChild = INSTALLED in process.env && process.connected === true;
  onTrial: boolean;
  restart = (): void => {};
  /** Resolves when the service is to stop, so that what the record names can start. */
  readonly restarting = new Promise<void>((resolve) => {
    this.restart = resolve;
  });

  constructor(private readonly home: Home) {
    // Hooks and host commands inherit the environment, and may start a postern of their own.
    delete process.env[INSTALLED];
    const { trial } = (this.isChild && attempt(() => readUpgrades(home))) || {};
    this.onTrial = trial !== undefined && bundleFile(home, trial) === this.#file;
    holdFormat(this.onTrial ? trial?.format : undefined);
  }

  sha256(): string | undefined {
    const now = fs.statSync(this.#file, { throwIfNoEntry: false });
    return stampOf(now) === this.#stamp ? digestOf(this.#file) : undefined;
  }

  /** Call it with the home's lock held. Nobody watches a trial that a power cut or a stop has interrupted. */
  dropInterruptedTrial(): void {
    const { trial } = attempt(() => readUpgrades(this.home)) ?? {};
    if (trial && !this.onTrial) giveUp(this.home, trial, "was stopped before it had proved healthy.");
  }

  /** Runs the service as a child, and again after each upgrade or failed trial. Resolves with its last exit code. */
  async supervise(args: string[], stopping: AbortSignal): Promise<number> {
    const { home, installed } = this;
    let givenUp = false;
    while (!stopping.aborted) {
      const { serial, trial: staged } = readUpgrades(home);
      const trial = givenUp ? undefined : staged;
      const file = trial ? bundleFile(home, trial) : (currentFile(home, installed) ?? installed);
      const isUnproven = (): boolean => {
        const now = attempt(() => readUpgrades(home));
        return trial !== undefined && (!now || (now.serial === serial && now.trial !== undefined));
      };
      const env = { ...process.env, [INSTALLED]: installed };
      const { code, why, late } = await runChild([file, ...args], env, stopping, trial?.ms, isUnproven);
      givenUp = isUnproven();
      if (trial && givenUp && !stopping.aborted) giveUp(home, trial, why);
      else if (code !== RESTART_CODE && !late) return code;
    }
    return 0;
  }
}

/** The old version must come back even if the disk is full. */
function giveUp(home: Home, { version }: NonNullable<Upgrades["trial"]>, why: string): void {
  const failure = `postern ${version} ${why}`;
  log("warn", `The version before the upgrade runs again: ${failure}`);
  attempt(() => changeUpgrades(home, { trial: undefined, failure }));
}

/** Ends the child after `trialMs` if it is still unproven. `why` says how it ended. */
function runChild(
  args: string[],
  env: NodeJS.ProcessEnv,
  stopping: AbortSignal,
  trialMs: number | undefined,
  isUnproven: () => boolean,
): Promise<{ code: number; why: string; late: boolean }> {
  // The child stops when the channel closes, so it does not outlive a parent that is killed.
  const child = spawn(process.execPath, [...process.execArgv, ...args], {
    env,
    stdio: ["ignore", "inherit", "pipe", "ipc"],
  });
  let [lastWords, late] = ["", false];
  child.stderr?.on("data", (chunk: Buffer) => {
    process.stderr.write(chunk);
    lastWords = (lastWords + chunk).slice(-MAX_LAST_WORDS);
  });
  const timers: NodeJS.Timeout[] = [];
  const stop = (): void => {
    child.kill("SIGTERM");
    timers.push(setTimeout(() => child.kill("SIGKILL"), STOP_TIMEOUT_MS));
  };
  const check = (): void => {
    late = isUnproven();
    if (late) stop();
  };
  if (trialMs) timers.push(setTimeout(check, trialMs));
  stopping.addEventListener("abort", stop);
  return new Promise((resolve) => {
    const end = (code: number, how: string): void => {
      for (const timer of timers) clearTimeout(timer);
      stopping.removeEventListener("abort", stop);
      const why = late ? `had not proved healthy after ${Number(trialMs) / 1000} s` : `ended with ${how}`;
      resolve({ code, late, why: lastWords ? `${why}. Its log ends: ${oneLine(lastWords.trim())}` : `${why}.` });
    };
    child.on("error", (error) => end(1, messageOf(error)));
    child.on("exit", (code, signal) => end(code ?? 1, signal ?? `exit code ${code}`));
  });
}
