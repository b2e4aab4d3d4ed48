import { type Command, InvalidArgumentError } from "commander";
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
      const stopping = new Promise((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
      initHome(home());
      const { startService } = await import("../../device/service.ts");
      const { device, stop } = await startService(home(), flags);
      process.on("unhandledRejection", (error) => log("error", stackOf(error)));
      process.on("uncaughtException", (error) => {
        log("error", stackOf(error));
        process.exit(1);
      });
      const admitted = device.pins.all().filter(({ grant }) => grant).length;
      print(`listening on ${device.url}`);
      const greet = device.config.current.log === "json" ? (line: string) => log("info", line) : print;
      greet(`key ${device.identity.jwk.kid}`);
      greet(
        admitted > 0
          ? `Peers with a grant: ${admitted}. Watch them with: postern journal --follow`
          : "Nobody is admitted yet. Next: postern invite laptop --role reader --read DIR",
      );
      await stopping;
      await stop();
      process.exit(0);
    });

  program
    .command("deputy", { hidden: true })
    .action(async () => (await import("../../device/operate.ts")).actAsDeputy(home()));
}
