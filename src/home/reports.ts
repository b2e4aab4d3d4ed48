// What callers have told the operator. A report stays until it is dismissed, or newer ones of its caller replace it.
import * as z from "zod";
import { Failure } from "../lib/errors.ts";
import { removeFile } from "../lib/fs/files.ts";
import { labelSchema } from "../trust/labels/labels.ts";
import type { Home } from "./home.ts";
import { RecordStore } from "./record-store.ts";

export const REPORT_KINDS = ["status", "handoff", "friction", "escalation"] as const;

/** An owner is one kind of one pinned key's, so a run of statuses pushes out no escalation. */
const RETENTION = { maxPerOwner: 10, maxCount: 500, maxBytes: Number.POSITIVE_INFINITY };
/** A report that is younger than this is not pushed out by its own caller, who is refused instead. */
const MIN_KEPT_MS = 60_000;

const reportSchema = z.object({
  /** That of the call that made it. */
  id: z.string(),
  caller: z.string(),
  root: z.string(),
  kind: z.enum(REPORT_KINDS),
  text: z.string(),
  /** Of all that the caller had read. */
  label: labelSchema,
  untrusted: z.boolean(),
  created: z.number(),
});

export type Report = z.infer<typeof reportSchema>;

export const ownerOf = ({ root, kind }: Report): string => `${root} ${kind}`;

export class Reports {
  onAdd: () => void = () => {};
  readonly #store: RecordStore<Report, Report>;

  constructor(home: Home) {
    this.#store = new RecordStore<Report, Report>({
      noun: "report",
      folder: home.state("reports"),
      schema: reportSchema,
      entryOf: (report) => report,
      compare: (a, b) => a.created - b.created,
    });
  }

  /** Newest first. */
  all(): Report[] {
    return [...this.#store.index.values()].reverse();
  }

  add(report: Report): void {
    const recent = this.all().filter(
      (other) => ownerOf(other) === ownerOf(report) && report.created - other.created < MIN_KEPT_MS,
    );
    if (recent.length >= RETENTION.maxPerOwner) {
      const why = `You have left ${recent.length} ${report.kind} reports in the last minute.`;
      throw new Failure("too_many_reports", `${why} Wait, and put what is new into one.`);
    }
    this.#store.write(report);
    this.#store.index.set(report.id, report);
    const kept = this.all().map((each) => ({ id: each.id, owner: ownerOf(each), bytes: 0 }));
    this.#store.prune(kept, RETENTION, report.id);
    this.onAdd();
  }

  remove(id: string): void {
    if (!this.#store.index.has(id))
      throw new Failure("report_unknown", `There is no report ${id}. See: postern reports`);
    removeFile(this.#store.file(id));
    this.#store.index.delete(id);
  }
}
