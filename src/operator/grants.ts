import type { GrantFlags } from "../home/grant-flags.ts";
import { usage } from "../trust/errors.ts";
import { type Powers, signGrant } from "../trust/grant.ts";
import { callerNamed, setGrant } from "./callers.ts";
import { checkCommands } from "./commands.ts";
import { accessWarnings } from "./doctor-host.ts";
import { changed, type Parts } from "./parts.ts";
import { powersOf, warningsAbout } from "./powers.ts";

const TOKEN_LIFE_MS = 30 * 86_400_000;

interface Granting {
  name: string;
  flags: GrantFlags;
  add?: boolean;
  /** What the flags do not name stays as it is, but for `unset`. */
  edit?: boolean;
  unset?: ("commands" | "expires")[];
}

export const actions = {
  async grant(
    parts: Parts,
    { name, add, edit, unset = [], flags }: Granting,
  ): Promise<{ powers: Powers; warnings: string[] }> {
    const { tokens, identity, clock, gate } = parts;
    const { root } = callerNamed(parts, name);
    const before = gate.world.grantOf(root);
    const kept = edit && before && { ...before, ...Object.fromEntries(unset.map((key) => [key, undefined])) };
    const powers = powersOf(parts, flags, add ? before : undefined, kept || undefined);
    if (before?.tools.length && powers.tools.length === 0 && !flags.role && !flags.tools) {
      throw usage(
        `That would replace the grant of ${name} with one that has no tool, so nothing was changed.\n` +
          `Use --add or --edit to change it, --role or --tools to replace it, or: postern revoke ${name}`,
      );
    }
    // Whoever copies a token can use it, so none lasts for ever.
    if (tokens.find(name)) powers.expires ??= before?.expires ?? clock.now() + TOKEN_LIFE_MS;
    const aboutCommands = await checkCommands(parts, powers);
    const withdrew = setGrant(parts, name, signGrant(identity, root, powers, clock.now()));
    const aboutInvitation = withdrew ? [`The open invitation for ${name} held another grant, so it is withdrawn.`] : [];
    await changed(parts, "grant", { name, powers: { ...powers, env: Object.keys(powers.env) } });
    const aboutAccess = await accessWarnings(powers);
    return {
      powers,
      warnings: [...warningsAbout(parts, flags, powers), ...aboutCommands, ...aboutAccess, ...aboutInvitation],
    };
  },

  async revoke(parts: Parts, { name }: { name: string }): Promise<void> {
    setGrant(parts, name, undefined);
    await changed(parts, "revoke", { name });
  },
};
