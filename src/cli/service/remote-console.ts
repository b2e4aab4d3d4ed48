// The console for remote devices. This process serves the page on its own loopback, and signs each action.
import type { ActionDeps } from "../../console/changes.ts";
import { consoleDoor } from "../../console/door.ts";
import { fleetConsole } from "../../console/fleet/fleet.ts";
import { headField, readPlace } from "../../home/fleet.ts";
import { attempt, Failure, usage } from "../../lib/errors.ts";
import type { Channel } from "../../operator/action.ts";
import { actions } from "../../operator/console.ts";
import { peopleNames } from "../../operator/fleet/changes.ts";
import type { Operate } from "../../peers/operator.ts";
import { devicesOf } from "../../peers/targets.ts";
import { adviceFields } from "../../protocol/operator.ts";
import { home, operate } from "../common.ts";
import type { RemoteRun } from "../context.ts";
import { removeEverywhere } from "../fleet.ts";
import { advisedOn, operatorAt } from "../on.ts";
import { openApproverKey } from "../prompt.ts";

type Options = { port?: number; idle: string };

/** Resolves with the link once the port is open. `closed` resolves when the console is shut or has been idle. */
async function open({ perform, remote }: Omit<ActionDeps, "record">, options: Options) {
  let onClose = (): void => {};
  const closed = new Promise<void>((resolve) => {
    onClose = resolve;
  });
  const door = consoleDoor({
    remote,
    perform: (action, ...rest) => (action === "consoleClose" ? door.close("console") : perform(action, ...rest)),
    async record(action) {
      if (action === "console close") onClose();
    },
  });
  return { ...(await actions.consoleOpen({ console: async () => door }, options)), closed };
}

async function performOn(name: string, operate: Operate, action: string, input: unknown, { emit, signal }: Channel) {
  const options = { emit: action === "changesWatch" ? emit : undefined, signal, via: "console" as const };
  const output = await advisedOn(name, operate(action, input, options));
  return JSON.parse(JSON.stringify(output ?? null, adviceFields(name)));
}

export async function openRemoteConsole({ name, operate }: RemoteRun, options: Options) {
  // This asks for the passphrase, and shows a refusal here rather than in the browser.
  await operate("status", {}, { via: "console" });
  const perform: ActionDeps["perform"] = (action, input, channel) => performOn(name, operate, action, input, channel);
  return open({ perform, remote: { target: name } }, options);
}

/** As `fleet remove`, for a person only. */
const removePerson = (name: string, seen: number) =>
  removeEverywhere(
    name,
    (entries) => operate("fleetPublish", { entries, toDevices: true }),
    ({ log }) => {
      if (log.seq !== seen)
        throw new Failure("fleet_changed", `The fleet has changed since you saw it, so ${name} was not removed.`);
      if (!peopleNames(log.state).includes(name)) throw usage(`No person in the fleet is named "${name}".`);
    },
  );

export async function openFleetConsole(target: string, options: Options) {
  const ended = new AbortController();
  const fleet = fleetConsole(
    {
      devices: () => devicesOf(home(), target),
      operatorAt,
      status: (only) => operate("fleetStatus", { only }),
      head() {
        const place = attempt(() => readPlace(home()));
        return place?.member?.kind === "person" ? headField(place) : undefined;
      },
      remove: removePerson,
    },
    ended.signal,
  );
  await openApproverKey();
  const perform: ActionDeps["perform"] = async (action, input, channel, on = "") =>
    action === "changesWatch"
      ? fleet.watch(channel)
      : performOn(on, fleet.operatorFor(on, action), action, input, channel);
  const opened = await open({ perform, remote: { target, fleet: fleet.actions } }, options);
  return { ...opened, closed: opened.closed.then(() => ended.abort()) };
}
