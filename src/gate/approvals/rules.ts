import * as z from "zod";
import type { Home } from "../../home/home.ts";
import { readStored, writeStored } from "../../home/stored.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { type Approval, coversSchema, idOf } from "./approval.ts";

const MAX_RULES = 1000;

const ruleSchema = z.object({
  id: z.string(),
  caller: z.string(),
  tool: z.string(),
  subjects: z.array(z.string()),
  key: z.string(),
  /** Absent for a command line, which `subjects` gives in full. */
  covers: coversSchema.optional(),
});

/**
 * An "always allow" rule. It matches one caller and tool, the same command, path or arguments, and the same objections.
 */
export type Rule = z.infer<typeof ruleSchema>;

export class Rules {
  readonly #file: string;
  all: readonly Rule[] = [];

  constructor(home: Home) {
    this.#file = home.state("rules.json");
    try {
      this.all = readStored(this.#file, z.object({ rules: z.array(ruleSchema) }))?.rules ?? [];
    } catch (error) {
      log("warn", `No "always" rule applies. ${messageOf(error)}`);
    }
  }

  add(approval: Approval): void {
    const { caller, tool, subjects, ruleKey: key } = approval;
    const covers = approval.covers === "command" ? undefined : approval.covers;
    if (this.all.length >= MAX_RULES) {
      throw new Failure("too_many_rules", `There are already ${MAX_RULES} rules. Remove some: postern approvals rules`);
    }
    this.#save([
      ...this.all.filter((rule) => rule.key !== key),
      { id: idOf(approval), caller: caller.name, tool, subjects, key, covers },
    ]);
  }

  remove(id: string): void {
    const kept = this.all.filter((rule) => rule.id !== id);
    if (kept.length === this.all.length)
      throw new Failure("rule_unknown", `There is no rule ${id}. See: postern approvals rules`);
    this.#save(kept);
  }

  #save(rules: Rule[]): void {
    writeStored(this.#file, { rules });
    this.all = rules;
  }
}
