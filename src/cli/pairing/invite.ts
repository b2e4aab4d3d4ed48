import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { initHome } from "../../home/home.ts";
import { hasSystemd } from "../../host/systemd.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { quoted } from "../../lib/text.ts";
import { approverName } from "../../operator/pairing/approver.ts";
import type { Invited } from "../../operator/pairing/invitations.ts";
import { addressesOf, type Route } from "../../protocol/route.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { command, home, JSON_FLAG, operate, print, show, warn } from "../common.ts";
import { grantFlagsOf, permissionLines, withGrantFlags } from "../grant-flags.ts";
import { offerHistories } from "../labels.ts";
import { promptLine } from "../prompt.ts";

type Options = GrantFlags & { listen?: string; valid: string; approver?: true; json?: boolean; home?: string };

export function inviteCommand(program: Command): void {
  withGrantFlags(
    command(
      program,
      "invite <name>",
      "Make a one-line invitation. The device that joins with it is pinned under this name, with this grant.",
      "postern invite laptop --listen 0.0.0.0 --role coder --write ~/app",
    ).option("--listen <address>", "open this device there with TLS, such as 0.0.0.0 or 0.0.0.0:7717"),
  )
    .option("--approver", "also enrol a second key of that device, under a passphrase, to approve calls with")
    .option("--valid <time>", "how long the invitation can be used", "1h")
    .option(...JSON_FLAG)
    .action(async (name: string, options: Options) => {
      initHome(home());
      const { listen, valid, approver } = options;
      const invited = await operate("invite", { name, listen, valid, approver, flags: grantFlagsOf(options) });
      const attended = !options.json && process.stdin.isTTY && process.stdout.isTTY;
      const serving = invited.serving || (attended && (await offerService()));
      show(options, { invitation: invited.invitation, fingerprint: invited.kid }, () => lines(name, options, invited));
      for (const warning of invited.warnings) warn(`Warning: ${warning}`);
      await offerHistories(invited.powers, options);
      if (!serving) warn(howToServe(program));
      else if (attended) await waitForJoin(name, invited.id);
    });
}

function lines(
  name: string,
  { valid, approver }: Options,
  { invitation, device, kid, route, powers, offline }: Invited,
): string[] {
  return [
    `On ${name}, within ${valid}, run:`,
    "",
    `  postern join ${powers?.tools.includes("hub_link") ? "--hub " : ""}${invitation}`,
    "",
    "It works once, for whoever has it, so send it privately.",
    ...(powers ? [`${name} will hold:`, ...permissionLines({ ...powers, expires: undefined })] : []),
    ...(approver ? [`Its second key, ${approverName(name)}, will answer the calls that wait for approval here.`] : []),
    `Addresses: ${addressesOf(route).join(", ")}`,
    `Fingerprint of ${device}: ${kid}`,
    ...loopbackAdvice(route, offline),
  ];
}

function loopbackAdvice({ url, hubs }: Route, offline: boolean): string[] {
  if (hubs || !url || !isLoopback(new URL(url).hostname)) return [];
  if (offline) {
    return [
      "",
      "This device has no network address now, so the invitation works only on this machine.",
      "Connect it to a network, then invite again. On a network with only IPv6, add --listen ::",
    ];
  }
  const { port } = new URL(url);
  return [
    "",
    "This device listens on loopback only. To join from another machine, do one of these:",
    `  Tunnel from that machine first:  ssh -N -L ${port}:127.0.0.1:${port} USER@THIS-DEVICE`,
    "  Open this device with TLS:       invite again with --listen 0.0.0.0",
    "  Behind NAT, use a hub:           on the hub, postern invite NAME --listen 0.0.0.0 --role carried",
  ];
}

export function howToServe(program: Command): string {
  const postern = program.opts().home ? `postern --home ${quoted(home().dir)}` : "postern";
  const install = hasSystemd() ? `${postern} service install\nOr, in a terminal: ` : "";
  return `Nothing is serving yet. Start it with: ${install}${postern} serve`;
}

/** Returns whether the service runs now. */
export async function offerService(): Promise<boolean> {
  if (!hasSystemd()) return false;
  if (!/^(y|yes)?$/i.test((await promptLine("Nothing is serving. Install and start the service? [Y/n] ")).trim())) {
    return false;
  }
  try {
    const { name, warnings } = await (await import("../../operator/service/service.ts")).installService(home());
    print(`${name} is serving.`, "");
    for (const warning of warnings) warn(`Warning: ${warning}`);
    return true;
  } catch (error) {
    warn(`The service was not started. ${messageOf(error)}`);
    return false;
  }
}

async function waitForJoin(name: string, id: string): Promise<void> {
  print("", `Waiting for ${name}. Ctrl-C stops waiting, and the invitation stays good.`);
  for (; ; await sleep(500)) {
    const { open, usedBy } = await operate("invitationState", { id });
    if (usedBy) return print(`${name} has joined.`, `Fingerprint of ${name}: ${usedBy}`);
    if (!open) throw new Failure("invitation_expired", "The invitation has expired, or was withdrawn. Make another.");
  }
}
