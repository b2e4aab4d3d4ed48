import type { Command } from "commander";
import { command, JSON_FLAG, operate, show } from "../common.ts";
import { typedTime } from "./time.ts";

const NOTICEABLE_MS = 60_000;

export function clockCommands(program: Command): void {
  const clock = command(program, "clock", "Show device time, by which grants expire.", "postern clock")
    .option(...JSON_FLAG)
    .action(async (options) =>
      show(options, await operate("clockShow", {}), ({ device, system }) => [
        `Device time:  ${device}`,
        `System clock: ${system}`,
        ...(Date.parse(device) - Date.parse(system) > NOTICEABLE_MS
          ? ["Device time never runs backward by itself. If the system clock is right, run: postern clock set"]
          : []),
      ]),
    );

  command(clock, "set [time]", "Set device time, by default to the system clock.", "postern clock set")
    .option(...JSON_FLAG)
    .action(async (typed: string | undefined, _, self: Command) => {
      const time = typed === undefined ? undefined : typedTime(typed, "");
      show(self.optsWithGlobals(), await operate("clockSet", { time }), ({ before, device, grants }) => [
        `Device time is ${device}. It was ${before}.`,
        ...(grants.length > 0 ? ["Check these grants, whose expiry goes by it:"] : []),
        ...grants.map(({ name, expires }) => `  ${name} until ${expires}`),
      ]);
    });
}
