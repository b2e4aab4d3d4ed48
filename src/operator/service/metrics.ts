// The device in Prometheus's text format. No label value is text that a caller chose.

import { decidingObjection } from "../../gate/decide/decide.ts";
import type { JournalRecord } from "../../journal/record.ts";
import { VERSION } from "../../protocol/version.ts";
import { isOpen } from "../../tasks/record.ts";
import type { Tasks } from "../../tasks/tasks.ts";
import { allCallers, grantOf } from "../grants/callers.ts";
import type { HealthDeps } from "./status.ts";

export interface MetricsDeps extends HealthDeps {
  tasks: Tasks;
}

/** For each counter. Further sets of labels are counted together. */
const MAX_SERIES = 2000;
const BUCKETS_S = [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600, Number.POSITIVE_INFINITY];

/** A sample's name after the family's own, with its labels; and its value. */
type Sample = [string, number | boolean];

const labelled = (labels: Record<string, string>): string =>
  `{${Object.entries(labels).map(([name, value]) => `${name}=${JSON.stringify(value)}`)}}`;

const samplesBy = (label: string, values: Record<string, Sample[1]>): Sample[] =>
  Object.entries(values).map(([key, value]) => [labelled({ [label]: key }), value]);

const family = (name: string, type: string, help: string, samples: Iterable<Sample> | Sample[1]): string[] => [
  `# HELP ${name} ${help}`,
  `# TYPE ${name} ${type}`,
  ...[...(typeof samples === "object" ? samples : [["", samples]])].map(([rest, value]) => `${name}${rest} ${+value}`),
];

class Counter extends Map<string, number> {
  add(labels: Record<string, string>, amount = 1): void {
    const own = labelled(labels);
    const key = this.has(own) || this.size < MAX_SERIES ? own : labelled({ overflow: "true" });
    this.set(key, (this.get(key) ?? 0) + amount);
  }
}

export class Metrics {
  readonly #calls = new Counter();
  readonly #denials = new Counter();
  readonly #outcomes = new Counter();
  readonly #tokens = new Counter();
  readonly #buckets = BUCKETS_S.map((upTo) => ({ upTo, count: 0 }));
  #seconds = 0;

  constructor(private readonly deps: MetricsDeps) {}

  count(record: JournalRecord): void {
    if (record.kind === "call") {
      const { caller, decision } = record;
      this.#calls.add({ caller, tool: this.deps.gate.registry.get(record.tool)?.name ?? "(unknown)", decision });
    }
    const denial =
      record.kind === "call" ? decidingObjection(record.objections ?? []) : record.kind === "effect" && record.denial;
    if (denial && denial.decision === "deny") this.#denials.add({ layer: denial.layer, code: denial.code });
    if (record.kind === "denials") {
      for (const { tool = "(unknown)", layer, code, count } of record.counts) {
        this.#calls.add({ caller: record.caller, tool, decision: "deny" }, count);
        this.#denials.add({ layer, code }, count);
      }
    }
    if (record.kind !== "outcome") return;
    const { caller, status, ms, notes = {} } = record;
    this.#outcomes.add({ status });
    this.#seconds += ms / 1000;
    for (const bucket of this.#buckets) if (ms / 1000 <= bucket.upTo) bucket.count++;
    for (const kind of ["prompt", "completion"]) {
      const tokens = notes[`${kind}_tokens`];
      if (notes.model && typeof tokens === "number")
        this.#tokens.add({ caller, model: `${notes.model}`, kind }, tokens);
    }
  }

  async text(): Promise<string> {
    return `${[...this.#counters(), ...(await gauges(this.deps)), ...ownProcess()].flat().join("\n")}\n`;
  }

  #counters(): string[][] {
    const refused = this.deps.journal.refusals.totals.codes;
    const counter = (name: string, help: string, samples: Iterable<Sample>): string[] =>
      family(`postern_${name}_total`, "counter", help, samples);
    return [
      counter("calls", "Calls, by their verdict.", this.#calls),
      counter("denials", "Denials of calls, and of what turned up while they ran.", this.#denials),
      counter("outcomes", "Calls that ran, by how they ended.", this.#outcomes),
      counter("model_tokens", "Tokens sent to models and received from them.", this.#tokens),
      counter("refusals", "Requests turned away before the gate.", samplesBy("code", refused)),
      family("postern_call_duration_seconds", "histogram", "How long calls ran.", [
        ...this.#buckets.map(
          ({ upTo, count }): Sample => [`_bucket{le="${`${upTo}`.replace("Infinity", "+Inf")}"}`, count],
        ),
        ["_sum", this.#seconds],
        ["_count", this.#buckets.at(-1)?.count ?? 0],
      ]),
    ];
  }
}

async function gauges(deps: MetricsDeps): Promise<string[][]> {
  const { gate, jobs, tasks, journal, config, sandbox, network, connectors } = deps;
  const gauge = (name: string, help: string, samples: Sample[] | Sample[1]): string[] =>
    family(`postern_${name}`, "gauge", help, samples);
  const expiries = allCallers(deps).flatMap(({ name, root }): Sample[] => {
    const expires = grantOf(deps, root)?.expires;
    return expires ? [[labelled({ caller: name }), expires / 1000]] : [];
  });
  const working = { journal: !journal.fault, config: !config.fault, sandbox: !(await sandbox.unavailable()) };
  const off = [...gate.deps.switches.off].map((target): Sample => [labelled({ target }), 1]);
  const links = (network?.links() ?? []).map(({ hub, state }): Sample => [labelled({ hub }), state === "up"]);
  const failing = connectors
    .all()
    .map(({ name, health }): Sample => [labelled({ connector: name }), health.state === "failing"]);
  return [
    gauge("build_info", "The version that runs.", [[labelled({ version: VERSION }), 1]]),
    gauge("approvals_waiting", "Calls that wait for an answer.", gate.approvals.waiting().length),
    gauge("jobs_running", "Commands that run.", jobs.all().filter(({ running }) => running).length),
    gauge("tasks_open", "Tasks and coding runs that have not ended.", tasks.all().filter(isOpen).length),
    gauge("switched_off", "The kill switches that are off.", off),
    gauge("working", "Whether each part works.", samplesBy("part", working)),
    gauge("hub_link_up", "Whether the link to each hub is up.", links),
    gauge("connector_failing", "Whether each connector is failing.", failing),
    gauge("grant_expiry_timestamp_seconds", "When each grant expires, in device time.", expiries),
  ];
}

function ownProcess(): string[][] {
  const { user, system } = process.cpuUsage();
  return [
    family("process_cpu_seconds_total", "counter", "CPU time of the service itself.", (user + system) / 1e6),
    family("process_resident_memory_bytes", "gauge", "Memory of the service itself.", process.memoryUsage.rss()),
    family("process_start_time_seconds", "gauge", "When the service started.", performance.timeOrigin / 1000),
  ];
}
