// The journal as rows and as a chart.
import { decidingObjection } from "../../gate/decide/decide.ts";
import { subjectOf } from "../../gate/decide/facts.ts";
import type { Home } from "../../home/home.ts";
import { countVerdicts, type Decision, decisionOf, type Filter, queryJournal } from "../../journal/read.ts";
import type { JournalRecord } from "../../journal/record.ts";
import type { Clock } from "../../lib/clock.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import type { Channel } from "../action.ts";
import { MAX_SUBJECT_LENGTH, subjectsOf } from "./describe.ts";
import { type ExplainDeps, actions as explain } from "./explain.ts";
import { sentenceOf } from "./sentences.ts";

interface ActivityDeps {
  home: Home;
  clock: Clock;
}

const ROWS_IN_A_PAGE = 50;
const MAX_LINES_OF_A_CALL = 200;
/** A record is stamped a moment before it is written. */
const LAG_MS = 10_000;
const MAX_CHANGES_SEARCHED = 10_000;
const MAX_CHARTS_KEPT = 16;

/** How many bars each span has, and how long each bar is. */
const SPANS = { hour: [60, 60_000], day: [48, 1_800_000], week: [56, 10_800_000] } as const;

export type { Decision };
export type Span = keyof typeof SPANS;
export type Bar = Record<Decision | "start", number>;
type RowFilter = Pick<Filter, "caller" | "tool">;

export interface Row {
  seq: number;
  time: string;
  text: string;
  /** Present for a verdict on a call, or on something that turned up while it ran. */
  call?: { id: string; caller: string; tool: string; decision: Decision; risk?: string; layer?: string };
}

function rowOf(record: JournalRecord): Row | undefined {
  const { seq, time, kind } = record;
  const decision = decisionOf(record);
  const row = (text: string): Row => ({ seq, time, text: oneLine(clip(text, MAX_SUBJECT_LENGTH)) });
  if (kind === "call") {
    const { id, caller, tool, risk, effects, objections = [] } = record;
    const layer = decision === "allow" ? undefined : decidingObjection(objections)?.layer;
    // A call that is turned away before its effects are known has not really been scored.
    const scored = effects.length > 0 || decision !== "deny";
    const call = { id, caller, tool: oneLine(tool), decision: record.decision, risk: scored ? risk : undefined, layer };
    return { ...row(subjectsOf(effects).join(" ")), call };
  }
  if (kind === "effect" && record.denial) {
    const { id, caller, tool = "", effect, denial } = record;
    const call = { id, caller, tool, decision: "deny" as const, layer: denial.layer };
    return { ...row(`on the way: ${effect ? `${effect.kind} ${subjectOf(effect)}` : denial.reason}`), call };
  }
  // These belong to a call, and are shown with it.
  if (kind === "effect" || kind === "outcome") return undefined;
  // A client learns the epoch from the refusal of its first message, so those are routine.
  if (kind === "refusals" && Object.keys(record.codes).every((code) => code === "epoch_stale")) return undefined;
  // A remote console's own requests would fill its page. What they change has a record too.
  if (kind === "operator" && record.action === "request" && record.detail.via === "console") return undefined;
  return row(sentenceOf(record));
}

/** Caches each chart's counts up to record `seq`, so that a refresh reads only newer records. */
const charts = new Map<string, { seq: number; asked: number; bars: Bar[] }>();

export const actions = {
  /** Newest first. Pass the returned `cursor` for the next page, or `since` to poll for new rows. */
  async activity(
    { home, clock }: ActivityDeps,
    { decision, cursor, caller, tool, since }: RowFilter & { decision?: Decision; cursor?: string; since?: number },
    { signal }: Channel,
  ): Promise<{ rows: Row[]; cursor?: string; since: number }> {
    const asked = clock.now();
    // Most calls have two records.
    const limit = 2 * ROWS_IN_A_PAGE;
    const filter = { caller, tool, since, ...(decision === "deny" ? { denied: true } : { decision }) };
    const rows: Row[] = [];
    do {
      const page = await queryJournal(home.state("journal"), { ...filter, cursor, limit, signal });
      rows.push(...page.records.flatMap((record) => rowOf(record) ?? []));
      cursor = page.cursor;
    } while (cursor && rows.length < ROWS_IN_A_PAGE);
    return { rows, cursor, since: asked - LAG_MS };
  },

  /** The callers that the operator's latest changes name, including those that were removed since. */
  async pastCallers({ home }: ActivityDeps, _: object, { signal }: Channel): Promise<string[]> {
    const query = { caller: "operator", limit: MAX_CHANGES_SEARCHED, signal };
    const names = (await queryJournal(home.state("journal"), query)).records.flatMap((record) =>
      record.kind === "operator" && /^(peer |token |grant$)/.test(record.action) ? (record.detail.name ?? []) : [],
    );
    return [...new Set(names.map(String))];
  },

  /** The result of `why`, with the call's latest records as text. `over` says that the call and its job have ended, or never ran. */
  async callStory(deps: ExplainDeps & { jobs: Jobs }, { id }: { id: string }) {
    const { records = [], ...explanation } = await explain.why(deps, { id });
    const lines = records.slice(-MAX_LINES_OF_A_CALL).map((record) => {
      return { seq: record.seq, time: record.time, text: sentenceOf(record) };
    });
    const returned =
      explanation.decision === "deny" || records.some(({ kind }) => kind === "outcome" || kind === "approval");
    const over = returned && !deps.jobs.all().some(({ record, running }) => running && record.id === id);
    // The calls that it dispatched have their changes under their own ids.
    const mayHaveChanged = records.some(
      (record) => record.kind === "changes" || (record.kind === "call" && record.parent === id),
    );
    return { ...explanation, lines, over, mayHaveChanged };
  },

  /** Verdicts in equal steps of time, oldest first. */
  async activityChart(
    { home, clock }: ActivityDeps,
    { span, caller, tool }: RowFilter & { span: Span },
    { signal }: Channel,
  ): Promise<{ stepMs: number; bars: Bar[] }> {
    const [[count, stepMs], asked] = [SPANS[span], clock.now()];
    const first = (Math.floor(asked / stepMs) - count + 1) * stepMs;
    const key = JSON.stringify([home.dir, span, caller, tool]);
    const kept = charts.get(key);
    // The operator may have set the clock back.
    const known = kept && kept.asked <= asked ? kept : { seq: 0, asked: 0, bars: [] };
    // One bar more is counted than shown, since it may begin while the journal is read.
    const bars = Array.from({ length: count + 1 }, (_, index) => first + index * stepMs).map(
      (start): Bar => ({ start, allow: 0, deny: 0, ask: 0, ...known.bars.find((bar) => bar.start === start) }),
    );
    const query = { caller, tool, signal, since: first, after: known.seq };
    const seq = await countVerdicts(home.state("journal"), query, (time, decision, times) => {
      const bar = bars[Math.floor((time - first) / stepMs)];
      if (bar) bar[decision] += times;
    });
    charts.delete(key);
    charts.set(key, { seq, asked, bars });
    for (const old of [...charts.keys()].slice(0, -MAX_CHARTS_KEPT)) charts.delete(old);
    return { stepMs, bars: bars.slice(0, count) };
  },
};
