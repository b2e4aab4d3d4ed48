// The little that a console for many devices needs of each. The device reports changes, so that none is polled.
import * as z from "zod";
import type { Home } from "../../home/home.ts";
import { readUpgrades } from "../../home/upgrades.ts";
import { attempt } from "../../lib/errors.ts";
import { clip } from "../../lib/text.ts";
import { VERSION } from "../../protocol/version.ts";
import type { Channel } from "../action.ts";
import { actions as approvals } from "../approvals.ts";
import type { Launched } from "../upgrade.ts";

type SummaryDeps = Parameters<typeof approvals.approvalsWatch>[0] & { home: Home; launched?: Launched };

/** Nothing announces a bundle that is refused, so the device also looks this often. */
const LOOK_MS = 3000;
const MAX_WAITING = 256;
const MAX_FAILURE_LENGTH = 500;

const word = z.string().max(100);

export const summarySchema = z.object({
  version: word,
  waiting: z.array(z.object({ id: word, approvals: z.int() })).max(MAX_WAITING),
  /** The version of the switch `all`, while that is off. */
  stopped: word.optional(),
  /** An upgrade that is under way, and why the last one was given up. */
  upgrade: z.object({ to: word, onTrial: z.boolean() }).optional(),
  failure: z
    .string()
    .max(2 * MAX_FAILURE_LENGTH)
    .optional(),
});

export type Summary = z.infer<typeof summarySchema>;

function summaryOf({ home, gate, launched }: SummaryDeps): Summary {
  const { trial, failure } = attempt(() => readUpgrades(home)) ?? {};
  const waiting = gate.approvals.waiting().slice(0, MAX_WAITING);
  return {
    version: VERSION,
    waiting: waiting
      .map((one) => gate.approvals.view(one))
      .map(({ id, approvedBy }) => ({ id, approvals: approvedBy.length })),
    stopped: gate.deps.switches.versionOf("all"),
    upgrade: trial && { to: trial.version, onTrial: !!launched?.onTrial },
    failure: failure && clip(failure, MAX_FAILURE_LENGTH),
  };
}

export const actions = {
  /** Emits the summary now and whenever it differs. It counts as watching for approvals. */
  async summaryWatch(deps: SummaryDeps, _: object, { emit, signal }: Channel): Promise<void> {
    let last = "";
    function look(): void {
      const summary = summaryOf(deps);
      if (JSON.stringify(summary) !== last) emit(summary);
      last = JSON.stringify(summary);
    }
    const timer = setInterval(look, LOOK_MS);
    const stopReviewing = deps.gate.onReview(look);
    try {
      await approvals.approvalsWatch(deps, {}, { emit: look, signal });
    } finally {
      clearInterval(timer);
      stopReviewing();
    }
  },
};
