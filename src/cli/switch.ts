import { Argument, type Command } from "commander";
import { command, operate, print } from "./common.ts";

export function switchCommand(program: Command): void {
  command(
    program,
    "switch",
    "Kill or restore a tool, a connector, a caller or all. Off also ends running work.",
    "postern switch off all",
  )
    .addArgument(new Argument("<state>").choices(["off", "on"]))
    .argument("<target>", "a name, or all")
    .action(async (state: string, typed: string) => {
      const { target, off } = await operate("switch", { target: typed, on: state === "on" });
      const others = off.filter((other) => other !== target);
      print(`${target} is ${state}.`, ...(others.length > 0 ? [`Still off: ${others.join(", ")}`] : []));
    });
}
