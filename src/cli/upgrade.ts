// `postern fleet upgrade`: brings a bundle to one device, and then to the others in waves.
import crypto from "node:crypto";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import type { Command } from "commander";
import { promptly } from "../client/mcp-client.ts";
import { FleetStore } from "../home/fleet.ts";
import { readPeer } from "../home/pins.ts";
import { milliseconds } from "../lib/duration.ts";
import { attempt, codeOf, Failure, messageOf, usage } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { KeyedMutex } from "../lib/mutex.ts";
import { quoted } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import type { InputOf, OutputOf } from "../operator/actions.ts";
import { fanOut, grouped, headingOf, type Outcome } from "../peers/fan-out.ts";
import type { Operate } from "../peers/operator.ts";
import { remoteNamed } from "../peers/remote.ts";
import { resolveTarget } from "../peers/targets.ts";
import { MAX_BUNDLE_BYTES, MAX_PACKED_BYTES, signRelease, TRIAL_MS } from "../protocol/release.ts";
import { command, exitWith, home, JSON_FLAG, operate, print, show, warn } from "./common.ts";
import { operatorAt } from "./on.ts";
import { openApproverKey } from "./prompt.ts";

/** Waves have 1, 4, 16 and then this many devices. */
const MAX_WAVE = 64;
/** More at once would share a slow uplink until none arrives in time. */
const MAX_UPLOADS = 4;
const TIMEOUT_MS = { ask: 20_000, upload: 180_000 };
const POLL_MS = 500;
/** Beyond its trial, how long a device has to stop, and to come back on its old version. */
const RETURN_MS = 60_000;

type Status = OutputOf<"upgradeStatus">;
type Action = "upgradeStatus" | "upgradeStart" | "upgradeEnd";

interface Bundle {
  sha256: string;
  packed: string;
}

function readBundle(typed: string): Bundle {
  const stat = attempt(() => fs.statSync(typedPath(typed)));
  if (!stat?.isFile()) throw usage(`There is no file ${typed}. Give the new version's postern.mjs.`);
  const bytes = stat.size <= MAX_BUNDLE_BYTES ? fs.readFileSync(typedPath(typed)) : undefined;
  const packed = bytes && gzipSync(bytes);
  if (bytes && packed && packed.length <= MAX_PACKED_BYTES)
    return { sha256: crypto.hash("sha256", bytes), packed: packed.toString("base64") };
  const limit = `${MAX_BUNDLE_BYTES >> 20} MiB, or ${MAX_PACKED_BYTES >> 20} MiB compressed`;
  throw usage(`${typed} is over ${limit}. Give the new version's postern.mjs.`);
}

/** One device, as an upgrade sees it. */
class Target {
  readonly #operate: Operate;

  constructor(readonly name: string) {
    this.#operate = operatorAt(name);
  }

  ask<Name extends Action>(action: Name, input: InputOf<Name>, ms = TIMEOUT_MS.ask): Promise<OutputOf<Name>> {
    return withTimeout(ms, undefined, (signal) =>
      this.#operate(action, input, { signal }).catch((error) => {
        if (!signal.aborted) throw error;
        throw new Failure(
          action === "upgradeStatus" ? "peer_unreachable" : "outcome_unknown",
          `${this.name} did not answer in time.`,
          3,
        );
      }),
    ) as Promise<OutputOf<Name>>;
  }

  status(): Promise<Status> {
    return this.ask("upgradeStatus", {} as never);
  }

  /** Why this machine's editors would get no tools there, if they would not. */
  async callFault(): Promise<string | undefined> {
    const list = async (): Promise<undefined> =>
      void (await promptly(remoteNamed(home(), this.name), "tools/list", TIMEOUT_MS.ask));
    return list()
      .catch(list)
      .catch((error) => `It no longer lists its tools. ${messageOf(error)}`);
  }

  /** Follows a release from the restart on, and resolves with the status once it is kept. */
  async follow(serial: number, sha256: string, trialMs: number, wasCallable: boolean): Promise<Status> {
    let trouble = "";
    const note = (error: unknown): undefined => {
      trouble = messageOf(error);
    };
    for (const deadline = performance.now() + trialMs + RETURN_MS; performance.now() < deadline; await sleep(POLL_MS)) {
      const now = await this.status().catch(note);
      if (now?.serial === serial && now.stage === "trial") {
        const fault = wasCallable ? await this.callFault() : undefined;
        await this.ask("upgradeEnd", { serial, fault }).catch(note);
      }
      if (now?.stage !== "settled") continue;
      if (now.serial === serial && now.sha256 === sha256) return now;
      const why = now.serial === serial ? now.failure : "The bundle did not arrive.";
      // Without a failure, it is still checking a bundle whose answer was lost.
      if (why) throw new Failure("upgrade_failed", `${why}\nIt runs ${now.version} again.`);
    }
    const next = "A version that has not proved healthy is given up by the device itself. See: postern fleet status";
    throw new Failure("upgrade_failed", `It has not come back. ${trouble}\n${next}`);
  }
}

/** A hub's restart cuts off the devices behind it, so each hub goes alone, after all the others. */
export function wavesOf(devices: string[], isHub: (name: string) => boolean): string[][] {
  const [waves, left] = [[] as string[][], devices.filter((name) => !isHub(name))];
  for (let size = 1; left.length > 0; size = Math.min(4 * size, MAX_WAVE)) waves.push(left.splice(0, size));
  return [...waves, ...devices.filter(isHub).map((name) => [name])];
}

async function upgrade(file: string, options: { to: string; wait: string; json?: boolean }): Promise<void> {
  const [{ sha256, packed }, trialMs] = [readBundle(file), milliseconds(options.wait)];
  if (trialMs < TRIAL_MS.min || trialMs > TRIAL_MS.max) throw usage("--wait takes from 10s to 1h.");
  await operate("fleetSync", {});
  const { log, place } = new FleetStore(home());
  const { id: fleet, state } = log;
  if (!state.present().some(({ key, operator }) => key === place?.member?.key && operator))
    throw usage("Only an operator upgrades the fleet, and this machine is none. `postern fleet status` lists them.");
  const devices = resolveTarget(home(), options.to);
  warn(`${file} has the SHA-256 ${sha256}.`);
  const operator = await openApproverKey();

  const uploads = new KeyedMutex();
  let turn = 0;
  async function upgradeOne(name: string): Promise<string> {
    const target = new Target(name);
    const wasCallable = !(await target.callFault());
    const [before, serial] = await uploads.run(String(turn++ % MAX_UPLOADS), async () => {
      const status = await target.status();
      const body = { fleet, target: readPeer(home(), name).key.x, sha256, serial: status.serial + 1, trialMs };
      await target
        .ask("upgradeStart", { release: signRelease(operator, body), bundle: packed }, TIMEOUT_MS.upload)
        .catch((error) => (codeOf(error) === "outcome_unknown" ? undefined : Promise.reject(error)));
      return [status, body.serial] as const;
    });
    const after = await target.follow(serial, sha256, trialMs, wasCallable);
    return `Upgraded from ${before.version} to ${after.version}.`;
  }

  const outcomes = new Map<string, Outcome<string>>();
  function report(ended: Outcome<string>[]): void {
    for (const outcome of ended) outcomes.set(outcome.device, outcome);
    for (const group of options.json ? [] : grouped(ended))
      print(headingOf(group), ...(group.value ?? group.error?.message ?? "").split("\n"));
  }

  const survey = await fanOut(devices, async (name) => {
    const now = await new Target(name).status();
    return now.sha256 === sha256 && now.stage === "settled" ? `Runs this bundle already (${now.version}).` : "";
  });
  report(survey.filter(({ value }) => value !== ""));
  const isHub = (name: string): boolean => state.hubs.some(({ key }) => key === readPeer(home(), name).fleet?.key);
  const waves = wavesOf(
    devices.filter((name) => !outcomes.has(name)),
    isHub,
  );
  for (const [index, wave] of waves.entries()) {
    warn(`Wave ${index + 1} of ${waves.length}: ${wave.join(",")}`);
    const ended = await fanOut(wave, upgradeOne);
    report(ended);
    if (ended.some(({ status }) => status !== "ok")) break;
  }

  const all = devices.map((device) => {
    const { status = "skipped", value, error } = outcomes.get(device) ?? {};
    return { device, status, result: value, error };
  });
  const having = (wanted: string): string[] => all.flatMap(({ device, status }) => (status === wanted ? device : []));
  const lists = Object.entries({ failed: "Failed", offline: "Offline", skipped: "Halted before" });
  show(options, all, () => [
    `${having("ok").length} of ${all.length} run this bundle.`,
    ...lists.flatMap(([status, words]) => (having(status).length > 0 ? `${words}: ${having(status).join(",")}` : [])),
  ]);
  if (having("ok").length === all.length) return;
  warn(
    `Once that is mended, this goes on with the rest: postern fleet upgrade ${quoted(file)} --to ${quoted(options.to)}`,
  );
  exitWith(1);
}

export function upgradeCommand(fleet: Command): void {
  const description = "Sign a new postern.mjs, and bring it to one device and then to the others in waves.";
  command(fleet, "upgrade <file>", description, "postern.mjs --to @lab")
    .option("--to <target>", "the devices: a name, @TAG, @all, or a list", "@all")
    .option("--wait <time>", "how long a device has to prove healthy, before it returns to its old version", "60s")
    .option(...JSON_FLAG)
    .action(upgrade);
}
