import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { newToken } from "../../home/tokens.ts";
import { usage } from "../../lib/errors.ts";
import type { Permissions } from "../../trust/grant.ts";
import { changed, type Parts } from "../parts.ts";
import { forgetApprovals, refuseTakenName } from "./callers.ts";
import { localAddress } from "./editors.ts";
import { actions as grants } from "./grants.ts";

interface TokenSummary {
  name: string;
  grant?: Permissions;
  expired: boolean;
  lastCall?: string;
}

export const actions = {
  /** The secret is returned this once, and kept nowhere. */
  async tokenCreate(
    parts: Parts,
    { name, flags }: { name: string; flags: GrantFlags },
  ): Promise<{ token: string; url: string; powers: Permissions; warnings: string[] }> {
    const { token, secret } = newToken(name);
    refuseTakenName(parts, name);
    if (parts.pins.find(name)) throw usage(`A peer is named ${name}. Pick another name.`);
    parts.tokens.save(token);
    const granted = await grants.grant(parts, { name, flags }).catch((error) => {
      parts.tokens.remove(token);
      throw error;
    });
    await changed(parts, "token create", { name });
    return { token: secret, url: parts.config.current.publicUrl ?? localAddress(parts), ...granted };
  },

  tokenList: ({ tokens, clock, gate }: Parts, _: object): TokenSummary[] =>
    tokens.all().map(({ name, root }) => {
      const [grant, use] = [tokens.powers(root), gate.deps.usage.of(root)];
      const expired = (grant?.expires ?? Infinity) <= clock.now();
      return { name, grant, expired, lastCall: use && new Date(use.last).toISOString() };
    }),

  async tokenRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    const token = parts.tokens.find(name);
    if (!token) throw usage(`No token is named "${name}". See them with: postern token list`);
    parts.tokens.remove(token);
    await changed(parts, "token remove", { name });
    forgetApprovals(parts, name);
  },
};
