// Rules of engagement: a signed statement of what may be assessed from one device, and when.
import * as z from "zod";
import { hostRule, toolPattern } from "../../home/config/grant-flags.ts";
import { type Home, NAME } from "../../home/home.ts";
import { readStored, writeStored } from "../../home/stored.ts";
import { usage } from "../../lib/errors.ts";
import { listed } from "../../trust/grant.ts";
import { reach, type Target } from "../../trust/hosts.ts";
import type { Identity } from "../../trust/keys.ts";
import { type Signers, signedBy } from "../signers.ts";

const MAX_ENGAGEMENTS = 64;
const MAX_TARGETS = 256;
/** The latest time that a Date can hold. */
const MAX_DATE_MS = 8.64e15;

const timestamp = z.number().min(0).max(MAX_DATE_MS);

export const rulesSchema = z
  .strictObject({
    name: z.string().regex(NAME, 'expected up to 64 letters, digits, "_", "." and "-"'),
    /** The `kid` of the device that may act on it. */
    device: z.string(),
    targets: z
      .array(hostRule.refine((host) => !/^\*(:|$)|\/0+(:|$)/.test(host), "that is every host. Name your own systems"))
      .min(1)
      .max(MAX_TARGETS),
    /** As tools are named in a grant. */
    entries: z.array(toolPattern).min(1).max(MAX_TARGETS),
    /** Device time, in milliseconds since 1970. */
    from: timestamp,
    until: timestamp,
  })
  .refine(({ from, until }) => from < until, "the period ends before it begins");
export type Rules = z.infer<typeof rulesSchema>;

export const engagementSchema = z.strictObject({ ...signedBy, rules: rulesSchema });
export type Engagement = z.infer<typeof engagementSchema>;

const storedSchema = z.object({ engagements: z.array(engagementSchema) });

export const covers = ({ targets, entries }: Rules, entry: string, target: Target): boolean =>
  listed(entries, entry) && reach(targets, target) === "name";

export const periodOf = ({ from, until }: Rules): string =>
  `from ${new Date(from).toISOString()} until ${new Date(until).toISOString()}`;

export type State = "in force" | "not begun" | "over" | "signer not trusted" | "for another key";

export class Engagements {
  readonly #file: string;
  #read: Engagement[] | undefined;

  constructor(
    home: Home,
    private readonly identity: Identity,
    private readonly signers: Signers,
    readonly now: () => number,
  ) {
    this.#file = home.config("engagements.json");
  }

  all(): readonly Engagement[] {
    this.#read ??= readStored(this.#file, storedSchema)?.engagements ?? [];
    return this.#read;
  }

  stateOf({ rules, signer }: Engagement): State {
    if (!this.signers.nameOf(signer)) return "signer not trusted";
    if (rules.device !== this.identity.jwk.kid) return "for another key";
    const now = this.now();
    return now < rules.from ? "not begun" : now < rules.until ? "in force" : "over";
  }

  /** Fails unless a trusted key signed it for this device. */
  check(engagement: Engagement): void {
    const { name, device } = engagement.rules;
    this.signers.check(`the rules of engagement ${name}`, "engagement", engagement);
    if (device === this.identity.jwk.kid) return;
    throw usage(`${name} was signed for another device. Have it signed with --for and this one's \`postern id\`.`);
  }

  /** Replaces any engagement of the same name. */
  add(engagement: Engagement): void {
    this.check(engagement);
    const others = this.all().filter(({ rules }) => rules.name !== engagement.rules.name);
    if (others.length >= MAX_ENGAGEMENTS) throw usage(`There are ${MAX_ENGAGEMENTS} engagements already. Remove one.`);
    this.#save([...others, engagement]);
  }

  remove(name: string): void {
    const others = this.all().filter(({ rules }) => rules.name !== name);
    if (others.length === this.all().length)
      throw usage(`No engagement is named "${name}". See: postern engagement list`);
    this.#save(others);
  }

  #save(engagements: Engagement[]): void {
    writeStored(this.#file, { engagements });
    this.#read = engagements;
  }
}
