import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { type Command, InvalidArgumentError } from "commander";
import { type Home, homeAt } from "../../home/home.ts";
import { isRoot } from "../../lib/fs/owner.ts";
import { quoted } from "../../lib/text.ts";
import type { InstallOptions } from "../../operator/service/service.ts";
import { command, exitWith, home, JSON_FLAG, operate, print, printContent, show, warn, warnAll } from "../common.ts";
import { remoteRun } from "../context.ts";

const load = () => import("../../operator/service/service.ts");

function count(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a number of lines.");
}

export function serviceCommands(program: Command): void {
  const service = command(program, "service", "Keep this device served, under systemd.", "install");

  /** The home to serve. If none is named, it is that of `runAs`, or of sudo's user when root has none. */
  async function served(runAs?: string): Promise<Home> {
    if (isRoot() && !fs.existsSync(home().dir)) runAs ??= process.env.SUDO_USER;
    if (runAs === undefined || program.opts().home || process.env.POSTERN_HOME) return home();
    return homeAt(`${(await load()).namedAccount(runAs).folder}/.postern`);
  }

  service
    .command("install")
    .description("Write a hardened unit, enable it and start it. Run it again after moving Node or postern.")
    .addHelpText("after", "\nExample:\n  sudo postern service install --run-as postern")
    .option("--system", "a system unit (default: that for root, else a user unit)")
    .option("--run-as <user>", "the user that a system unit runs as (default: the home's owner)")
    .option("--print", "show the unit and change nothing")
    .action(async (options: InstallOptions & { print?: boolean }) => {
      const { installService, planService } = await load();
      const target = await served(options.runAs);
      // If that home does not exist yet, it is made for sudo's user and not for root.
      if (target.dir !== home().dir) options.runAs ??= process.env.SUDO_USER;
      if (options.print) return void process.stdout.write(planService(target, options).text);
      const { name, file, runAs, warnings } = await installService(target, options);
      const flag = target.dir === home().dir ? "" : ` --home ${quoted(target.dir)}`;
      print(`${name} is serving ${target.dir} as ${runAs}.`, `Its unit is ${file}.`, `Next: postern${flag} doctor`);
      warnAll(warnings);
    });

  command(service, "uninstall", "Stop the service and remove its unit. The home stays.").action(async () => {
    const target = await served();
    const unit = await (await load()).uninstallService(target);
    print(unit ? `Removed ${unit.file}. ${target.dir} is as it was.` : `No unit serves ${target.dir}.`);
  });

  command(service, "status", "Show the unit's state. Exits 1 unless it is active.")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const { describeUnit, unitStatus } = await load();
      const status = await (remoteRun() ? operate("unitStatus", {}) : unitStatus(await served()));
      show(options, status ?? null, () => [describeUnit(status), ...(status ? [status.file] : [])]);
      if (status?.state?.active !== "active") exitWith(1);
    });

  command(service, "logs", "Show the service's own log. Calls are in the journal.", "--follow")
    .option("-n, --lines <count>", "how many of the last lines", count, 100)
    .option("-f, --follow", "keep showing new lines")
    .action(async ({ lines, follow }: { lines: number; follow?: boolean }) => {
      if (remoteRun()) {
        const said = await operate("unitLogs", { lines, follow }, (text) => printContent(String(text)));
        return said ? warn(said) : undefined;
      }
      const { serviceLogCommand } = await import("../../operator/service/unit.ts");
      const [journalctl = "", ...args] = serviceLogCommand(await served(), { lines, follow });
      const child = spawn(journalctl, args, { stdio: "inherit" });
      process.on("SIGTERM", () => child.kill());
      process.exitCode = (await once(child, "exit"))[0] ? 1 : 0;
    });
}
