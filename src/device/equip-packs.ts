// Builds the tools of packs, and security_run, around their mechanisms.
import dns from "node:dns/promises";
import type { Core, PackParts } from "../operator/parts.ts";
import { commandTool } from "../packs/commands.ts";
import type { PackDeps } from "../packs/deps.ts";
import { Packs, sourceOf } from "../packs/packs.ts";
import { Runs } from "../packs/runs.ts";
import { Engagements } from "../packs/security/engagements.ts";
import { securityRun } from "../packs/security/security-run.ts";
import { Signers } from "../packs/signers.ts";
import { skillTool } from "../packs/skills.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import { awaitJob } from "../tools/commands/job-report.ts";

/** A name that does not resolve is for the run itself to report. */
const lookup = async (host: string): Promise<string[]> =>
  (await dns.lookup(host, { all: true }).catch(() => [])).map(({ address }) => address);

export function equipPacks(core: Core, jobs: Jobs): PackParts & { stop(): Promise<void> } {
  const { home, identity, clock, gate, secrets } = core;
  const signers = new Signers(home, identity);
  const engagements = new Engagements(home, identity, signers, () => clock.now());
  const packs: Packs = new Packs(home, signers, (name, added) => {
    const tools = added?.signed.pack.entries.flatMap((entry) => {
      if (entry.kind === "assessment") return [];
      return entry.kind === "skill" ? skillTool(around, added, entry) : commandTool(around, runs, added, entry);
    });
    gate.registry.set(sourceOf(name), tools ?? []);
  });
  const around: PackDeps = { home, gate, jobs, packs, secrets, awaitJob };
  const runs = new Runs(around);
  gate.onReview(() => runs.review());
  gate.registry.set("security", [securityRun(around, runs, engagements, lookup)]);
  packs.load();
  return { packs, engagements, stop: () => runs.stop() };
}
