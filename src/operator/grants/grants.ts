import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { usage } from "../../lib/errors.ts";
import { quoted } from "../../lib/text.ts";
import { listed, type Permissions, signGrant } from "../../trust/grant.ts";
import { accessWarnings } from "../doctor/host.ts";
import { labelWarnings } from "../labels/labels.ts";
import { approverOf } from "../pairing/approver.ts";
import { changed, type Parts } from "../parts.ts";
import { callerNamed, setGrant } from "./callers.ts";
import { checkCommands } from "./commands.ts";
import { permissionsOf, warningsAbout } from "./permissions.ts";
import { liftedUnasked, notNarrowed, refuseWiping } from "./warnings.ts";

const TOKEN_LIFE_MS = 30 * 86_400_000;

interface Granting {
  name: string;
  flags: GrantFlags;
  add?: boolean;
  /** What the flags do not name stays as it is, but for `unset`. */
  edit?: boolean;
  unset?: ("commands" | "expires")[];
}

/** No list means any program, so adding to it could only take programs away. It may come with `shell_exec` itself. */
function refuseFirstCommands(name: string, before: Permissions, { commands, tools }: Permissions): void {
  if (before.commands || !commands || (listed(tools, "shell_exec") && !listed(before.tools, "shell_exec"))) return;
  throw usage(
    `The grant of ${name} has no list of commands to add to: it allows any program. Nothing was changed.\n` +
      `To allow only these, run: postern grant ${name} --edit --commands ${quoted(commands.join(","))}`,
  );
}

export const actions = {
  async grant(
    parts: Parts,
    { name, add, edit, unset = [], flags }: Granting,
  ): Promise<{ powers: Permissions; warnings: string[] }> {
    const { tokens, identity, clock, gate } = parts;
    const { root } = callerNamed(parts, name);
    const before = gate.deps.grantOf(root);
    if (!before && (add || edit)) {
      throw usage(
        `${name} holds no grant to change: it was revoked, or never signed. Nothing was changed.\n` +
          `To sign a new one, give all of its flags without --${add ? "add" : "edit"}, as in: postern grant ${name} --role reader --read DIR`,
      );
    }
    if (tokens.find(name) && unset.includes("expires"))
      throw usage("A token always expires. Give a time, such as 30d.");
    const kept = edit && before && { ...before, ...Object.fromEntries(unset.map((key) => [key, undefined])) };
    const powers = permissionsOf(parts, flags, add ? before : undefined, kept || undefined);
    if (add && before) refuseFirstCommands(name, before, powers);
    refuseWiping(name, flags, before, powers);
    // Whoever copies a token can use it, so none lasts for ever.
    if (tokens.find(name)) powers.expires ??= before?.expires ?? clock.now() + TOKEN_LIFE_MS;
    const aboutCommands = await checkCommands(parts, powers);
    const aboutLabels = await labelWarnings(parts, powers);
    // The checks above take time, and a revoke or an edit meanwhile must not be undone.
    if ((add || edit) && JSON.stringify(gate.deps.grantOf(root)) !== JSON.stringify(before))
      throw usage(`The grant of ${name} was changed meanwhile, so this changed nothing. See it with: postern roster`);
    const aboutChange =
      before && (add || edit) ? notNarrowed(flags, add === true, before, powers) : liftedUnasked(flags, before, powers);
    const withdrew = setGrant(parts, name, signGrant(identity, root, powers, clock.now()));
    const aboutInvitation = withdrew ? [`The open invitation for ${name} held another grant, so it is withdrawn.`] : [];
    await changed(parts, "grant", { name, powers: { ...powers, env: Object.keys(powers.env) } });
    const aboutAccess = await accessWarnings(powers);
    return {
      powers,
      warnings: [
        ...warningsAbout(parts, flags, powers),
        ...aboutChange,
        ...aboutCommands,
        ...aboutLabels,
        ...aboutAccess,
        ...aboutInvitation,
      ],
    };
  },

  /** Returns the name of the peer's approver key, if that still holds a grant. */
  async revoke(parts: Parts, { name }: { name: string }): Promise<string | undefined> {
    setGrant(parts, name, undefined);
    await changed(parts, "revoke", { name });
    const approver = approverOf(parts, name);
    return approver?.grant && approver.name;
  },
};
