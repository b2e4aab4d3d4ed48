// Pairing, on the side that invites.

import os from "node:os";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { milliseconds } from "../../lib/duration.ts";
import { usage } from "../../lib/errors.ts";
import { encodeInvitation, invitationKey, invitationTicket } from "../../protocol/invitation.ts";
import { randomToken, sha256 } from "../../trust/keys.ts";
import { accessWarnings } from "../access.ts";
import type { GrantDeps } from "../grants/grants.ts";
import { permissionsOf } from "../grants/permissions.ts";
import { refuseBlockedSkills } from "../grants/skills.ts";
import { type InviteVersion, refuseStaleInvite } from "../grants/version.ts";
import { droppedRestrictions, refuseWiping, toolchainWarnings, warningsAbout } from "../grants/warnings.ts";
import { keepAnOperator } from "../remote/lockout.ts";
import { type AddressDeps, isOffline, listenAt, ownRoute } from "./addresses.ts";
import { approverName, checkApprover } from "./approver.ts";
import { checkName } from "./peers.ts";

type InviteDeps = GrantDeps & AddressDeps;

export type Invited = Awaited<ReturnType<typeof actions.invite>>;

export const actions = {
  /** A new invitation for a name withdraws the last one. */
  async invite(
    deps: InviteDeps,
    input: {
      name: string;
      listen?: string;
      valid: string;
      flags: GrantFlags;
      approver?: true;
      operator?: true;
      seen?: InviteVersion;
    },
  ) {
    const { name, listen, valid, flags, operator, approver = operator } = input;
    const { identity, invitations, clock, config, pins, network } = deps;
    checkName(deps, name);
    refuseStaleInvite(deps, name, input.seen);
    if (approver) checkApprover(deps, name);
    // The joiner may bring a new second key, which would replace an operator's without becoming one.
    if (approver && !operator) keepAnOperator(deps, approverName(name));
    if (milliseconds(valid) === 0)
      throw usage("With --valid 0, nobody could use the invitation. Give a time such as 1h.");
    const expires = clock.now() + milliseconds(valid);
    const given = Object.keys(flags).length > 0 ? permissionsOf(deps, flags) : undefined;
    const pinned = pins.find(name);
    const before = pinned && pins.powers(pinned.key.kid);
    if (given) refuseWiping(name, flags, before, given);
    if (given) refuseBlockedSkills(deps, given, before);
    const warnings = given
      ? [
          ...droppedRestrictions(flags, before, given),
          ...(await warningsAbout(deps, flags, given)),
          ...toolchainWarnings(name, given),
          ...(await accessWarnings(given)),
        ]
      : [];
    if (listen !== undefined) await listenAt(deps, listen);
    const route = ownRoute(deps);

    const secret = randomToken();
    const [key, ticket] = [invitationKey(secret).jwk, sha256(invitationTicket(secret))];
    const lastsMs = given?.expires === undefined ? undefined : given.expires - clock.now();
    if (invitations.withdraw(name)) warnings.push(`The last invitation for ${name} is withdrawn.`);
    const powers = given && { ...given, expires: undefined };
    invitations.save({
      key,
      ticket,
      name,
      expires,
      powers,
      lastsMs,
      approver,
      operator,
      madeBy: deps.remote?.caller.root,
    });
    await deps.changed("invite", { name, invitation: key.kid, expires, approver, operator });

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
      /** For `invitationState`. */
      id: key.kid,
      device,
      kid: identity.jwk.kid,
      route,
      powers: given,
      serving: !!network,
      offline: isOffline(deps),
      warnings,
    };
  },

  /** With `id`, only that invitation is withdrawn, and not one that has replaced it. */
  async invitationWithdraw(
    { invitations, changed }: InviteDeps,
    { id, name }: { id?: string; name: string },
  ): Promise<void> {
    const issued = id ? invitations.find(id) : invitations.all().findLast((one) => one.name === name);
    if (issued?.usedBy) throw usage(`${name} has already joined. To end that: postern peer remove ${name}`);
    if (issued && !invitations.isOpen(issued)) throw usage("That invitation has already ended.");
    if (issued?.name !== name) {
      const open = invitations.all().flatMap((one) => (invitations.isOpen(one) ? one.name : []));
      throw usage(`There is no invitation for ${name} (open: ${open.join(", ") || "none"}).`);
    }
    invitations.withdraw(name);
    await changed("invite withdraw", { name, invitation: issued.key.kid });
  },

  invitationState({ invitations }: InviteDeps, { id }: { id: string }): { open: boolean; usedBy?: string } {
    const issued = invitations.find(id);
    return { open: issued !== undefined && invitations.isOpen(issued), usedBy: issued?.usedBy };
  },
};
