import { buffer } from "node:stream/consumers";
import type { Command } from "commander";
import { initHome, loadIdentity } from "../../home/home.ts";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { decodeText } from "../../lib/fs/files.ts";
import { decodeInvitation, type Invitation } from "../../protocol/invitation.ts";
import { routeOf } from "../../protocol/route.ts";
import { listed, type Permissions } from "../../trust/grant.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { approverKeyToEnrol } from "../approvals/key.ts";
import { command, home, JSON_FLAG, operate, show, warn } from "../common.ts";
import { permissionLines } from "../grant-flags.ts";
import { howToServe, offerService } from "./invite.ts";

export function joinCommand(program: Command): void {
  command(
    program,
    "join <invitation...>",
    "Pair with the device that made an invitation. Give - to read it from stdin. Runs init if needed.",
    "postern join postern1.eyJuYW1l… --name gateway",
  )
    .option("--name <name>", "what to call that device here (default: what it calls itself)")
    .option("--hub", "dial out to that device, so that callers reach this one through it")
    .option(...JSON_FLAG)
    .action(async (words: string[], options: { name?: string; hub?: boolean; json?: boolean }) => {
      const invitation = decodeInvitation(words[0] === "-" ? decodeText(await buffer(process.stdin)) : words.join(""));
      const { hub } = options;
      if (hub && !invitation.url) throw usage("That device is itself only behind a hub, so it cannot be one.");
      initHome(home());
      const name = await operate("joinName", {
        name: options.name,
        offered: invitation.name,
        key: invitation.key,
        hub,
      });
      const self = loadIdentity(home());
      const { approver } = invitation;
      const second = approver && (await approverKeyToEnrol());
      const { join } = await import("../../peers/pairing.ts");
      const { device, welcome } = await join(self, invitation, second).catch((error) => {
        throw withTunnelAdvice(error, invitation);
      });
      const serving = await operate("joined", { name, key: device.key, route: routeOf(device), hub, approver });

      const { powers } = welcome;
      const next = hub ? "postern invite laptop --role coder --write DIR" : `postern connect EDITOR --peer ${name}`;
      show(options, { name, fingerprint: device.key.kid, knownAs: welcome.name, powers }, () => [
        `Paired with ${name}, which knows this device as ${welcome.name}.`,
        `Fingerprint of ${name}: ${device.key.kid}`,
        `Fingerprint of ${welcome.name}: ${self.jwk.kid}`,
        ...(approver ? [`Answer its waiting calls with: postern approvals --watch`] : []),
        ...(powers
          ? ["There it holds:", ...permissionLines(powers as Partial<Permissions>), `Next: ${next}`]
          : [`It holds nothing there until the operator runs: postern grant ${welcome.name} FLAGS`]),
      ]);
      if (hub && !listed((powers as Partial<Permissions> | undefined)?.tools ?? [], "hub_link"))
        warn(
          `Warning: ${name} will not carry this device until it runs: postern grant ${welcome.name} ${powers ? "--add " : ""}--role carried`,
        );
      if (!hub || serving) return;
      if (options.json || !process.stdin.isTTY || !(await offerService())) warn(howToServe(program));
    });
}

function withTunnelAdvice(error: unknown, { url, hubs }: Invitation): unknown {
  const local = !hubs && url && isLoopback(new URL(url).hostname);
  if (!local || !["peer_unreachable", "invitation_unknown"].includes(codeOf(error) ?? "")) return error;
  const { port } = new URL(url);
  const advice = `The invitation holds only a loopback address. From another machine, first run: ssh -N -L ${port}:127.0.0.1:${port} USER@DEVICE`;
  return new Failure("peer_unreachable", `${messageOf(error)}\n${advice}`, 3);
}
