// Callers that are let in and granted in one step, without pairing: editors on this device, and bearer tokens.
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { newToken } from "../../home/tokens.ts";
import { usage } from "../../lib/errors.ts";
import type { PublicJwk } from "../../trust/keys.ts";
import { localAddress } from "../pairing/addresses.ts";
import { type PeerDeps, actions as peers } from "../pairing/peers.ts";
import { forgetApprovals, refuseTakenName } from "./callers.ts";
import { type GrantDeps, actions as grants } from "./grants.ts";
import { permissionsOf } from "./permissions.ts";
import { refuseBlockedSkills } from "./skills.ts";

interface ClientDeps extends GrantDeps, PeerDeps {
  /** Where the service listens. Absent if none is running. */
  url?: string;
}

/** OpenID Connect's limit. */
const MAX_SUBJECT_LENGTH = 255;

function newSubject({ config, tokens }: ClientDeps, subject: string) {
  const issuer = config.current.oauth?.issuer;
  if (!issuer) throw usage('No issuer is named. First add to the config: "oauth": { "issuer": "https://…" }');
  if (subject === "" || subject.length > MAX_SUBJECT_LENGTH)
    throw usage(`A subject is the "sub" of the issuer's tokens, of 1 to ${MAX_SUBJECT_LENGTH} characters.`);
  const taken = tokens.withSubject({ issuer, subject })?.name;
  if (taken) throw usage(`That subject is named ${taken} already. Change what it holds with: postern grant ${taken}`);
  return { issuer, subject };
}

export const actions = {
  /** Pins and grants the key of an editor on this device. With no flags, a grant that it has stays. */
  async editorAdmit(deps: ClientDeps, { name, key, flags }: { name: string; key: PublicJwk; flags: GrantFlags }) {
    // Bad flags fail before anything is pinned.
    refuseBlockedSkills(deps, permissionsOf(deps, flags), deps.pins.powers(key.kid));
    await peers.peerAdd(deps, { name, key });
    const add = Object.keys(flags).length === 0 && deps.pins.find(name)?.grant !== undefined;
    const granted = await grants.grant(deps, { name, flags, add });
    return { url: localAddress(deps), serving: deps.url !== undefined, ...granted };
  },

  /** The secret is returned this once, and kept nowhere. A `subject` signs in at the issuer, and gets none. */
  async tokenCreate(deps: ClientDeps, { name, flags, subject }: { name: string; flags: GrantFlags; subject?: string }) {
    const { token, secret } = newToken(name);
    refuseTakenName(deps, name);
    if (deps.pins.find(name)) throw usage(`A peer is named ${name}. Pick another name.`);
    const oauth = subject === undefined ? undefined : newSubject(deps, subject);
    deps.tokens.save({ ...token, oauth });
    const granted = await grants.grant(deps, { name, flags }).catch((error) => {
      deps.tokens.remove(name);
      throw error;
    });
    await deps.changed("token create", { name, ...oauth });
    const url = deps.config.current.publicUrl ?? localAddress(deps);
    return { token: oauth ? undefined : secret, oauth, url, ...granted };
  },

  tokenList: ({ tokens, clock, gate }: ClientDeps, _: object) =>
    tokens.all().map(({ name, root, oauth }) => {
      const [grant, use] = [tokens.powers(root), gate.deps.usage.of(root)];
      const expired = (grant?.expires ?? Infinity) <= clock.now();
      return { name, ...oauth, grant, expired, lastCall: use && new Date(use.last).toISOString() };
    }),

  async tokenRemove(deps: ClientDeps, { name }: { name: string }): Promise<void> {
    if (!deps.tokens.find(name)) throw usage(`No token is named "${name}". See them with: postern token list`);
    deps.tokens.remove(name);
    await deps.changed("token remove", { name });
    forgetApprovals(deps.gate, name);
  },
};
