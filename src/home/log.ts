import { oneLine } from "../trust/text.ts";

/** The service's log, on stderr. It is for faults and changes; calls are in the journal. */
export function log(level: "info" | "warn" | "error", message: string): void {
  process.stderr.write(`${level === "info" ? "" : `${level}: `}${oneLine(message)}\n`);
}
