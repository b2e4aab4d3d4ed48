import type { Command } from "commander";
import { command, JSON_FLAG, operate, show } from "../common.ts";
import { portNumber } from "./serve.ts";

type Options = { port?: number; idle: string; close?: boolean; json?: boolean };

function lines(url: string, validMs: number): string[] {
  const { port } = new URL(url);
  const within = validMs < 120_000 ? `${validMs / 1000} s` : `${Math.floor(validMs / 60_000)} minutes`;
  return [
    url,
    "",
    `The link works once, within ${within}. Whoever opens it is the operator.`,
    `From another machine, first run there: ssh -N -L ${port}:127.0.0.1:${port} USER@THIS-DEVICE`,
  ];
}

export function consoleCommand(program: Command): void {
  command(program, "console", "Open the console, and print a one-time link to it.", "postern console --port 7718")
    .option("--port <port>", "its port on loopback (default: a free one)", portNumber)
    .option("--idle <time>", "shut it when no page has been open for this long", "15m")
    .option("--close", "shut it now, and end every session")
    .option(...JSON_FLAG)
    .action(async (options: Options) => {
      if (options.close) {
        const closed = await operate("consoleClose", {});
        return show(options, { closed }, () => [closed ? "The console is shut." : "The console was not open."]);
      }
      const { url, validMs } = await operate("consoleOpen", { port: options.port, idle: options.idle });
      show(options, { url }, () => lines(url, validMs));
    });
}
