import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { newToken } from "../../home/tokens.ts";
import { usage } from "../../lib/errors.ts";
import type { Permissions } from "../../trust/grant.ts";
import { forgetApprovals, refuseTakenName } from "./callers.ts";
import { localAddress } from "./editors.ts";
import { type GrantDeps, actions as grants } from "./grants.ts";

interface TokenDeps extends GrantDeps {
  /** Where the service listens. Absent if none is running. */
  url?: string;
}

interface TokenSummary {
  name: string;
  grant?: Permissions;
  expired: boolean;
  lastCall?: string;
}

export const actions = {
  /** The secret is returned this once, and kept nowhere. */
  async tokenCreate(
    deps: TokenDeps,
    { name, flags }: { name: string; flags: GrantFlags },
  ): Promise<{ token: string; url: string; powers: Permissions; warnings: string[] }> {
    const { token, secret } = newToken(name);
    refuseTakenName(deps, name);
    if (deps.pins.find(name)) throw usage(`A peer is named ${name}. Pick another name.`);
    deps.tokens.save(token);
    const granted = await grants.grant(deps, { name, flags }).catch((error) => {
      deps.tokens.remove(token);
      throw error;
    });
    await deps.changed("token create", { name });
    return { token: secret, url: deps.config.current.publicUrl ?? localAddress(deps), ...granted };
  },

  tokenList: ({ tokens, clock, gate }: TokenDeps, _: object): TokenSummary[] =>
    tokens.all().map(({ name, root }) => {
      const [grant, use] = [tokens.powers(root), gate.deps.usage.of(root)];
      const expired = (grant?.expires ?? Infinity) <= clock.now();
      return { name, grant, expired, lastCall: use && new Date(use.last).toISOString() };
    }),

  async tokenRemove(deps: TokenDeps, { name }: { name: string }): Promise<void> {
    const token = deps.tokens.find(name);
    if (!token) throw usage(`No token is named "${name}". See them with: postern token list`);
    deps.tokens.remove(token);
    await deps.changed("token remove", { name });
    forgetApprovals(deps.gate, name);
  },
};
