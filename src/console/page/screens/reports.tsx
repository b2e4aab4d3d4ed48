import { visible } from "../../../lib/text.ts";
import type { ListedReport } from "../../../operator/reports.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Badge } from "../components.tsx";
import { Action } from "../controls.tsx";
import { capitalize, formatTime } from "../format.ts";
import { useLive } from "../hooks.ts";

const Card = ({ id, caller, kind, text, label, untrusted, created }: ListedReport) => (
  <article class="card stack" aria-label={`Report ${id} from ${caller}`}>
    <div class="top">
      <b>{caller}</b>
      <Badge tone={kind === "escalation" ? "warn" : "plain"}>{capitalize(kind)}</Badge>
      <Badge>{[label.level, ...label.compartments].join(", ")}</Badge>
      {untrusted && <Badge tone="warn">Had read untrusted content</Badge>}
      <span class="quiet">{formatTime(created)}</span>
    </div>
    <Block label={`Text of report ${id}`} text={visible(text)} />
    <div class="buttons">
      <Action run={() => act("reportDismiss", { id }).then(() => "Dismissed.")}>Dismiss</Action>
    </div>
  </article>
);

export function Reports() {
  const reports = useLive("reports", {}).value ?? [];
  return (
    <>
      {reports.length > 0 && <h2>Reports</h2>}
      {reports.map((report) => (
        <Card key={report.id} {...report} />
      ))}
    </>
  );
}
