import { oneLine, visible } from "../trust/text.ts";
import type { Waiting } from "./approval.ts";

/** A waiting call for a person to read. The caller's own text stands behind a margin, with nothing hidden in it. */
export function waitingLines({
  id,
  caller,
  tool,
  risk,
  reasons,
  subjects,
  preview,
  approvedBy,
  needs,
}: Waiting): string[] {
  const shown = subjects.filter((subject) => preview !== `$ ${subject}`);
  return [
    ...[
      `${id}  ${caller} wants ${tool} (${risk})`,
      ...shown.map((subject) => `  on ${subject}`),
      ...reasons.map((reason) => `  held because ${reason}`),
      ...(needs > 1
        ? [`  approved by ${approvedBy.length} of ${needs}: ${approvedBy.join(", ") || "nobody yet"}`]
        : []),
    ].map(oneLine),
    ...visible(preview.replace(/\n$/, ""))
      .split("\n")
      .map((line) => `  │ ${line.replaceAll("\t", "\\t")}`),
  ];
}
