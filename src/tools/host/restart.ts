import * as z from "zod";
import { outOfScope } from "../../gate/outcome.ts";
import { type Call, defineTool, failed, type Tool, text } from "../../gate/tool.ts";
import { unitLog } from "../../host/logs.ts";
import { describeState, hasSystemd } from "../../host/systemd.ts";
import { findNamed, type LoadedUnit, NO_SYSTEMD, restart, restartObstacle } from "../../host/units.ts";
import { messageOf } from "../../lib/errors.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { unitSchema } from "../../trust/units.ts";
import { type HostDeps, logEffect, scrubberOf } from "./log.ts";

const LOG_BYTES = 2500;

/** The preview calls this too, so that nobody is asked to approve what cannot work. */
async function restartable(name: string): Promise<LoadedUnit> {
  const unit = await findNamed(name);
  const obstacle = await restartObstacle(unit);
  if (obstacle) throw outOfScope("unit_closed", obstacle.text, obstacle.remedy);
  return unit;
}

/** A restart is not a request to read, so it neither fails over the log's label nor taints its caller. */
async function lastLines(host: HostDeps, unit: LoadedUnit, call: Call): Promise<string> {
  const log = await unitLog(unit, { bytes: LOG_BYTES, scrub: scrubberOf(host), signal: call.signal }).catch(messageOf);
  const verdict = call.peek(logEffect(host, unit.name));
  const withheld = `Its log is labelled ${showLabel(verdict.label)}`;
  if (verdict.denial) return `${withheld}, above your clearance.`;
  if (verdict.taints) return `${withheld}. host_read shows it, and that closes your ways out.`;
  await call.saw(verdict);
  return log;
}

export const hostRestart = (host: HostDeps): Tool =>
  defineTool({
    name: "host_restart",
    description: "Restart one of your systemd units on the real host, and see its state and last log lines.",
    input: z.strictObject({ unit: unitSchema }),
    unavailable: () => (hasSystemd() ? undefined : NO_SYSTEMD),
    worksUnder: ({ units, mode }) => units.length > 0 && mode !== "plan",
    effects: ({ unit }) => [{ kind: "unit", name: unit, risk: "R3" }],
    preview: async ({ unit }) => ({
      text: `Restart ${unit}, which is ${describeState((await restartable(unit)).state)}.`,
    }),
    async run(args, call) {
      const unit = await restartable(args.unit);
      const result = await restart(unit, call.signal);
      return (result.ok ? text : failed)(`${result.text}\n\n${await lastLines(host, unit, call)}`);
    },
  });
