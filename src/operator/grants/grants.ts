import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { usage } from "../../lib/errors.ts";
import { quoted } from "../../lib/text.ts";
import { listed, type Permissions, signGrant } from "../../trust/grant.ts";
import { accessWarnings } from "../access.ts";
import { approverOf } from "../pairing/approver.ts";
import { keepAnOperator, type LockoutDeps } from "../remote/lockout.ts";
import { callerNamed, grantOf, type SigningDeps, setGrant } from "./callers.ts";
import { type PermissionDeps, permissionsOf } from "./permissions.ts";
import { refuseBlockedSkills, type SkillDeps } from "./skills.ts";
import { type GrantVersion, refuseStaleGrant } from "./version.ts";
import {
  droppedRestrictions,
  notNarrowed,
  refuseWiping,
  toolchainWarnings,
  type WarningDeps,
  warningsAbout,
} from "./warnings.ts";

export type GrantDeps = SigningDeps & PermissionDeps & WarningDeps & LockoutDeps & SkillDeps;

const DEFAULT_TOKEN_LIFETIME_MS = 30 * 86_400_000;

interface GrantInput {
  name: string;
  flags: GrantFlags;
  add?: boolean;
  /** Replaces what the flags name, removes what `unset` names, and keeps the rest. */
  edit?: boolean;
  unset?: ("commands" | "expires")[];
  seen?: GrantVersion;
}

/**
 * A grant with no list of commands allows any program, so `--add --commands` would narrow it.
 * That is refused, unless `shell_exec` itself is being added too.
 */
function refuseFirstCommands(name: string, before: Permissions, { commands, tools }: Permissions): void {
  if (before.commands || !commands || (listed(tools, "shell_exec") && !listed(before.tools, "shell_exec"))) return;
  throw usage(
    `The grant of ${name} has no list of commands to add to: it allows any program. Nothing was changed.\n` +
      `To allow only these, run: postern grant ${name} --edit --commands ${quoted(commands.join(","))}`,
  );
}

export const actions = {
  async grant(deps: GrantDeps, { name, add, edit, unset = [], flags, seen }: GrantInput) {
    refuseStaleGrant(deps, name, seen);
    const { tokens, identity, clock } = deps;
    const { root } = callerNamed(deps, name);
    const before = grantOf(deps, root);
    if (!before && (add || edit)) {
      throw usage(
        `${name} holds no grant to change: it was revoked, or never signed. Nothing was changed.\n` +
          `To sign a new one, give all of its flags without --${add ? "add" : "edit"}, as in: postern grant ${name} --role reader --read DIR`,
      );
    }
    if (tokens.find(name) && unset.includes("expires"))
      throw usage("A token always expires. Give a time, such as 30d.");
    const kept = edit && before && { ...before, ...Object.fromEntries(unset.map((key) => [key, undefined])) };
    const powers = permissionsOf(deps, flags, add ? before : undefined, kept || undefined);
    if (add && before) refuseFirstCommands(name, before, powers);
    refuseWiping(name, flags, before, powers);
    refuseBlockedSkills(deps, powers, before);
    // Whoever copies a token can use it, so none lasts for ever.
    if (tokens.find(name)) powers.expires ??= before?.expires ?? clock.now() + DEFAULT_TOKEN_LIFETIME_MS;
    const aboutGrant = await warningsAbout(deps, flags, powers);
    // The checks above take time, and a revoke or an edit meanwhile must not be undone.
    refuseStaleGrant(deps, name, seen);
    if ((add || edit) && JSON.stringify(grantOf(deps, root)) !== JSON.stringify(before))
      throw usage(`The grant of ${name} was changed meanwhile, so this changed nothing. See it with: postern roster`);
    const aboutChange =
      before && (add || edit)
        ? notNarrowed(flags, add === true, before, powers)
        : droppedRestrictions(flags, before, powers);
    // Whoever first lets a caller in answers for it, until that key is no longer an operator.
    const earlier = (tokens.find(name) ?? deps.pins.find(name))?.admittedBy;
    const stands = before && (!earlier || deps.gate.deps.isOperator(earlier));
    const admittedBy = stands ? earlier : deps.remote?.caller.root;
    const withdrew = setGrant(deps, name, signGrant(identity, root, powers, clock.now()), admittedBy);
    const aboutInvitation = withdrew ? [`The open invitation for ${name} held another grant, so it is withdrawn.`] : [];
    await deps.changed("grant", { name, powers: { ...powers, env: Object.keys(powers.env) } });
    const aboutAccess = await accessWarnings(powers);
    return {
      powers,
      warnings: [...aboutChange, ...aboutGrant, ...toolchainWarnings(name, powers), ...aboutAccess, ...aboutInvitation],
    };
  },

  /** Returns the name of the peer's second key, which answers approvals, if that still holds a grant. */
  async revoke(deps: GrantDeps, { name, seen }: { name: string; seen?: GrantVersion }): Promise<string | undefined> {
    refuseStaleGrant(deps, name, seen);
    keepAnOperator(deps, name);
    setGrant(deps, name, undefined);
    await deps.changed("revoke", { name });
    const approver = approverOf(deps, name);
    return approver?.grant && approver.name;
  },
};
