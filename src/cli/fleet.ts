import type { Command } from "commander";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import { FleetStore, readPlace } from "../home/fleet.ts";
import { initHome, loadIdentity } from "../home/home.ts";
import { ownPeerName, readPeer, readPeers } from "../home/pins.ts";
import { usage } from "../lib/errors.ts";
import { table } from "../lib/text.ts";
import {
  addChanges,
  confirmations,
  droppedByLog,
  expirations,
  grantChange,
  invitationName,
  inviteChange,
  laptopKeys,
  removeChanges,
  signChanges,
  tagChange,
} from "../operator/fleet/changes.ts";
import type { Contact, FleetStatus, Published } from "../operator/fleet/fleet.ts";
import { fanOut } from "../peers/fan-out.ts";
import { remoteNamed } from "../peers/remote.ts";
import {
  type Change,
  checkedFleetName,
  type Entry,
  memberSecret,
  operatorProof,
  personChange,
} from "../protocol/fleet.ts";
import { CARRY_ROUTE } from "../protocol/fleet-sync.ts";
import { decodeInvitation, encodeInvitation, type Invitation, invitationKey } from "../protocol/invitation.ts";
import { hasAddress, MAX_HUBS, urlsOf } from "../protocol/route.ts";
import { isLoopback } from "../trust/hosts.ts";
import { randomToken } from "../trust/keys.ts";
import { signEntry } from "../trust/membership.ts";
import { readInput } from "./arguments.ts";
import { command, exitWith, home, JSON_FLAG, operate, print, show, warn, warnAll } from "./common.ts";
import { remoteRun } from "./context.ts";
import { commaList, grantFlagsOf, withGrantFlags } from "./grant-flags.ts";
import { operatorAt } from "./on.ts";
import { approverKeyToEnrol, openApproverKey } from "./prompt.ts";
import { upgradeCommand } from "./upgrade.ts";

type Json = { json?: boolean };
type Role = NonNullable<Invitation["fleet"]>["role"];

const NOT_SERVING = "This machine is the fleet's hub, and nothing is serving here. Start it with: postern serve";

function encodeFor(role: Role, secret: string): string {
  const { id, head, state } = new FleetStore(home()).log;
  const hubs = state.hubs.map(({ name: _, ...hub }) => hub);
  return encodeInvitation({ name: state.name, key: id, secret, hubs, fleet: { head, role } });
}

function checkedHubs(peers: string[] = []): string[] {
  if (peers.length > MAX_HUBS) throw usage(`A fleet has at most ${MAX_HUBS} hubs.`);
  return [...new Set(peers)];
}

/** Asks a peer to be a hub: as its operator if this machine is one, and else under the grant of `hub_link`. */
async function askToCarry(name: string, first: Entry): Promise<void> {
  if (readPeer(home(), name).operated) return void (await operatorAt(name)("fleetCarry", { first }));
  const hub = remoteNamed(home(), name);
  await hub.fetch(hub.url(CARRY_ROUTE), { method: "POST", body: JSON.stringify(first) });
}

/** Takes the newest log, and signs what `draft` makes of it. The passphrase is asked for only if that succeeds. */
async function sign(draft: (fleet: FleetStore, hubs: Contact[]) => Change[]) {
  const own = home();
  const hubs = await operate("fleetSync", {});
  const fleet = new FleetStore(own);
  const changes = draft(fleet, hubs);
  const self = fleet.log.state.present().find(({ key }) => key === fleet.place?.member?.key);
  if (!self?.operator)
    throw usage("Only an operator changes the fleet, and this machine is none. `postern fleet status` lists them.");
  return { fleet, changes, entries: signChanges(fleet, await openApproverKey(), changes) };
}

const lacking = (contacts: Contact[]): Contact[] => contacts.filter(({ current }) => !current);
const namesOf = (contacts: Contact[]): string => contacts.map(({ name }) => name).join(",");

/** Warns of those who lack the entries. The exit code is 3 if nobody is there to bring them to a device that does. */
async function publish(entries: Entry[], toDevices: boolean): Promise<Published> {
  const published = await operate("fleetPublish", { entries, toDevices });
  const { hubs, devices, isHub, serving } = published;
  warnAll(lacking(hubs).map(({ name, error = "" }) => `The hub ${name} lacks this. ${error}`));
  if (isHub && !serving) warn(`Warning: ${NOT_SERVING}`);
  const missed = lacking(devices);
  if (missed.length > 0)
    warn(`Warning: These lack it until they next reach a hub, or a caller that has it: ${namesOf(missed)}`);
  if (!isHub && !hubs.some(({ current }) => current) && (!toDevices || missed.length > 0)) {
    warn("It is signed, but no hub has it. Once one can be reached, run: postern fleet status");
    exitWith(3);
  }
  return published;
}

/** Signs changes with the confirmations and expirations that are due, and sends them out. */
async function change(draft: (fleet: FleetStore) => Change | Change[], toDevices: boolean) {
  const signed = await sign((fleet, hubs) => {
    // A hub that has not answered may know of someone who used an invitation in time.
    const ended = hubs.every(({ online }) => online) ? expirations(fleet) : [];
    return [...confirmations(fleet), ...ended, draft(fleet)].flat();
  });
  return { ...(await publish(signed.entries, toDevices)), ...signed };
}

/** Removes a laptop's keys from the peers that may not follow the log, where this machine is an operator. */
async function removeElsewhere(fleet: FleetStore, name: string, keys: string[]) {
  const outcome = { notes: [] as string[], failed: false };
  // A laptop that removes itself is not lost, and keeps its other devices.
  if (keys.length === 0 || keys.includes(fleet.place?.member?.key ?? "")) return outcome;
  const peers = readPeers(home()).filter((peer) => hasAddress(peer) && !peer.fleet?.tags);
  const operated = peers.flatMap((peer) => (peer.operated ? peer.name : []));
  const outcomes = await fanOut(operated, (peer) => operatorAt(peer)("peerRemoveKeys", { keys }) as Promise<string[]>);
  const isHub = (peer: string): boolean =>
    fleet.log.state.hubs.some(({ key }) => key === peers.find((one) => one.name === peer)?.fleet?.key);
  for (const { device, value, error } of outcomes) {
    if (value?.length)
      outcome.notes.push(`On ${device}, which does not follow the fleet's log, also removed: ${value.join(", ")}`);
    // A hub that is offline gets the entry later.
    if (!error || (isHub(device) && error.code !== "usage")) continue;
    outcome.notes.push(
      `Warning: ${device} may still admit ${name}. ${error.message}\nThen run again: postern fleet remove ${name}`,
    );
    outcome.failed = true;
  }
  const others = peers.flatMap((peer) => (peer.operated || (peer.fleet && !peer.fleet.paired) ? [] : peer.name));
  if (others.length > 0)
    outcome.notes.push(
      `Warning: You are no operator of ${others.join(",")}. If ${name} was paired there, ask one to remove that peer.`,
    );
  return outcome;
}

/** `send` publishes the entries, and `check` may refuse the log as it is. `notes` are about peers outside the fleet. */
export async function removeEverywhere(
  name: string,
  send: (entries: Entry[]) => Promise<Published>,
  check?: (fleet: FleetStore) => void,
) {
  const { fleet, changes, entries } = await sign((fleet) => {
    check?.(fleet);
    return removeChanges(home(), fleet, name);
  });
  const elsewhere = removeElsewhere(fleet, name, laptopKeys(fleet.log.state, changes));
  const [published, outcome] = await Promise.all([send(entries), elsewhere]);
  return { ...published, ...outcome };
}

function showReach(options: Json, published: Published, done: string): void {
  const { seq, devices } = published;
  const have = devices.length - lacking(devices).length;
  show(options, { seq, hubs: published.hubs, devices }, () => [
    `${done} ${have} of ${devices.length} devices have entry ${seq}.`,
  ]);
}

/** Equal ones are shown once. Returns whether there are any. */
function warnOfEach(contacts: Contact[], textsOf: (contact: Contact) => string[]): boolean {
  const groups = new Map<string, Contact[]>();
  for (const contact of contacts)
    for (const text of textsOf(contact)) groups.set(text, [...(groups.get(text) ?? []), contact]);
  for (const [text, where] of groups) warn(`Warning: On ${namesOf(where)}: ${text}`);
  return groups.size > 0;
}

function statusLines({ name, id, seq, self, hubs, devices, people, invitations }: FleetStatus): string[] {
  const row = (one: Contact): string[] => [
    one.name,
    one.tags?.join(",") ?? "(hub)",
    one.online ? "now" : `offline, ${one.contact ? `last ${one.contact}` : "never reached"}`,
    one.version ?? "",
    `${one.seq ?? "unknown"}${one.current ? "" : " (behind)"}`,
  ];
  const rows = [...hubs.filter(({ tags }) => !tags), ...devices].map(row);
  const role = self.kind === "hub" ? "holds its log" : self.name ? `is ${self.name}` : "was removed from it";
  return [
    `The fleet ${name} (${id}) is at entry ${seq}. This machine ${role}${self.isHub ? ", and is a hub" : ""}.`,
    ...(rows.length > 0 ? ["", ...table([["DEVICE", "TAGS", "CONTACT", "VERSION", "ENTRY"], ...rows])] : []),
    "",
    ...table([
      ["PERSON", "IS", "GRANTED ON"],
      ...people.map(({ name, operator, fingerprint, expires, expired, grants }) => [
        name,
        fingerprint
          ? operator
            ? "operator"
            : "member"
          : expired
            ? "invited, expired"
            : `invited${expires ? ` until ${expires}` : ""}`,
        grants.map(({ to, flags }) => `${to} (${flags.role ?? flags.tools})`).join("; "),
      ]),
    ]),
    ...(invitations.length > 0
      ? [
          "",
          ...table([
            ["INVITATION", "TAGS", "USES LEFT", "EXPIRES"],
            ...invitations.map(({ name, tags, left, expires = "" }) => [name, tags.join(","), String(left), expires]),
          ]),
        ]
      : []),
  ];
}

/** What `join` does with a fleet's invitation. Returns whether a service must still be started here. */
export async function joinFleet(
  invitation: Invitation,
  options: Json & { name?: string; listen?: string },
): Promise<boolean> {
  const { role } = invitation.fleet ?? {};
  if (role !== "device" && options.listen !== undefined)
    throw usage("--listen is for a device, and this invitation is a person's.");
  if (role !== "device") initHome(home());
  else if (!remoteRun()) initHome(home(), options.name && checkedFleetName("device", options.name));
  const isOperator = role === "operator" || role === "recovery";
  const operator = isOperator ? operatorProof(await approverKeyToEnrol(), loadIdentity(home()).jwk.x) : undefined;
  const { serving, faults, ...joined } = await operate("fleetJoin", {
    invitation,
    name: options.name,
    listen: options.listen,
    operator,
  });
  show(options, joined, ({ fleet, knownAs, tags }) => [
    `Joined the fleet ${fleet} as ${knownAs}${isOperator ? ", an operator" : ""}.`,
    tags
      ? `Its tags: ${tags.join(", ") || "none"}. The fleet's operators are now operators of this device.`
      : "Next: postern fleet status",
    ...(role === "recovery"
      ? ["All other operators are removed. Check the people that they added, and grant yourself anew."]
      : []),
  ]);
  warnAll(faults);
  const missed = lacking(joined.devices);
  if (missed.length > 0)
    warn(`Warning: These lack it until they next reach a hub, or a caller that has it: ${namesOf(missed)}`);
  return role === "device" && !serving;
}

function createCommands(fleet: Command): void {
  command(fleet, "create <name>", "Make a fleet whose operator is this machine's passphrase key.", "plant --hub hub")
    .option("--hub <peers>", "the peers that carry its log and its calls (default: this machine)", commaList)
    .option("--listen <address>", "without --hub: open this machine there with TLS, such as 0.0.0.0")
    .option("--as <name>", "your name in the fleet (default: this machine's, or its name at the hub)")
    .option(...JSON_FLAG)
    .action(async (name: string, options: Json & { hub?: string[]; listen?: string; as?: string }) => {
      checkedFleetName("fleet", name);
      initHome(home());
      if (readPlace(home())) throw usage("This machine is already in a fleet. See it with: postern fleet status");
      const peers = checkedHubs(options.hub);
      if (peers.length > 0 && options.listen !== undefined)
        throw usage("--listen makes this machine the hub. Leave out --hub or --listen.");
      const own = await operate("fleetHubs", { peers, listen: options.listen });
      const as = checkedFleetName("person", options.as ?? own.name);
      const [identity, operator] = [loadIdentity(home()), await approverKeyToEnrol()];
      const [id, secret] = [randomToken(32), randomToken(32)];
      const changes: Change[] = [
        { kind: "create", name, recovery: invitationKey(secret).jwk.x },
        { kind: "hubs", hubs: own.hubs },
        { kind: "add", key: id, name: as, operator: true },
        personChange(identity, id, operatorProof(operator, identity.jwk.x)),
      ];
      const first = signEntry(operator, undefined, changes);
      for (const peer of peers) await askToCarry(peer, first);
      const { serving } = await operate("fleetCreate", { first, secret: memberSecret(identity, id) });
      show(options, { name, knownAs: as, recovery: encodeFor("recovery", secret) }, ({ recovery }) => [
        `Made the fleet ${name}. You are ${as}, its operator.`,
        "This is its recovery key. It is not shown again, and whoever has it can take over every device. Keep it off this machine:",
        "",
        `  ${recovery}`,
        "",
        "Next: postern fleet invite --tags LIST --uses N",
      ]);
      if (peers.length === 0 && !serving) warn(`Warning: ${NOT_SERVING}`);
      if (own.hubs.flatMap(urlsOf).every((url) => isLoopback(new URL(url).hostname)))
        warn(
          "Warning: The hub has only a loopback address, so other machines cannot join. To start over with --hub or --listen: postern fleet leave",
        );
    });

  command(fleet, "hub <peers>", "Make these peers the fleet's hubs, in place of the last ones.", "hub-a,hub-b")
    .option(...JSON_FLAG)
    .action(async (list: string, options: Json) => {
      const peers = checkedHubs(commaList(list));
      const { hubs } = await operate("fleetHubs", { peers });
      await operate("fleetSync", {});
      await operate("fleetKeepReach", { hubs });
      const { fleet, entries } = await sign((fleet) => [...confirmations(fleet), { kind: "hubs", hubs }]);
      // A hub that only the fleet has pinned here holds the log already.
      const paired = peers.filter((peer) => readPeer(home(), peer).fleet?.paired ?? !readPeer(home(), peer).fleet);
      for (const peer of paired) await askToCarry(peer, fleet.log.entries[0] as Entry);
      showReach(options, await publish(entries, true), `The hubs are now ${hubs.map(({ name }) => name).join(", ")}.`);
    });

  command(
    fleet,
    "recover <file>",
    "Become the only operator, with the recovery key in a file. Give - for stdin.",
    "plant.key",
  )
    .option("--name <name>", "your name in the fleet (default: this machine's)")
    .option(...JSON_FLAG)
    .action(async (file: string, options: Json & { name?: string }) => {
      const text = file.startsWith("postern1.") ? file : await readInput(file);
      if (!text?.trim())
        throw usage(`${file} is missing or empty. Save the key that \`postern fleet create\` printed in it.`);
      const invitation = decodeInvitation(text);
      if (invitation.fleet?.role !== "recovery")
        throw usage("That is an invitation, and no recovery key. Use it with: postern join");
      await joinFleet(invitation, options);
    });

  command(fleet, "leave", "Forget the fleet on this machine, with all that it gave here.").action(async () =>
    print(`This machine has left the fleet ${await operate("fleetLeave", {})}.`),
  );
}

function inviteCommands(fleet: Command): void {
  command(fleet, "invite", "Make one invitation for many devices, which take it with join.", "--tags lab,pi --uses 20")
    .option("--tags <list>", "the tags that each gets", commaList)
    .option("--uses <n>", "how many devices it enrols", "1")
    .option("--valid <time>", "how long it can be used; an image may need more", "7d")
    .option(...JSON_FLAG)
    .action(async ({ tags = [], uses, valid, json }: Json & { tags?: string[]; uses: string; valid: string }) => {
      const secret = randomToken();
      const key = invitationKey(secret).jwk.x;
      await change(() => inviteChange(key, tags, Number(uses), valid), false);
      show({ json }, { invitation: encodeFor("device", secret) }, ({ invitation }) => [
        `On ${uses === "1" ? "the device" : `each of up to ${uses} devices`}, within ${valid}, run:`,
        "",
        `  postern join ${invitation} --name NAME`,
        "",
        "It works for whoever has it. Such a device can call nobody.",
        `To withdraw it: postern fleet remove ${invitationName(key)}`,
      ]);
    });

  command(fleet, "add <name>", "Invite a person's laptop, once for all devices.", "alice")
    .option("--operator", "their passphrase key becomes an operator of the fleet, and of each device")
    .option("--valid <time>", "how long the invitation can be used", "1d")
    .option(...JSON_FLAG)
    .action(async (name: string, { operator = false, valid, json }: Json & { operator?: boolean; valid: string }) => {
      const secret = randomToken();
      await change((fleet) => addChanges(fleet, invitationKey(secret).jwk.x, name, operator, valid), false);
      show({ json }, { invitation: encodeFor(operator ? "operator" : "person", secret) }, ({ invitation }) => [
        `On ${name}'s laptop, within ${valid}, run:`,
        "",
        `  postern join ${invitation}`,
        "",
        "It works once, for whoever has it, so send it privately.",
        `Next: postern fleet grant ${name} --to @all --role reader --read DIR`,
      ]);
    });
}

/** A folder on other machines is not resolved here. */
function folderOnDevices(typed: string): string {
  if (/^(\/|~(\/|$))/.test(typed)) return typed;
  throw usage(`"${typed}" is a path on the devices. Give it in full, or in quotes from '~/' on.`);
}

function grantCommands(fleet: Command): void {
  const to = ["--to <target>", "devices' names, @TAG or @all, with commas", commaList] as const;
  const example = "alice --to @lab --role coder --write /srv/app";
  withGrantFlags(
    command(fleet, "grant <name>", "Grant a person on those devices, in place of their last grant there.", example),
    folderOnDevices,
  )
    .requiredOption(...to)
    .option(...JSON_FLAG)
    .action(async (name: string, options: GrantFlags & Json & { to: string[] }) => {
      const published = await change(
        (fleet) => grantChange(home(), fleet, name, options.to, grantFlagsOf(options)),
        true,
      );
      showReach(options, published, `${name} is granted on ${options.to.join(",")}.`);
      const { fleet, devices } = published;
      const targets = options.to.map((part) => (part.startsWith("@") ? part : ownPeerName(home(), part)));
      const named = devices.filter(({ name, tags = [] }) =>
        ["@all", name, ...tags.map((tag) => `@${tag}`)].some((one) => targets.includes(one)),
      );
      warnOfEach(named, (one) => (one.current ? one.warnings : droppedByLog(home(), fleet, one.name, name)));
      if (warnOfEach(named, ({ faults }) => faults.filter((fault) => fault.startsWith(`${name} `)))) exitWith(1);
    });

  command(fleet, "revoke <name>", "Withdraw a person's grant on those devices.", "alice --to @lab")
    .requiredOption(...to)
    .option(...JSON_FLAG)
    .action(async (name: string, options: Json & { to: string[] }) => {
      const published = await change((fleet) => grantChange(home(), fleet, name, options.to), true);
      showReach(options, published, `${name} holds nothing on ${options.to.join(",")}.`);
    });

  command(
    fleet,
    "tag <device>",
    "Replace a device's tags, and with them the grants that it follows.",
    "pi-7 --tags lab,gpu",
  )
    .requiredOption("--tags <list>", "all of its tags", commaList)
    .option(...JSON_FLAG)
    .action(async (name: string, options: Json & { tags: string[] }) => {
      const published = await change((fleet) => tagChange(home(), fleet, name, options.tags), true);
      showReach(options, published, `The tags of ${name} are: ${options.tags.join(", ") || "none"}.`);
      const tagged = published.devices.filter((one) => one.name === ownPeerName(home(), name));
      warnOfEach(tagged, ({ warnings, faults }) => [...warnings, ...faults]);
    });

  command(
    fleet,
    "remove <name>",
    "Remove a person, a device or an invitation everywhere, and end its running work.",
    "alice",
  )
    .option(...JSON_FLAG)
    .action(async (name: string, options: Json) => {
      const published = await removeEverywhere(name, (entries) => publish(entries, true));
      for (const note of published.notes) warn(note);
      if (published.failed) exitWith(1);
      showReach(options, published, `Removed ${name}.`);
    });
}

export function fleetCommands(program: Command): Command {
  const fleet = command(program, "fleet", "Enrol many devices, and grant or remove a person on all at once.", "status");
  createCommands(fleet);
  inviteCommands(fleet);
  grantCommands(fleet);
  upgradeCommand(fleet);
  command(
    fleet,
    "status",
    "Show each device's contact, version and place in the log, and bring it up to date.",
    "--json",
  )
    .option(...JSON_FLAG)
    .action(async (options: Json) => {
      const status = await operate("fleetStatus", {});
      show(options, status, statusLines);
      if (options.json) return;
      warnAll(status.self.faults);
      warnOfEach([...status.hubs, ...status.devices], ({ faults }) => faults);
    });
  return fleet;
}
