import type { GrantFlags } from "../home/grant-flags.ts";
import { type Powers, signGrant } from "../trust/grant.ts";
import { checkCommands } from "./commands.ts";
import { changed, type Parts } from "./parts.ts";
import { powersOf, warningsAbout } from "./powers.ts";

export const actions = {
  async grant(
    parts: Parts,
    { name, add, flags }: { name: string; add?: boolean; flags: GrantFlags },
  ): Promise<{ powers: Powers; warnings: string[] }> {
    const { pins, identity, clock } = parts;
    const peer = pins.named(name);
    const powers = powersOf(parts, flags, add ? pins.powers(peer.key.kid) : undefined);
    const aboutCommands = await checkCommands(parts, powers);
    pins.save({ ...peer, grant: signGrant(identity, peer.key.kid, powers, clock.now()) });
    await changed(parts, "grant", { name, powers: { ...powers, env: Object.keys(powers.env) } });
    return { powers, warnings: [...warningsAbout(parts, flags, powers), ...aboutCommands] };
  },

  async revoke(parts: Parts, { name }: { name: string }): Promise<void> {
    parts.pins.save({ ...parts.pins.named(name), grant: undefined });
    await changed(parts, "revoke", { name });
  },
};
