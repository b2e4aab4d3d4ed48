// The host's units: finding, listing and restarting them.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../lib/errors.ts";
import { ownName } from "../lib/fs/owner.ts";
import { within } from "../lib/paths.ts";
import { quoted } from "../lib/text.ts";
import { runProgram } from "./program.ts";
import { describeState, faultOf, hasSystemd, stateOf, systemctl, type Unit, type UnitState } from "./systemd.ts";

/** Editors give up on a call that is silent for much longer. */
const RESTART_MS = 20_000;
/** systemd calls a plain service active as soon as it is forked. One with a bad config dies within moments. */
const OBSERVE_MS = 2000;

export const NO_SYSTEMD = "This host does not run systemd, so it has no units.";

export interface LoadedUnit extends Unit {
  state: UnitState;
}

/** Looks among the system's units, and then among the user units of the service's user. */
export async function findNamed(name: string): Promise<LoadedUnit> {
  if (!hasSystemd()) throw new Failure("systemd_missing", NO_SYSTEMD);
  for (const user of [false, true]) {
    const state = await stateOf({ name, user });
    if (!state && !user) throw new Failure("systemd_failed", "systemd does not answer. The operator can check D-Bus.");
    if (!state || state.load === "not-found") continue;
    if (state.id === name) return { name, user, state };
    // Its log, its label and polkit all go by the other name.
    throw new Failure("unit_alias", `${name} is only another name for ${state.id}. Grant and use that one.`);
  }
  throw new Failure("unit_unknown", `There is no unit ${name} on this host. Check the name.`);
}

/** An instance's name may be an address, a user or a path. */
export const withoutInstance = (name: string): string => name.replace(/@.*\./, "@*.");

/** The system's services, failed ones first. No description: that of a transient unit is its command line. */
export async function serviceRows(): Promise<string[][]> {
  if (!hasSystemd()) throw new Failure("systemd_missing", NO_SYSTEMD);
  const ran = await systemctl({}, "list-units", "--type=service", "--plain", "--no-legend", "--full");
  if (ran.fault) throw new Failure("systemd_failed", `systemd does not list its units (${faultOf(ran)}).`);
  const rows = ran.stdout.split("\n").flatMap((line) => {
    const [name, , active, sub] = line.trim().split(/ +/);
    return name ? [[name, `${active} (${sub})`]] : [];
  });
  const isActive = ([, state]: string[]): number => Number(state?.startsWith("active"));
  return rows.sort((a, b) => isActive(a) - isActive(b));
}

function containsThisProcess({ cgroup }: UnitState): boolean {
  const own = fs.readFileSync("/proc/self/cgroup", "utf8").matchAll(/^\d+:(?:name=systemd)?:(.*)$/gm);
  return cgroup !== "" && [...own].some(([, path = ""]) => within(cgroup, path));
}

async function polkitRemedy(name: string): Promise<string> {
  const { fault, stdout } = await runProgram(["pkaction", "--version"], { timeoutMs: RESTART_MS });
  const [user, unit] = [ownName(), name].map((text) => JSON.stringify(text));
  const rule =
    'polkit.addRule(function (action, subject) { if (action.id == "org.freedesktop.systemd1.manage-units" && ' +
    `subject.user == ${user} && action.lookup("unit") == ${unit} && ` +
    '["restart", "reset-failed"].indexOf(action.lookup("verb")) >= 0) return polkit.Result.YES; });';
  const file = `/etc/polkit-1/rules.d/50-postern-${ownName()}-${name}.rules`;
  const write = `printf '%s\\n' ${quoted(rule)} | sudo tee ${quoted(file)}`;
  if (/ 0\.10[0-5]\b/.test(stdout)) {
    return `This polkit is too old for a rule about one unit. Upgrade it, or make ${name} a user unit of ${ownName()}.`;
  }
  return `The operator can allow just that with: ${fault ? "sudo apt install polkitd && " : ""}${write}`;
}

/** Why this process cannot restart a unit, if it cannot. Nothing is restarted. */
export async function restartObstacle(unit: LoadedUnit): Promise<{ text: string; remedy: string } | undefined> {
  const { name, state } = unit;
  if (containsThisProcess(state)) {
    const text = `postern itself runs in ${name}. A restart would end every caller's work, and might lock them out.`;
    return { text, remedy: "The operator restarts it on the device." };
  }
  if (state.load === "masked") return { text: `${name} is masked.`, remedy: `Run: sudo systemctl unmask ${name}` };
  if (unit.user) return undefined;
  // A dry run, since only root can query polkit about one unit. systemd checks authorisation first, and then rejects
  // the job, because the mode "isolate" is valid only for starting.
  const ran = await systemctl(unit, "restart", "--job-mode=isolate", "--", name);
  if (!/authentication required|access denied/i.test(ran.stderr)) return undefined;
  return { text: `${ownName()} may not restart ${name}.`, remedy: await polkitRemedy(name) };
}

async function stateAfterRestart(unit: Unit): Promise<UnitState> {
  const state = await stateOf(unit);
  if (state) return state;
  const why = `systemd was told to restart ${unit.name}, and now does not answer, so the outcome is not known.`;
  throw new Failure("systemd_failed", `${why} Look with host_read.`);
}

/** Restarts a unit and watches it for a moment. `ok` says that it came up and stayed up, or ran to its end. */
export async function restart(unit: LoadedUnit, signal: AbortSignal): Promise<{ ok: boolean; text: string }> {
  const { name } = unit;
  // A crash loop uses up the unit's starts, and systemd would refuse this one too.
  await systemctl(unit, "reset-failed", "--", name);
  signal.throwIfAborted();
  const timeout = sleep(RESTART_MS, undefined, { ref: false });
  const ran = await Promise.race([systemctl(unit, "restart", "--", name), timeout]);
  const first = await stateAfterRestart(unit);
  if (!ran) {
    const next = "It is not known yet whether it will come up. Do not restart it again: host_read shows how it ends.";
    return { ok: false, text: `${name} is still restarting: ${describeState(first)}. ${next}` };
  }
  let state = first;
  const steady = (): boolean => state.active === "active" && state.pid === first.pid;
  for (const end = performance.now() + OBSERVE_MS; steady() && performance.now() < end; ) {
    await sleep(200, undefined, { signal });
    state = await stateAfterRestart(unit);
  }
  const ok = !ran.fault && (steady() || (state.active === "inactive" && state.result === "success"));
  const how = ran.fault ? `did not restart (${faultOf(ran).split("\n")[0]})` : ok ? "was restarted" : "did not stay up";
  return { ok, text: `${name} ${how}: ${describeState(state)}.` };
}
