// The result of a check. `postern doctor` prints findings, and `postern grant` turns them into warnings.
import { messageOf } from "../lib/errors.ts";

const MAX_CHECKS_AT_ONCE = 32;

export interface Finding {
  /** A warning is something to know. A fault keeps something from working. */
  status: "ok" | "warning" | "fault";
  text: string;
  remedy?: string;
}

export const ok = (text: string): Finding => ({ status: "ok", text });

export const warning = (text: string, remedy?: string): Finding => ({ status: "warning", text, remedy });

export const fault = (text: string, remedy?: string): Finding => ({ status: "fault", text, remedy });

export const asWarnings = (findings: Finding[]): string[] =>
  findings.filter(({ status }) => status !== "ok").map(({ text, remedy = "" }) => `${text} ${remedy}`.trim());

/** Checks several things, in batches. A check that throws yields a fault, and the others go on. */
export async function checkEach(names: string[], check: (name: string) => Promise<Finding[]>): Promise<Finding[]> {
  const findings: Finding[][] = [];
  for (let first = 0; first < names.length; first += MAX_CHECKS_AT_ONCE) {
    const checked = names
      .slice(first, first + MAX_CHECKS_AT_ONCE)
      .map((name) => check(name).catch((error) => [fault(`${name}: ${messageOf(error)}`)]));
    findings.push(...(await Promise.all(checked)));
  }
  return findings.flat();
}
