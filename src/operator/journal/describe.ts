import { decidingObjection } from "../../gate/decide/decide.ts";
import { subjectOf } from "../../gate/decide/facts.ts";
import type { JournalRecord } from "../../journal/record.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { Effect } from "../../trust/effects.ts";

export const MAX_SUBJECT_LENGTH = 300;

/** Plain values as `name=value`. Anything nested is left to `--json`. */
const pairs = (values: object = {}): string =>
  Object.entries(values)
    .flatMap(([name, value]) => (typeof value === "object" ? [] : `${name}=${value}`))
    .join(" ");

/** Each path or host once, though a call may both read and write it. */
export const subjectsOf = (effects: readonly Effect[]): string[] => [...new Set(effects.map(subjectOf))];

function words(record: JournalRecord): (string | undefined)[] {
  switch (record.kind) {
    case "call": {
      const objection = decidingObjection(record.objections ?? []);
      const what = [record.tool, ...subjectsOf(record.effects)].join(" ");
      const by = objection && record.decision !== "allow" ? `by ${objection.layer} (${objection.code})` : undefined;
      const who = record.holder ? `${record.holder} (under ${record.caller})` : record.caller;
      return [record.id, who, `${clip(what, MAX_SUBJECT_LENGTH)}:`, record.decision, by];
    }
    case "effect": {
      const { effect, denial } = record;
      const what = effect && `${effect.kind} ${clip(subjectOf(effect), MAX_SUBJECT_LENGTH)}:`;
      return [record.id, record.caller, what, denial ? `deny by ${denial.layer} (${denial.code})` : "allow"];
    }
    case "outcome":
      return [
        record.id,
        record.caller,
        `${record.status}, ${record.bytes} bytes in ${record.ms} ms`,
        pairs(record.notes),
      ];
    case "posture":
      return [record.id, record.caller, "read", record.what];
    case "changes": {
      const counts = (["made", "changed", "removed"] as const).flatMap((verb) =>
        record[verb] ? `${verb} ${record[verb]}` : [],
      );
      const lost = record.uncovered > 0 ? `(${record.uncovered} with no copy kept)` : undefined;
      return [record.id, record.caller, "files:", counts.join(", "), lost];
    }
    case "approval":
      return [record.id, record.caller, `was ${record.allow ? "approved" : "denied"} by ${record.by}`];
    case "operator": {
      const { name, expires, ...rest } = record.detail;
      const until = expires ? `until ${new Date(expires as number).toISOString().slice(0, 19)}Z` : undefined;
      return ["operator", record.action, name?.toString(), until, pairs(rest), record.by && `by ${record.by}`];
    }
    case "service":
      return ["service", record.event, pairs(record.detail)];
    case "refusals": {
      const callers = Object.entries(record.callers).map(([name, codes]) => `(${name}: ${pairs(codes)})`);
      return ["refused at admission:", pairs(record.codes), ...callers];
    }
    case "denials": {
      const counts = record.counts.map(({ tool, layer, code, count }) =>
        [count, tool, `by ${layer} (${code})`].filter(Boolean).join(" "),
      );
      return [record.caller, "was denied again:", counts.join(", ")];
    }
    case "checkpoint":
      return [`checkpoint of records ${record.after + 1} to ${record.seq - 1}`];
    default:
      return otherWords(record);
  }
}

const otherWords = ({ v, seq, time, hash, kind, id, caller, ...rest }: Record<string, unknown>): string[] => [
  ...[id, caller, kind].map((word) => String(word ?? "")),
  pairs(rest),
];

/** A record in one line, without its time. Control and invisible characters are escaped. */
export function describeRecord(record: JournalRecord): string {
  try {
    return oneLine(words(record).filter(Boolean).join(" "));
  } catch {
    return "a damaged record";
  }
}
