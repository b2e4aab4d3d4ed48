// Installs, describes and removes the systemd unit of a home. It runs in the CLI's process, never in the service.
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { ConfigFile } from "../../home/config/config.ts";
import type { Home } from "../../home/home.ts";
import { readProtection } from "../../home/keeper.ts";
import { connectToService } from "../../home/lock.ts";
import { runProgram } from "../../host/program.ts";
import {
  describeState,
  faultOf,
  hasSystemd,
  logCommand,
  stateOf,
  systemctl,
  type Unit,
  type UnitState,
} from "../../host/systemd.ts";
import { findUnit, installedUnits, newUnit, type UnitFile, unitText } from "../../host/unit-file.ts";
import { attempt, Failure, usage } from "../../lib/errors.ts";
import { makeFolder, removeFile, writeAtomic } from "../../lib/fs/files.ts";
import { type Account, accountOf, isGuest, isRoot, ownerOf } from "../../lib/fs/owner.ts";
import { quoted } from "../../lib/text.ts";
import { keyDropIn, updateKeyDropIn } from "./unit-key.ts";

const TIMEOUT_MS = 60_000;

export const KEYCHAIN_WAITS =
  "The keychain holds the secrets' key, so after a boot callers are refused until you log in, and under a system " +
  "unit for good. To start unattended: postern secret protect --with systemd-creds";

/** systemd starts the service without the shell's environment. These may hold a password, so they are not copied. */
const UNCOPIED_VARIABLES = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NODE_EXTRA_CA_CERTS"];

export interface InstallOptions {
  /** Default: a system unit for root, and a user unit for anyone else. */
  system?: boolean;
  /** The user that a system unit runs as. Default: the home's owner. */
  runAs?: string;
}

export const bundlePath = (): string => fileURLToPath(import.meta.url);

export const installedUnit = (home: Home): UnitFile | undefined =>
  process.platform === "linux" ? findUnit(home.dir, ownerOf(home.dir)) : undefined;

/** A systemctl command line for the operator to run. */
export const systemctlLine = ({ name, user }: Unit, verb: string): string =>
  `${user ? "systemctl --user" : "sudo systemctl"} ${verb} ${name}`;

/** By full paths, since sudo's PATH holds no version manager. */
export const sudoLine = (home: Home, words: string): string =>
  `sudo ${[process.execPath, bundlePath(), "--home", home.dir].map(quoted).join(" ")} ${words}`;

export function namedAccount(name: string): Account {
  const account = accountOf(name);
  if (account) return account;
  throw usage(`There is no user ${name}. Make one with: sudo useradd --system --create-home ${quoted(name)}`);
}

/** The unit that `installService` would write. */
export function planService(home: Home, { system, runAs }: InstallOptions = {}) {
  const owner = runAs === undefined ? ownerOf(home.dir) : namedAccount(runAs);
  const present = findUnit(home.dir, owner);
  const user = !(system || runAs !== undefined || (present ? !present.user : isRoot()));
  const unit = present?.user === user ? present : newUnit(home.dir, owner, user);
  const text = unitText(unit, { node: process.execPath, bundle: bundlePath(), home: home.dir }, owner);
  return { unit, present, owner, text };
}

/** Writes the unit, enables it and starts it afresh. Resolves once the service answers on its control socket. */
export async function installService(home: Home, options: InstallOptions = {}) {
  if (!hasSystemd()) {
    throw usage("This machine does not run systemd. Have its own init, or a terminal, run: postern serve");
  }
  const { unit, present, owner, text } = planService(home, options);
  refuseUnmanaged(home, unit, owner, "service install");
  if (present && present !== unit) {
    throw usage(`${present.file} already serves this home. First run: postern service uninstall`);
  }
  if (!unit.user) await checkRunnable(home, owner);
  // Refuses a broken or lost config. A home that has none yet gets it when the service first starts.
  if ([home.certs("device.key"), home.config("postern.jsonc")].some((file) => fs.existsSync(file)))
    new ConfigFile(home);
  if ((await isServing(home)) && !(present && (await stateOf(present))?.pid)) {
    throw usage(`A postern that was started by hand is serving ${home.dir}. Stop it, then install the service.`);
  }
  await manage(unit, "show", "--property=Version");

  if (!fs.existsSync(home.dir)) {
    fs.mkdirSync(path.dirname(home.dir), { recursive: true });
    makeFolder(home.dir);
    fs.lchownSync(home.dir, owner.uid, owner.gid);
  }
  writeAtomic(unit.file, text);
  fs.chmodSync(unit.file, 0o644);
  await updateKeyDropIn(home, unit, owner.uid);
  await manage(unit, "daemon-reload");
  await manage(unit, "enable", unit.name);
  await systemctl(unit, "restart", unit.name);
  await untilServing(home, unit);
  return { ...unit, runAs: owner.name, warnings: await warningsAbout(home, unit, owner) };
}

/** Stops the service and removes its unit, if it has one. The home stays. */
export async function uninstallService(home: Home): Promise<UnitFile | undefined> {
  const unit = installedUnit(home);
  if (!unit) return undefined;
  refuseUnmanaged(home, unit, ownerOf(home.dir), "service uninstall");
  await manage(unit, "disable", "--now", unit.name);
  fs.rmSync(unit.file);
  removeFile(keyDropIn(unit));
  await manage(unit, "daemon-reload");
  await systemctl(unit, "reset-failed", unit.name);
  return unit;
}

/** The system unit of a home that root operates for another user, who cannot use the system's credentials. */
export function guestUnit(home: Home): UnitFile | undefined {
  const unit = isGuest(home.dir) ? installedUnit(home) : undefined;
  return unit?.user ? undefined : unit;
}

/** After a change to the secrets' protection: a unit gets a credential only as it starts. Returns whether it restarted. */
export async function applyKeyToUnit(home: Home, unit: UnitFile): Promise<boolean> {
  if (!(await updateKeyDropIn(home, unit, ownerOf(home.dir).uid))) return false;
  await manage(unit, "daemon-reload");
  if ((await stateOf(unit))?.active === "inactive") return false;
  await systemctl(unit, "restart", unit.name);
  await untilServing(home, unit);
  return true;
}

export async function isServing(home: Home): Promise<boolean> {
  return Boolean((await connectToService(home))?.destroy());
}

function refuseUnmanaged(home: Home, unit: Unit, owner: Account, words: string): void {
  if (!unit.user && !isRoot()) throw usage(`A system unit needs root. Run: ${sudoLine(home, words)}`);
  if (unit.user && owner.uid !== process.getuid?.()) {
    throw usage(`The user unit for ${home.dir} is ${owner.name}'s. Run this as ${owner.name}.`);
  }
}

async function checkRunnable(home: Home, { name, uid, gid }: Account): Promise<void> {
  if (fs.existsSync(home.dir) && fs.statSync(home.dir).uid !== uid) {
    throw usage(
      `${home.dir} does not belong to ${name}. Give another --home, or move it where ${name} can reach it and run: ` +
        `sudo chown -R ${name}: ${quoted(home.dir)}`,
    );
  }
  const options = { timeoutMs: TIMEOUT_MS, uid, gid, cwd: "/" };
  if ((await runProgram([process.execPath, bundlePath(), "--version"], options)).fault) {
    throw usage(
      `${name} cannot run ${process.execPath} with ${bundlePath()}. ` +
        "Install Node and postern where every user can read them, such as under /usr/local.",
    );
  }
}

async function manage(unit: Unit, ...args: string[]): Promise<void> {
  const ran = await systemctl(unit, ...args);
  if (!ran.fault) return;
  const advice =
    unit.user && /connect to .*bus/.test(ran.stderr)
      ? " This user has no systemd running, as after su. Start one for good with: sudo loginctl enable-linger $USER"
      : "";
  throw new Failure("systemd_failed", `systemd refused (${faultOf(ran)}).${advice}`);
}

/** A unit that waits for its automatic restart is "activating" too, but it has failed. */
const hasFailed = ({ active, sub }: UnitState): boolean =>
  active === "failed" || active === "inactive" || sub.startsWith("auto-restart");

/** Resolves once the service answers on its control socket. A start that is only slow is left to go on. */
export async function untilServing(home: Home, unit: Unit, timeoutMs = TIMEOUT_MS): Promise<void> {
  for (const deadline = performance.now() + timeoutMs; ; await sleep(100)) {
    if (await isServing(home)) return;
    const state = await stateOf(unit);
    if (state && hasFailed(state)) break;
    if (performance.now() < deadline) continue;
    throw new Failure(
      "service_starting",
      `${unit.name} is installed, and is still starting after ${timeoutMs / 1000} s. It has not been stopped. ` +
        "See whether it serves with: postern status",
    );
  }
  const { stdout } = await runProgram([...logCommand(unit, 8), "--quiet", "--output=cat"], { timeoutMs: TIMEOUT_MS });
  throw new Failure(
    "service_failed",
    `${unit.name} is installed but did not start.${stdout ? ` Its log ends:\n${stdout}` : " "}` +
      "systemd keeps trying, so it starts once that is mended. To look further: postern doctor",
  );
}

async function warningsAbout(home: Home, unit: Unit, { name, uid }: Account): Promise<string[]> {
  const warnings: string[] = [];
  if (unit.user) {
    const { fault } = await runProgram(["loginctl", "--no-ask-password", "enable-linger"], { timeoutMs: TIMEOUT_MS });
    if (fault && !lingers(name)) warnings.push(`It stops when you log out. Run: sudo loginctl enable-linger ${name}`);
  }
  if (attempt(() => readProtection(home))?.keeper === "keychain") warnings.push(KEYCHAIN_WAITS);
  if (uid === 0) warnings.push("It runs as root. A user of its own is safer: postern service install --run-as NAME");
  const variables = UNCOPIED_VARIABLES.filter((variable) => process.env[variable]).join(", ");
  if (variables) {
    warnings.push(`It does not get this shell's ${variables}. Add Environment= with: ${systemctlLine(unit, "edit")}`);
  }
  return warnings;
}

/** Whether a user's own systemd starts at boot and outlives their logins. */
export const lingers = (name: string): boolean => fs.existsSync(`/var/lib/systemd/linger/${name}`);

interface UnitStatus extends UnitFile {
  /** Absent if systemd does not answer. */
  state?: UnitState;
}

/** Undefined if no unit serves the home. */
export async function unitStatus(home: Home): Promise<UnitStatus | undefined> {
  const unit = installedUnit(home);
  // Root would be asking its own systemd about another user's unit.
  return unit && { ...unit, state: unit.user && isGuest(home.dir) ? undefined : await stateOf(unit) };
}

export function describeUnit(unit: UnitStatus | undefined): string {
  if (!unit) return "No unit is installed. Install one with: postern service install";
  const { name, user, state } = unit;
  const said = state
    ? `${describeState(state)}${state.enabled ? "" : ", not enabled"}`
    : "its systemd cannot be asked from here";
  return `${name} (${user ? "user" : "system"} unit): ${said}`;
}

/** For an operator who has probably named the wrong home, as happens under sudo. */
export function otherHomes(home: Home): string | undefined {
  const [other] = installedUnits(ownerOf(home.dir)).filter((found) => found.home !== home.dir);
  return other && `${other.unit.name} serves another home. For that one, add: --home ${quoted(other.home)}`;
}
