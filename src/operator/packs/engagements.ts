import type { Clock } from "../../lib/clock.ts";
import { milliseconds } from "../../lib/duration.ts";
import { usage } from "../../lib/errors.ts";
import { shortHash } from "../../packs/manifest.ts";
import type { Packs } from "../../packs/packs.ts";
import {
  type Engagement,
  type Engagements,
  engagementSchema,
  type Rules,
  rulesSchema,
  type State,
} from "../../packs/security/engagements.ts";
import { signAs } from "../../packs/signers.ts";
import { formatIssues } from "../../protocol/json.ts";
import { checkedJwk, type Identity } from "../../trust/keys.ts";
import type { Changed } from "../action.ts";

interface EngagementDeps {
  engagements: Engagements;
  packs: Packs;
  identity: Identity;
  clock: Clock;
  changed: Changed;
}

export type EngagementSummary = Rules & { hash: string; signer?: string; state: State };

const summary = ({ engagements, packs }: EngagementDeps, engagement: Engagement): EngagementSummary => ({
  ...engagement.rules,
  hash: shortHash(engagement.rules),
  signer: packs.signers.nameOf(engagement.signer),
  state: engagements.stateOf(engagement),
});

export const actions = {
  /** `until` is a time, or a length of time that counts from `from`. `device` is a JWK. */
  async engagementSign(
    deps: EngagementDeps,
    input: Pick<Rules, "name" | "targets" | "entries"> & { from?: number; until: number | string; device?: unknown },
  ): Promise<Engagement> {
    const { from = deps.clock.now(), until, device = deps.identity.jwk } = input;
    const end = typeof until === "string" ? from + milliseconds(until) : until;
    const { kid } = checkedJwk(device);
    const { data: rules, error } = rulesSchema.safeParse({ ...input, from, until: end, device: kid });
    if (error) throw usage(`${formatIssues(error)}.`);
    await deps.changed("engagement sign", rules);
    return signAs(deps.identity, "engagement", { rules });
  },

  async engagementAdd(deps: EngagementDeps, input: { engagement: unknown }): Promise<EngagementSummary> {
    const { data: engagement, error } = engagementSchema.safeParse(input.engagement);
    if (error) throw usage(`That is not what \`postern engagement sign\` prints (${formatIssues(error)}).`);
    deps.engagements.add(engagement);
    const added = summary(deps, engagement);
    await deps.changed("engagement add", { ...engagement.rules, hash: added.hash, key: engagement.signer });
    return added;
  },

  engagementList: (deps: EngagementDeps, _: object): EngagementSummary[] =>
    deps.engagements.all().map((engagement) => summary(deps, engagement)),

  async engagementRemove(deps: EngagementDeps, { name }: { name: string }): Promise<void> {
    deps.engagements.remove(name);
    await deps.changed("engagement remove", { name });
  },
};
