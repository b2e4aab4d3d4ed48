import { connectorSummaries } from "../connectors/connectors.ts";
import { fault, ok, warning } from "../findings.ts";
import { ANSWER_MS, type Check } from "./check.ts";

/** Starts each connector that has something approved and is not switched off, and compares its definitions. */
export const connectors: Check = async ({ parts }) => {
  if (!parts) return [];
  const { off } = parts.gate.deps.switches;
  const due = parts.connectors
    .all()
    .filter(
      ({ name, saved }) => saved.pins.some((pin) => pin.approved) && !off.has("all") && !off.has(`connector:${name}`),
    );
  await Promise.allSettled(due.map((connector) => connector.check(AbortSignal.timeout(ANSWER_MS))));
  return connectorSummaries(parts).map(({ name, health, counts }) => {
    const remedy = `See: postern connector show ${name}`;
    if (health.fault) return fault(`${name} is failing. ${health.fault}`, remedy);
    if (counts.changed > 0) return fault(`${name} has ${counts.changed} changed since approval, and off.`, remedy);
    if (health.state === "starting")
      return warning(`${name} has not started within ${ANSWER_MS / 1000} s.`, `${remedy} --check`);
    if (counts.approved === 0) return warning(`${name} has nothing approved.`, remedy);
    return ok(`${name} has ${counts.approved} approved${counts.new > 0 ? ` and ${counts.new} not approved` : ""}.`);
  });
};
