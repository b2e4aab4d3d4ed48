import { milliseconds } from "../../lib/duration.ts";
import { usage } from "../../lib/errors.ts";
import { shortHash } from "../../packs/manifest.ts";
import {
  type Engagement,
  engagementSchema,
  type Rules,
  rulesSchema,
  type State,
} from "../../packs/security/engagements.ts";
import { signAs } from "../../packs/signers.ts";
import { formatIssues } from "../../protocol/json.ts";
import { checkedJwk } from "../../trust/keys.ts";
import { changed, type Parts } from "../parts.ts";

export type EngagementSummary = Rules & { hash: string; signer?: string; state: State };

const summary = ({ engagements, packs }: Parts, engagement: Engagement): EngagementSummary => ({
  ...engagement.rules,
  hash: shortHash(engagement.rules),
  signer: packs.signers.nameOf(engagement.signer),
  state: engagements.stateOf(engagement),
});

export const actions = {
  /** `until` is a time, or a length of time that counts from `from`. `device` is a JWK. */
  async engagementSign(
    parts: Parts,
    input: Pick<Rules, "name" | "targets" | "entries"> & { from?: number; until: number | string; device?: unknown },
  ): Promise<Engagement> {
    const { from = parts.clock.now(), until, device = parts.identity.jwk } = input;
    const end = typeof until === "string" ? from + milliseconds(until) : until;
    const { data: rules, error } = rulesSchema.safeParse({
      ...input,
      from,
      until: end,
      device: checkedJwk(device).kid,
    });
    if (error) throw usage(`${formatIssues(error)}.`);
    await changed(parts, "engagement sign", rules);
    return signAs(parts.identity, "engagement", { rules });
  },

  async engagementAdd(parts: Parts, input: { engagement: unknown }): Promise<EngagementSummary> {
    const { data: engagement, error } = engagementSchema.safeParse(input.engagement);
    if (error) throw usage(`That is not what \`postern engagement sign\` prints (${formatIssues(error)}).`);
    parts.engagements.add(engagement);
    const added = summary(parts, engagement);
    await changed(parts, "engagement add", { ...engagement.rules, hash: added.hash, key: engagement.signer });
    return added;
  },

  engagementList: (parts: Parts, _: object): EngagementSummary[] =>
    parts.engagements.all().map((engagement) => summary(parts, engagement)),

  async engagementRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    parts.engagements.remove(name);
    await changed(parts, "engagement remove", { name });
  },
};
