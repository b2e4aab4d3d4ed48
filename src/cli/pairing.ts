import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import { initHome, loadIdentity } from "../home/home.ts";
import { hasSystemd } from "../host/systemd.ts";
import { codeOf, Failure, messageOf, usage } from "../lib/errors.ts";
import { quoted } from "../lib/text.ts";
import { approverName } from "../operator/pairing/approver.ts";
import type { Invited } from "../operator/pairing/invitations.ts";
import { decodeInvitation, type Invitation } from "../protocol/invitation.ts";
import { addressesOf, type Route, routeOf } from "../protocol/route.ts";
import { listed, type Permissions } from "../trust/grant.ts";
import { isLoopback } from "../trust/hosts.ts";
import { readStdin } from "./arguments.ts";
import { command, home, isAttended, JSON_FLAG, operate, print, show, warn, warnAll } from "./common.ts";
import { remoteRun } from "./context.ts";
import { joinFleet } from "./fleet.ts";
import { grantFlagsOf, permissionLines, withGrantFlags } from "./grant-flags.ts";
import { deviceKey } from "./identity.ts";
import { offerHistories } from "./labels.ts";
import { approverKeyToEnrol, promptLine } from "./prompt.ts";

type Options = GrantFlags & {
  listen?: string;
  valid: string;
  approver?: true;
  operator?: true;
  withdraw?: boolean;
  json?: boolean;
  home?: string;
};

export function pairingCommands(program: Command): void {
  withGrantFlags(
    command(
      program,
      "invite <name>",
      "Make a one-line invitation. The device that joins with it is pinned under this name, with this grant.",
      "laptop --listen 0.0.0.0 --role coder --write ~/app\nlaptop --withdraw",
    ).option("--listen <address>", "open this device there with TLS, such as 0.0.0.0 or 0.0.0.0:7717"),
  )
    .option("--approver", "also enrol a second key of that device, under a passphrase, to approve calls with")
    .option("--operator", "as --approver, and that key may also run the operator's commands here, with --on")
    .option("--valid <time>", "how long the invitation can be used", "1h")
    .option("--withdraw", "end the open invitation for that name. A peer that is pinned stays")
    .option(...JSON_FLAG)
    .action(async (name: string, options: Options) => {
      if (options.withdraw) {
        await operate("invitationWithdraw", { name });
        return show(options, { name }, () => [`The invitation for ${name} is withdrawn.`]);
      }
      if (!remoteRun()) initHome(home());
      const { listen, valid, approver, operator } = options;
      const invited = await operate("invite", {
        name,
        listen,
        valid,
        approver,
        operator,
        flags: grantFlagsOf(options),
      });
      const attended = !options.json && isAttended();
      const serving = invited.serving || (attended && (await offerService()));
      show(options, { invitation: invited.invitation, fingerprint: invited.kid }, () =>
        invitationLines(name, options, invited),
      );
      warnAll(invited.warnings);
      await offerHistories(invited.powers, options);
      if (!serving) warn(howToServe(program));
      else if (attended) await waitForJoin(name, invited.id);
    });

  command(
    program,
    "join <invitation...>",
    "Pair with the device that made an invitation. Give - to read it from stdin. Runs init if needed.",
    "postern1.eyJuYW1l… --name gateway",
  )
    .option("--name <name>", "what to call that device here (default: what it calls itself); in a fleet, this one")
    .option("--listen <address>", "in a fleet: also open this device there with TLS, such as 0.0.0.0")
    .option("--hub", "dial out to that device, so that callers reach this one through it")
    .option(...JSON_FLAG)
    .action(async (words: string[], options: { name?: string; listen?: string; hub?: boolean; json?: boolean }) => {
      const invitation = decodeInvitation(words[0] === "-" ? await readStdin() : words.join(""));
      const { hub } = options;
      if (invitation.fleet?.role === "recovery")
        throw usage("That is a fleet's recovery key. Use it with: postern fleet recover FILE");
      if (invitation.fleet)
        return void ((await joinFleet(invitation, options)) && (await seeToService(program, options)));
      if (options.listen !== undefined)
        throw usage("--listen is for a fleet's invitation. Here, give it to `postern invite`.");
      if (hub && !invitation.url) throw usage("That device is itself only behind a hub, so it cannot be one.");
      if (!remoteRun()) initHome(home());
      else if (invitation.approver) throw usage("That invitation enrols a passphrase key, so join without --on.");
      const name = await operate("joinName", {
        name: options.name,
        offered: invitation.name,
        key: invitation.key,
        hub,
      });
      const self = await deviceKey();
      const { approver } = invitation;
      const { device, welcome } = await sendJoin(invitation).catch((error) => {
        throw withTunnelAdvice(error, invitation);
      });
      const { operator } = welcome;
      const serving = await operate("joined", {
        name,
        knownAs: welcome.name,
        key: device.key,
        route: routeOf(device),
        hub,
        approver,
        operator,
      });

      const { powers } = welcome;
      const on = operator ? ` --on ${name}` : "";
      const next = hub ? "postern invite laptop --role coder --write DIR" : `postern connect EDITOR --peer ${name}`;
      show(options, { name, fingerprint: device.key.kid, knownAs: welcome.name, powers }, () => [
        `Paired with ${name}, which knows this device as ${welcome.name}.`,
        `Fingerprint of ${name}: ${device.key.kid}`,
        `Fingerprint of ${welcome.name}: ${self.kid}`,
        ...(approver ? [`Answer its waiting calls with: postern approvals --watch`] : []),
        ...(operator ? [`Operate it from here, as in: postern --on ${name} status`] : []),
        ...(powers
          ? ["There it holds:", ...permissionLines(powers as Partial<Permissions>), `Next: ${next}`]
          : [`It holds nothing there until the operator runs: postern${on} grant ${welcome.name} FLAGS`]),
      ]);
      if (hub && !listed((powers as Partial<Permissions> | undefined)?.tools ?? [], "hub_link"))
        warn(
          `Warning: ${name} will not carry this device until it runs: postern grant ${welcome.name} ${powers ? "--add " : ""}--role carried`,
        );
      if (hub && !serving) await seeToService(program, options);
    });
}

async function sendJoin(invitation: Invitation) {
  if (remoteRun()) return operate("joinSend", { invitation });
  const second = invitation.approver && (await approverKeyToEnrol());
  return (await import("../peers/pairing.ts")).join(loadIdentity(home()), invitation, second);
}

async function seeToService(program: Command, { json }: { json?: boolean }): Promise<void> {
  if (json || !process.stdin.isTTY || !(await offerService())) warn(howToServe(program));
}

function invitationLines(
  name: string,
  { valid, approver, operator }: Options,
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
    ...(operator ? [`Its second key, ${approverName(name)}, will be an operator here until it is revoked.`] : []),
    `Addresses: ${addressesOf(route).join(", ")}`,
    `Fingerprint of ${device}: ${kid}`,
    ...loopbackAdvice(route, offline),
  ];
}

/** The port of a device that only its own machine can reach. */
const loopbackPort = ({ url, hubs }: Route): string | undefined =>
  !hubs && url && isLoopback(new URL(url).hostname) ? new URL(url).port : undefined;

function loopbackAdvice(route: Route, offline: boolean): string[] {
  const port = loopbackPort(route);
  if (port === undefined) return [];
  if (offline) {
    return [
      "",
      "This device has no network address now, so the invitation works only on this machine.",
      "Connect it to a network, then invite again. On a network with only IPv6, add --listen ::",
    ];
  }
  return [
    "",
    "This device listens on loopback only. To join from another machine, do one of these:",
    `  Tunnel from that machine first:  ssh -N -L ${port}:127.0.0.1:${port} USER@THIS-DEVICE`,
    "  Open this device with TLS:       invite again with --listen 0.0.0.0",
    "  Behind NAT, use a hub:           on the hub, postern invite NAME --listen 0.0.0.0 --role carried",
  ];
}

function howToServe(program: Command): string {
  const postern = program.opts().home ? `postern --home ${quoted(home().dir)}` : "postern";
  const install = hasSystemd() ? `${postern} service install\nOr, in a terminal: ` : "";
  return `Nothing is serving yet. Start it with: ${install}${postern} serve`;
}

/** Returns whether the service runs now. */
async function offerService(): Promise<boolean> {
  if (!hasSystemd()) return false;
  const typed = await promptLine("Nothing is serving. Install and start the service? [Y/n] ");
  if (!/^(y|yes)?$/i.test(typed.trim())) return false;
  try {
    const { name, warnings } = await (await import("../operator/service/service.ts")).installService(home());
    print(`${name} is serving.`, "");
    warnAll(warnings);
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

function withTunnelAdvice(error: unknown, invitation: Invitation): unknown {
  const port = loopbackPort(invitation);
  if (port === undefined || !["peer_unreachable", "invitation_unknown"].includes(codeOf(error) ?? "")) return error;
  const advice = `The invitation holds only a loopback address. From another machine, first run: ssh -N -L ${port}:127.0.0.1:${port} USER@DEVICE`;
  return new Failure("peer_unreachable", `${messageOf(error)}\n${advice}`, 3);
}
