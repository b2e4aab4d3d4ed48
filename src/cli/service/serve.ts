import { once } from "node:events";
import { type Command, InvalidArgumentError } from "commander";
import { handOver, Launch, RESTART_CODE } from "../../device/launcher.ts";
import { initHome } from "../../home/home.ts";
import { log } from "../../lib/log.ts";
import { stackOf } from "../../lib/stack.ts";
import { command, home, print } from "../common.ts";

export function portNumber(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65535) return Number(text);
  throw new InvalidArgumentError("A port is a number from 0 to 65535.");
}

export function serveCommand(program: Command): void {
  command(program, "serve", "Serve this device. Runs init if needed.", "--port 7717")
    .option("--host <host>", "the address to listen on (default: 127.0.0.1)")
    .option("--port <port>", "the port; 0 picks a free one (default: 7717)", portNumber)
    .action(async (flags: { host?: string; port?: number }) => {
      if (await handOver(home())) return;
      const [launch, ending] = [new Launch(home()), new AbortController()];
      const stopping = once(ending.signal, "abort");
      for (const event of ["SIGTERM", "SIGINT", ...(launch.isChild ? ["disconnect"] : [])])
        process.on(event, () => ending.abort());
      initHome(home());
      const { startService } = await import("../../device/service.ts");
      const { device, stop } = await startService(home(), flags, launch);
      launch.dropInterruptedTrial();
      process.on("unhandledRejection", (error) => log("error", stackOf(error)));
      process.on("uncaughtException", (error) => {
        log("error", stackOf(error));
        process.exit(1);
      });
      const admitted = device.pins.all().filter(({ grant }) => grant).length;
      print(`listening on ${device.url}`);
      const greet = device.config.current.log === "json" ? (line: string) => log("info", line) : print;
      greet(`key ${device.identity.jwk.kid}`);
      const next = device.invitations.all().some((issued) => device.invitations.isOpen(issued))
        ? "An invitation is open, and waits for: postern join"
        : "Next: postern invite laptop --role reader --read DIR";
      greet(
        admitted > 0
          ? `Peers with a grant: ${admitted}. Watch them with: postern journal --follow`
          : `Nobody is admitted yet. ${next}`,
      );
      await Promise.race([stopping, launch.restarting]);
      // The next version listens where this one does, also after --port 0.
      const listening: Record<string, unknown> = { ...device.network?.listening() };
      const again = Object.keys(flags).flatMap((flag) => [`--${flag}`, `${listening[flag]}`]);
      await stop();
      if (ending.signal.aborted || launch.isChild) process.exit(ending.signal.aborted ? 0 : RESTART_CODE);
      process.exit(await launch.supervise(["--home", home().dir, "serve", ...again], ending.signal));
    });

  program
    .command("deputy", { hidden: true })
    .action(async () => (await import("../../device/operate.ts")).actAsDeputy(home()));
}
