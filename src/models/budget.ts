import * as z from "zod";
import type { Home } from "../home/home.ts";
import { Ledger } from "../home/ledger.ts";

const DAY_MS = 86_400_000;

const spentSchema = z.object({ day: z.number(), tokens: z.number(), queries: z.number() });
type Spent = z.infer<typeof spentSchema>;

/** The tokens that each pinned key has used today, by device time in UTC. */
export class Budget extends Ledger<Spent> {
  constructor(
    home: Home,
    private readonly now: () => number,
  ) {
    super(home.state("tokens-spent.json"), spentSchema, 5000);
  }

  today(root: string): Spent {
    const [day, spent] = [Math.floor(this.now() / DAY_MS), this.entries.get(root)];
    return spent?.day === day ? spent : { day, tokens: 0, queries: 0 };
  }

  get minutesLeft(): number {
    return Math.ceil((DAY_MS - (this.now() % DAY_MS)) / 60_000);
  }

  spend(root: string, tokens: number, cap: number): void {
    const spent = this.today(root);
    this.set(root, { ...spent, tokens: spent.tokens + tokens, queries: spent.queries + 1 });
    if (spent.tokens + tokens >= cap) this.flush();
  }
}
