// What host_read and host_restart share about a unit's log.
import type { ConfigFile } from "../../home/config/config.ts";
import type { Secrets } from "../../home/secrets.ts";
import { MIN_REDACTED_LENGTH } from "../../lib/redactor.ts";
import type { Effect } from "../../trust/effects.ts";
import { INTERNAL, join, type Label } from "../../trust/labels/labels.ts";

export interface HostDeps {
  config: ConfigFile;
  secrets: Secrets;
}

/** As with paths, a log has the labels of all its rules, and is internal if it has none. */
export function logEffect({ config }: HostDeps, unit: string): Effect & { label: Label } {
  const labels = config.current.labels
    .filter((rule) => rule.unit === unit)
    .map(({ level, compartments }) => ({ level, compartments }));
  return { kind: "see", what: `the log of ${unit}`, label: labels.length > 0 ? labels.reduce(join) : INTERNAL };
}

/** A log stores each line as its own entry, so a secret of several lines is also redacted line by line. */
export function scrubberOf({ secrets }: HostDeps): (text: string) => string {
  const pieces = secrets.names().flatMap((name) => {
    const lines = secrets.get(name).split("\n");
    return lines.map((line) => ({ name, line: line.trim() })).filter(({ line }) => line.length >= MIN_REDACTED_LENGTH);
  });
  return (text) =>
    pieces.reduce((rest, { name, line }) => rest.replaceAll(line, `[secret ${name}]`), secrets.redact(text));
}
