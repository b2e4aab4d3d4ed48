// `--on TARGET`: runs a command's handler once for each device, with `operate` sent to that device.
import { Command } from "commander";
import { attempt, codeOf, messageOf } from "../lib/errors.ts";
import {
  allSucceeded,
  fanOut,
  grouped,
  headingOf,
  type Outcome,
  type Status,
  statusOfError,
  summaryOf,
} from "../peers/fan-out.ts";
import type { Operate } from "../peers/operator.ts";
import { namesMany, resolveTarget } from "../peers/targets.ts";
import { adviceOn, DeviceFailure } from "../protocol/operator.ts";
import { EACH_DEVICE, failed, jsonText, warn, write } from "./common.ts";
import { globalFlags, ownHome, type RemoteRun, withRemoteRun } from "./context.ts";

type Handler = Parameters<Command["action"]>[0];
type Flags = { json?: boolean; follow?: boolean };

/** Every command is of this class, so none can ignore --on. */
export class TargetedCommand extends Command {
  override createCommand(name?: string): Command {
    return new TargetedCommand(name);
  }

  override action(handler: Handler): this {
    return super.action(async (...args) => {
      const run = async (): Promise<void> => handler.apply(this, args);
      const { on } = globalFlags;
      if (on === undefined || selfTargeting.get(this)?.()) return run();
      const devices = resolveTarget(ownHome(), on);
      return namesMany(on) ? runOnMany(devices, run, this.optsWithGlobals()) : runOnOne(devices[0] as string, run);
    });
  }
}

const selfTargeting = new WeakMap<Command, () => boolean>();

/** Marks a command that runs once, and reads `globalFlags.on` itself. */
export function readsTarget(command: Command, when = (): boolean => true): Command {
  selfTargeting.set(command, when);
  return command;
}

/** Performs actions on a device with this machine's passphrase key. The first action of a command asks for that. */
export function operatorAt(name: string): Operate {
  let operate: Operate | undefined;
  return async (...action) => {
    const key = await (await import("./prompt.ts")).openApproverKey();
    operate ??= (await import("../peers/operator.ts")).operateOn(ownHome(), name, key);
    return operate(...action);
  };
}

/** For an action outside a command's run on that device: puts --on into the advice of its failure. */
export const advisedOn = <T>(name: string, acting: Promise<T>): Promise<T> =>
  acting.catch((error) => {
    if (error instanceof DeviceFailure) error.message = adviceOn(error.message, name);
    throw error;
  });

async function runOnOne(name: string, command: () => Promise<void>): Promise<void> {
  const run: RemoteRun = { name, operate: operatorAt(name), exitCode: 0 };
  await withRemoteRun(run, () => command().catch(failed));
  process.exitCode ||= run.exitCode;
}

interface Printed {
  status: Status;
  stdout: string;
  stderr: string;
  error?: Outcome<never>["error"];
}

/** Puts a target in the advice of collected output. */
const naming = (target: string, text: string): string => text.replaceAll(`--on ${EACH_DEVICE} `, `--on ${target} `);

/** Output that never ends cannot be grouped, so each of its lines names the device. */
function writeLive(device: string, stream: "stdout" | "stderr", text: string, json = false): void {
  const named = (line: string): string =>
    json && stream === "stdout" ? jsonText({ device, ...JSON.parse(line) }) : `${device}: ${line}`;
  for (const line of naming(device, text).split("\n")) if (line) process[stream].write(`${named(line)}\n`);
}

/** A command prints one JSON value, or one in each line. */
const jsonIn = (stdout: string): unknown =>
  attempt(() => JSON.parse(stdout)) ?? attempt(() => JSON.parse(`[${stdout.trim().replaceAll("\n", ",")}]`)) ?? stdout;

function jsonOf({ device, status, value }: Outcome<Printed>): object {
  const { error, ...printed } = value as Printed;
  const [stdout, stderr] = [naming(device, printed.stdout), naming(device, printed.stderr)];
  return {
    device,
    status,
    result: stdout ? jsonIn(stdout) : undefined,
    error,
    stderr: (!error && stderr) || undefined,
  };
}

async function runOnMany(devices: string[], command: () => Promise<void>, { json, follow }: Flags): Promise<void> {
  async function runOn(name: string): Promise<Printed> {
    const printed: Printed = { status: "ok", stdout: "", stderr: "" };
    const operate = operatorAt(name);
    const run: RemoteRun = {
      name,
      operate: (action, input, options) => operate(action, input, { ...options, amongOthers: true }),
      exitCode: 0,
      write(stream, text) {
        if (follow) writeLive(name, stream, text, json);
        else printed[stream] += text;
      },
    };
    await withRemoteRun(run, () =>
      command().catch((error) => {
        printed.status = statusOfError(error);
        printed.error = { code: codeOf(error) ?? "failed", message: messageOf(error) };
        failed(error);
      }),
    );
    return run.exitCode !== 0 && printed.status === "ok" ? { ...printed, status: "failed" } : printed;
  }

  const parallel = follow ? devices.length : undefined;
  const outcomes = await fanOut(devices, runOn, { statusOf: ({ status }) => status, parallel });
  if (json && !follow) write("stdout", `${jsonText(outcomes.map(jsonOf), 2)}\n`);
  for (const group of json || follow ? [] : grouped(outcomes)) {
    const { stdout, stderr } = group.value as Printed;
    write("stdout", `${headingOf(group)}\n${naming(group.devices.join(), stdout)}`);
    write("stderr", naming(group.devices.join(), stderr));
  }
  if (allSucceeded(outcomes)) return;
  warn(summaryOf(outcomes));
  process.exitCode = 1;
}
