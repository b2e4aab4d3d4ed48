import { hasAddress } from "../../protocol/route.ts";
import { VERSION } from "../../protocol/version.ts";
import { connectorSummaries } from "../connectors/connectors.ts";
import { actions as roster } from "../grants/roster.ts";
import type { Parts } from "../parts.ts";

export const actions = {
  async status(parts: Parts, _: object) {
    const { home, identity, config, gate, jobs, journal, sandbox, pins, url } = parts;
    const { callers, off } = await roster.roster(parts, {});
    return {
      name: config.current.name,
      key: identity.jwk.kid,
      home: home.dir,
      service:
        url === undefined ? null : { url, version: VERSION, pid: process.pid, seconds: Math.round(process.uptime()) },
      callers: callers
        .filter(({ grant }) => grant)
        .map(({ name, status, grant, posture: { tainted, untrusted }, lastCall, calls, denied }) => {
          return { name, status, mode: grant?.mode, tainted, untrusted, lastCall, calls, denied };
        })
        .sort((a, b) => (b.lastCall ?? "").localeCompare(a.lastCall ?? "")),
      peers: pins.all().flatMap((peer) => (hasAddress(peer) ? peer.name : [])),
      hubs: parts.network?.links() ?? [],
      models: Object.keys(config.current.models),
      connectors: connectorSummaries(parts).map(({ name, health, counts }) => ({
        name,
        state: health.state,
        ...counts,
      })),
      waiting: gate.approvals.waiting().length,
      running: jobs.all().filter(({ record }) => record.state === "running").length,
      off,
      faults: [config.fault, journal.fault?.message, url && (await sandbox.unavailable())].flatMap((why) => why || []),
    };
  },
};
