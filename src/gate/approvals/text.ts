import { oneLine, visible } from "../../lib/text.ts";
import type { Approval, Waiting } from "./approval.ts";

export const COVERS: Record<NonNullable<Approval["covers"]>, string> = {
  command: "exactly this command line",
  reads: "any read of this path",
  changes: "any change to this file",
  content: "exactly this content for this file",
  arguments: "exactly these arguments",
};

/** The subjects that the preview does not start with. */
export const otherSubjects = ({ subjects, preview, more }: Waiting): string[] =>
  subjects.filter((subject) => (more ? !`$ ${subject}`.startsWith(preview) : preview !== `$ ${subject}`));

/** Formats a waiting call. The caller's text is set off by a margin, with its control characters made visible. */
export function waitingLines(waiting: Waiting, howToSeeMore = `postern approvals show ${waiting.id}`): string[] {
  const { id, caller, tool, risk, reasons, preview, more, approvedBy, needs } = waiting;
  return [
    ...[
      `${id}  ${caller} wants ${tool} (${risk})`,
      ...otherSubjects(waiting).map((subject) => `  on ${subject}`),
      ...reasons.map((reason) => `  held because ${reason}`),
      ...(needs > 1
        ? [`  approved by ${approvedBy.length} of ${needs}: ${approvedBy.join(", ") || "nobody yet"}`]
        : []),
    ].map(oneLine),
    ...visible(preview.replace(/\n$/, ""))
      .split("\n")
      .map((line) => `  │ ${line.replaceAll("\t", "\\t")}`),
    ...(more ? [`  ${more} more characters follow. Read them before you answer, with: ${howToSeeMore}`] : []),
  ];
}
