import type { Connectors } from "../../connectors/connectors.ts";
import type { Home } from "../../home/home.ts";
import type { Reports } from "../../home/reports.ts";
import type { Secrets } from "../../home/secrets.ts";
import type { Journal } from "../../journal/journal.ts";
import { clip } from "../../lib/text.ts";
import { hasAddress } from "../../protocol/route.ts";
import { VERSION } from "../../protocol/version.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import type { Streams } from "../../streams/streams.ts";
import type { Identity } from "../../trust/keys.ts";
import type { Network } from "../action.ts";
import { connectorSummaries } from "../connectors/connectors.ts";
import { type RosterDeps, actions as roster } from "../grants/roster.ts";
import { actions as reports } from "../reports.ts";

const MAX_REPORT_CHARACTERS = 80;

/** The parts whose state both `postern status` and the metrics report. */
export interface HealthDeps extends RosterDeps {
  journal: Journal;
  jobs: Jobs;
  sandbox: Sandbox;
  connectors: Connectors;
  network?: Network;
}

interface StatusDeps extends HealthDeps {
  home: Home;
  identity: Identity;
  streams: Streams;
  reports: Reports;
  secrets: Secrets;
  /** Where the service listens. Absent if none is running. */
  url?: string;
}

export const actions = {
  async status(deps: StatusDeps, _: object) {
    const { home, identity, config, gate, jobs, journal, sandbox, pins, url } = deps;
    const { callers, off } = await roster.roster(deps, {});
    const connectors = connectorSummaries(deps.connectors);
    return {
      name: config.current.name,
      key: identity.jwk.kid,
      home: home.dir,
      service:
        url === undefined ? null : { url, version: VERSION, pid: process.pid, seconds: Math.round(process.uptime()) },
      callers: callers
        .filter(({ grant }) => grant)
        .map(
          ({ name, status, grant, operator, posture: { tainted, untrusted, searched }, lastCall, calls, denied }) => {
            return { name, status, mode: grant?.mode, operator, tainted, untrusted, searched, lastCall, calls, denied };
          },
        )
        .sort((a, b) => (b.lastCall ?? "").localeCompare(a.lastCall ?? "")),
      peers: pins.all().flatMap((peer) => (hasAddress(peer) ? peer.name : [])),
      hubs: deps.network?.links() ?? [],
      models: Object.keys(config.current.models),
      connectors: connectors.map(({ name, health, counts }) => ({
        name,
        state: health.state,
        login: health.login,
        ...counts,
      })),
      streams: deps.streams.states(),
      waiting: gate.approvals.waiting().length,
      reports: reports
        .reports(deps, {})
        .map((report) => ({ ...report, text: clip(report.text, MAX_REPORT_CHARACTERS) })),
      running: jobs.all().filter(({ record }) => record.state === "running").length,
      off,
      faults: [
        config.fault,
        deps.secrets.vault.locked?.message,
        journal.fault?.message,
        url && (await sandbox.unavailable()),
      ].flatMap((why) => why || []),
    };
  },
};
