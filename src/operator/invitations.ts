// Pairing, on the side that invites and on the side that joins.
import os from "node:os";
import { editConfig } from "../home/config-edit.ts";
import { type GrantFlags, milliseconds } from "../home/grant-flags.ts";
import type { Issued } from "../home/invitations.ts";
import { log } from "../home/log.ts";
import { rootOf } from "../home/pins.ts";
import { Failure, messageOf, usage } from "../trust/errors.ts";
import { type Powers, signGrant } from "../trust/grant.ts";
import {
  encodeInvitation,
  invitationKey,
  invitationTicket,
  type Join,
  joinHolds,
  welcomeTo,
} from "../trust/invitation.ts";
import { checkedJwk, type PublicJwk, randomToken, sha256 } from "../trust/keys.ts";
import { MOST_HUBS, type Route, routeOf } from "../trust/route.ts";
import { signDocument } from "../trust/signed.ts";
import { isOffline, listenAt, ownRoute } from "./addresses.ts";
import { approverName, checkApprover, pinApprover } from "./approver.ts";
import { checkCommands } from "./commands.ts";
import { accessWarnings } from "./doctor-host.ts";
import { changed, type Parts } from "./parts.ts";
import { checkName, checkPin } from "./peers.ts";
import { powersOf, warningsAbout } from "./powers.ts";

export interface Invited {
  invitation: string;
  /** For `invitationState`. */
  id: string;
  /** This device's name and fingerprint. */
  device: string;
  kid: string;
  route: Route;
  powers?: Powers;
  serving: boolean;
  /** It listens beyond loopback, but has no address there. */
  offline: boolean;
  warnings: string[];
}

export const actions = {
  /** A new invitation for a name withdraws the last one. */
  async invite(
    parts: Parts,
    {
      name,
      listen,
      valid,
      flags,
      approver,
    }: { name: string; listen?: string; valid: string; flags: GrantFlags; approver?: true },
  ): Promise<Invited> {
    const { identity, invitations, clock, config, pins, network } = parts;
    checkName(parts, name);
    if (approver) checkApprover(parts, name);
    const expires = clock.now() + milliseconds(valid);
    const given = Object.keys(flags).length > 0 ? powersOf(parts, flags) : undefined;
    const warnings = given
      ? [
          ...warningsAbout(parts, flags, given),
          ...(await checkCommands(parts, given)),
          ...(await accessWarnings(given)),
        ]
      : [];
    if (listen !== undefined) await listenAt(parts, listen);
    const route = ownRoute(parts);

    const secret = randomToken();
    const [key, ticket] = [invitationKey(secret).jwk, sha256(invitationTicket(secret))];
    const lastsMs = given?.expires === undefined ? undefined : given.expires - clock.now();
    invitations.withdraw(name);
    invitations.save({
      key,
      ticket,
      name,
      expires,
      powers: given && { ...given, expires: undefined },
      lastsMs,
      approver,
    });
    await changed(parts, "invite", { name, invitation: key.kid, expires, approver });

    if (pins.find(name)) warnings.push(`${name} is already pinned, so only that same key can use this invitation.`);
    else if (!given && !approver)
      warnings.push(`It grants nothing. Add --role, or later run: postern grant ${name} FLAGS`);
    for (const { hub, fault } of network?.links() ?? []) {
      if (fault) warnings.push(`The link to the hub ${hub} is down. ${fault}`);
    }
    const device = config.current.name ?? os.hostname();
    const invitation = encodeInvitation({ name: device, key: identity.jwk.x, secret, approver, ...route });
    return {
      invitation,
      id: key.kid,
      device,
      kid: identity.jwk.kid,
      route,
      powers: given,
      serving: !!network,
      offline: isOffline(parts),
      warnings,
    };
  },

  invitationState({ invitations }: Parts, { id }: { id: string }): { open: boolean; usedBy?: string } {
    const issued = invitations.find(id);
    return { open: issued !== undefined && invitations.isOpen(issued), usedBy: issued?.usedBy };
  },

  /** The name that an inviting device will get here. It is asked first, so that a clash spends no invitation. */
  joinName(parts: Parts, input: { name?: string; offered: string; key: string; hub?: boolean }): string {
    const key = checkedJwk({ kty: "OKP", crv: "Ed25519", x: input.key });
    if (key.kid === parts.identity.jwk.kid) throw usage("This device made the invitation. Run join on the other one.");
    const known = parts.pins.withId(key.kid);
    const plain = input.offered.replace(/[^\p{L}\p{N}_.-]+/gu, "-").replace(/^[_.-]+/, "");
    const name = input.name ?? known?.name ?? (plain.slice(0, 64) || "device");
    try {
      checkPin(parts, name, known?.key ?? key);
    } catch (error) {
      throw usage(`${messageOf(error)}\nTo give the inviting device another name here, add --name NAME.`);
    }
    if (input.hub && parts.config.current.hubs.filter((hub) => hub !== name).length >= MOST_HUBS) {
      throw usage(`A device has at most ${MOST_HUBS} hubs. Remove one from "hubs" in the config.`);
    }
    return name;
  },

  async joined(
    parts: Parts,
    input: { name: string; key: PublicJwk; route: Route; hub?: boolean; approver?: true },
  ): Promise<boolean> {
    const { home, pins, config } = parts;
    const { name, key, route } = input;
    checkPin(parts, name, key);
    pins.save({
      ...pins.find(name),
      name,
      key,
      subgrant: undefined,
      ...routeOf(route),
      ...(input.approver && { answeredFor: true }),
    });
    if (input.hub) {
      editConfig(home, [["hubs"], [...new Set([...config.current.hubs, name])]]);
      config.refresh();
    }
    await changed(parts, "join", { name, key: key.x, url: route.url });
    return parts.network !== undefined;
  },
};

/** Answers a join: pins its key, with the invitation's grant. The key that has joined may ask again. */
export async function welcome(parts: Parts, join: Join): Promise<object> {
  const { identity, invitations, pins } = parts;
  const issued = invitations.find(join.invitation);
  const refuse = (code: string, why: string): Failure =>
    new Failure(`invitation_${code}`, `${why} The operator can make another with: postern invite`);
  if (!issued) throw refuse("unknown", "This device did not make the invitation, or it expired over a week ago.");
  if (!joinHolds(issued.key, join)) throw refuse("unproved", "The request is not signed by both of its keys.");
  const key = checkedJwk({ kty: "OKP", crv: "Ed25519", x: join.key });

  if (issued.usedBy !== undefined) {
    // A repeat changes nothing, so it cannot bring back a peer or a grant that the operator has withdrawn since.
    if (issued.usedBy !== key.kid || pins.withKid(key.kid)?.name !== issued.name) {
      throw refuse("used", "The invitation has already been used. If that was not you, tell the operator.");
    }
  } else {
    if (issued.withdrawn) throw refuse("withdrawn", "The invitation was withdrawn, or replaced by a newer one.");
    if (!invitations.isOpen(issued)) throw refuse("expired", "The invitation has expired.");
    const offered = issued.approver && join.approver?.key;
    if (issued.approver && (!offered || offered === key.x)) {
      throw new Failure(
        "approver_missing",
        "The invitation needs a second key, to approve with. Upgrade postern, and join again.",
      );
    }
    await admit(
      parts,
      issued,
      key,
      join.ticket,
      offered ? checkedJwk({ kty: "OKP", crv: "Ed25519", x: offered }) : undefined,
    );
  }
  const granted = pins.powers(key.kid);
  return signDocument(identity, welcomeTo(join), {
    name: issued.name,
    powers: granted && { ...granted, env: undefined },
  });
}

/** Nothing is awaited before the invitation is marked, so that two joins cannot both get it. */
async function admit(
  parts: Parts,
  issued: Issued,
  key: PublicJwk,
  ticketHash: string,
  approver?: PublicJwk,
): Promise<void> {
  const { identity, invitations, pins, clock } = parts;
  const { name, lastsMs } = issued;
  checkPin(parts, name, key);
  if (approver) checkApprover(parts, name, approver);
  const peer = { ...pins.find(name), name, key, ticketHash };
  const powers = issued.powers && { ...issued.powers, expires: lastsMs && clock.now() + lastsMs };
  pins.save(powers ? { ...peer, grant: signGrant(identity, rootOf(peer), powers, clock.now()) } : peer);
  const approving = approver && pinApprover(parts, name, approver, pins.powers(key.kid));
  invitations.save({ ...issued, usedBy: key.kid });
  log("info", `${name} has joined. Its fingerprint is ${key.kid}.`);
  const granted = powers && { ...powers, env: Object.keys(powers.env) };
  await changed(parts, "pair", { name, key: key.x, invitation: issued.key.kid, powers: granted });
  if (!approver) return;
  await changed(parts, "pair", {
    name: approverName(name),
    key: approver.x,
    invitation: issued.key.kid,
    powers: { ...approving, env: [] },
  });
}
