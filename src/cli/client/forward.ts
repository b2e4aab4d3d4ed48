import net from "node:net";
import type { Command } from "commander";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { command, home, print, warn } from "../common.ts";

function portsOf(typed: string): { local: number; port: number } {
  const [, first, second] = /^(?:(\d+):)?(\d+)$/.exec(typed) ?? [];
  const [local, port] = [Number(first ?? second), Number(second)];
  if (local <= 65535 && port >= 1 && port <= 65535) return { local, port };
  throw usage(`"${typed}" is not PORT or LOCAL:PORT, such as 3000 or 8080:3000. A LOCAL of 0 picks a free port.`);
}

export function forwardCommand(program: Command): void {
  command(
    program,
    "forward <peer> <[local:]port>",
    "Serve a port of your sandbox on a peer, or a granted port of the peer itself, on this machine's loopback.",
    "gateway 3000\ngateway 8080:80",
  ).action(async (peer: string, typed: string) => {
    const { local, port } = portsOf(typed);
    const [{ Forward }, { listenOn }] = await Promise.all([
      import("../../client/forward.ts"),
      import("../../doors/http/listener.ts"),
    ]);
    const forward = new Forward(home(), peer, port, warn);
    const server = net.createServer({ allowHalfOpen: true, noDelay: true }, (socket) => forward.carry(socket));
    const bound = await listenOn(server, local, "127.0.0.1").catch((error) => {
      const next = `Give another local port, or 0 for a free one: postern forward ${peer} 0:${port}`;
      throw new Failure("listen_failed", `Cannot listen on 127.0.0.1:${local} (${codeOf(error)}). ${next}`, 2);
    });
    try {
      await forward.open();
      print(`listening on 127.0.0.1:${bound.port}`);
      warn(`It leads to port ${port} of ${forward.to === "sandbox" ? "your sandbox on " : ""}${peer}. Ctrl-C ends it.`);
      await forward.keepOpen().catch((error) => {
        const exit = error instanceof Failure ? error.exit : 1;
        throw new Failure(
          "forward_ended",
          `The forward has ended. ${messageOf(error).replace("\nNothing was run.", "")}`,
          exit,
        );
      });
    } finally {
      server.close();
    }
  });
}
