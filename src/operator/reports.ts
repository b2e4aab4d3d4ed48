import type { Report, Reports } from "../home/reports.ts";
import type { Changed } from "./action.ts";

export type ListedReport = Omit<Report, "root" | "created"> & { created: string };

export const actions = {
  /** Escalations first, and otherwise the newest. */
  reports: ({ reports }: { reports: Reports }, _: object): ListedReport[] =>
    reports
      .all()
      .map(({ root: _, created, ...report }) => ({ ...report, created: new Date(created).toISOString() }))
      .sort((a, b) => Number(b.kind === "escalation") - Number(a.kind === "escalation")),

  /** Without an id, it dismisses all. Returns how many went. */
  async reportDismiss(deps: { reports: Reports; changed: Changed }, { id }: { id?: string }): Promise<number> {
    const ids = id === undefined ? deps.reports.all().map((report) => report.id) : [id];
    for (const each of ids) deps.reports.remove(each);
    await deps.changed("reports dismiss", { id, count: ids.length });
    return ids.length;
  },
};
