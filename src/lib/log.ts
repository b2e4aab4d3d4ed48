import { oneLine } from "./text.ts";

let asJson = false;

export function setLogFormat(format: "text" | "json"): void {
  asJson = format === "json";
}

/** The service's log, on stderr. It is for faults and changes; calls are in the journal. */
export function log(level: "info" | "warn" | "error", text: string): void {
  const message = oneLine(text);
  const line = asJson
    ? JSON.stringify({ time: new Date().toISOString(), level, message })
    : `${level === "info" ? "" : `${level}: `}${message}`;
  process.stderr.write(`${line}\n`);
}
