// A device's side of an upgrade: it takes a signed bundle, runs it on trial, and keeps it once it has proved healthy.
// The version before and the version after each answer some of these, so their inputs and outputs can only be added to.
import crypto from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { gunzipSync } from "node:zlib";
import type { ConfigFile } from "../home/config/config.ts";
import type { FleetStore } from "../home/fleet.ts";
import type { Home } from "../home/home.ts";
import { FORMAT, holdFormat } from "../home/stored.ts";
import { ownKeys } from "../home/successions.ts";
import { bundleFile, changeUpgrades, digestOf, readUpgrades } from "../home/upgrades.ts";
import { runProgram } from "../host/program.ts";
import type { Journal } from "../journal/journal.ts";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { writeAtomic } from "../lib/fs/files.ts";
import { Mutex } from "../lib/mutex.ts";
import { clip, oneLine } from "../lib/text.ts";
import { isValidRelease, MAX_BUNDLE_BYTES, type Release, releaseSchema } from "../protocol/release.ts";
import { VERSION } from "../protocol/version.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import type { Identity } from "../trust/keys.ts";
import type { Changed } from "./action.ts";

/** A new version must stay up this long after it is first reached. */
const SETTLE_MS = 3000;
const VERSION_TIMEOUT_MS = 30_000;

/** The bundle that serves. */
export interface Launched {
  /** The path of the bundle that is installed on the machine, which may be this one. */
  installed: string;
  onTrial: boolean;
  /** Undefined if its file has changed since it started. */
  sha256(): string | undefined;
  /** Stops the service, and starts what the record of upgrades names. */
  restart(): void;
}

interface UpgradeDeps {
  home: Home;
  identity: Identity;
  config: ConfigFile;
  fleet: FleetStore;
  journal: Journal;
  sandbox: Sandbox;
  changed: Changed;
  /** Only a service has it. */
  launched?: Launched;
  stopping?: AbortSignal;
}

const mutex = new Mutex();

const refused = (why: string): Failure => new Failure("upgrade_refused", `${why} Nothing was changed.`);

function launchedOf({ launched }: UpgradeDeps): Launched {
  if (launched) return launched;
  throw refused("This device is not serving as usual, so it cannot be upgraded. See why with: postern doctor.");
}

function checkedRelease({ home, identity, fleet }: UpgradeDeps, given: unknown): Release {
  const release = releaseSchema.safeParse(given).data;
  if (!release) throw refused("This device cannot read the release.");
  if (!fleet.place?.obeys || release.fleet !== fleet.place.id) throw refused("This device is not in that fleet.");
  if (!fleet.isWhole || !fleet.log.state.isOperator(release.by) || !isValidRelease(release))
    throw refused("The release is not signed by an operator of the fleet.");
  if (!ownKeys(home, identity.jwk).some(({ x }) => x === release.target))
    throw refused("The release is for another device.");
  const { serial, trial } = readUpgrades(home);
  if (release.serial <= serial) throw refused(`The release has the number ${release.serial}, and ${serial} was taken.`);
  if (trial) throw refused(`An upgrade to ${trial.version} is under way. Try again once it has ended.`);
  return release;
}

function unpacked(packed: string, { sha256 }: Release): Buffer {
  const bundle = attempt(() => gunzipSync(Buffer.from(packed, "base64"), { maxOutputLength: MAX_BUNDLE_BYTES }));
  if (bundle && crypto.hash("sha256", bundle) === sha256) return bundle;
  throw refused("The bundle does not have the SHA-256 that was signed.");
}

/** A file that this machine's Node cannot even load is found before the service stops for it. */
async function versionOf(file: string): Promise<string> {
  const { fault, stdout, stderr } = await runProgram([process.execPath, file, "--version"], {
    timeoutMs: VERSION_TIMEOUT_MS,
  });
  const version = /^\d+\.\d+\.\d+[\w.+-]{0,40}$/.exec(stdout.trim())?.[0];
  if (version && !fault) return version;
  const said = /^\w*Error\b.*/m.exec(stderr)?.[0] ?? fault ?? "it prints no version";
  throw refused(`The file does not start as postern on Node ${process.versions.node} (${oneLine(clip(said, 200))}).`);
}

async function faultOf({ config, sandbox, journal }: UpgradeDeps, hadSandbox: boolean): Promise<string | undefined> {
  config.refresh();
  const lost = hadSandbox && (await sandbox.unavailable());
  if (config.fault || lost) return config.fault ?? `It has no sandbox. ${lost}`;
  const record = { kind: "service", event: "health check" } as const;
  return journal.append(record).then(() => undefined, messageOf);
}

export const actions = {
  upgradeStatus(deps: UpgradeDeps) {
    const [launched, { serial, trial, failure }] = [launchedOf(deps), readUpgrades(deps.home)];
    const stage = launched.onTrial ? "trial" : trial ? "restarting" : "settled";
    return { version: VERSION, sha256: launched.sha256(), serial, stage, failure } as const;
  },

  /** `bundle` is gzip, in base64. The service restarts once this has answered. */
  upgradeStart: (deps: UpgradeDeps, input: { release: Release; bundle: string }) =>
    mutex.run(async () => {
      const [{ home }, launched, release] = [deps, launchedOf(deps), checkedRelease(deps, input.release)];
      const [{ serial, sha256 }, bundle] = [release, unpacked(input.bundle, release)];
      changeUpgrades(home, { serial, failure: undefined });
      try {
        writeAtomic(bundleFile(home, release), bundle);
        const version = await versionOf(bundleFile(home, release));
        const sandbox = !(await deps.sandbox.unavailable());
        changeUpgrades(home, { trial: { sha256, version, ms: release.trialMs, format: FORMAT, sandbox } });
        await deps.changed("upgrade start", { from: VERSION, to: version, sha256, serial });
      } catch (error) {
        changeUpgrades(home, { failure: messageOf(error) });
        throw error;
      }
      launched.restart();
    }),

  /** That this arrives shows that the operator can reach the new version. `fault` is what the operator found wrong. */
  upgradeEnd: (deps: UpgradeDeps, { serial, fault: found }: { serial: number; fault?: string }) =>
    mutex.run(async () => {
      const [{ home }, launched] = [deps, launchedOf(deps)];
      const { trial, serial: last } = readUpgrades(home);
      if (!launched.onTrial || !trial || serial !== last) throw refused("That upgrade is not on trial here.");
      const { sha256, version } = trial;
      if (!found) await sleep(SETTLE_MS, undefined, { signal: deps.stopping });
      const fault = found ?? (await faultOf(deps, trial.sandbox));
      deps.stopping?.throwIfAborted();
      if (fault) {
        changeUpgrades(home, { trial: undefined, failure: `postern ${version} is not healthy. ${clip(fault, 500)}` });
        return launched.restart();
      }
      changeUpgrades(home, { trial: undefined, current: { sha256, version, replaces: digestOf(launched.installed) } });
      launched.onTrial = false;
      holdFormat(undefined);
      await deps.changed("upgrade", { to: version, sha256, serial });
    }),
};
