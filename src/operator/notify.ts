// Posts a notice for each call that waits for approval and each report, to the endpoints under "notify" in the config.
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { type Approval, idOf } from "../gate/approvals/approval.ts";
import type { Gate } from "../gate/gate.ts";
import type { ConfigFile } from "../home/config/config.ts";
import type { Config } from "../home/config/schema.ts";
import { ownerOf, type Report, type Reports } from "../home/reports.ts";
import type { Secrets } from "../home/secrets.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { withTimeout } from "../lib/timeout.ts";
import { providerFetch } from "../peers/http.ts";

const TIMEOUT_MS = 10_000;
/** Slack takes one message a second. After a failure the pause doubles. */
const MIN_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 5 * 60_000;
const MAX_REPORT_AGE_MS = 3_600_000;

type Endpoint = Config["notify"][number];

interface NotifyDeps {
  config: ConfigFile;
  gate: Gate;
  secrets: Secrets;
  reports: Reports;
  /** Aborted when the service begins to stop. */
  stopping?: AbortSignal;
}

/** An endpoint is cleared for nothing. So a notice has only names that the operator chose: no path, command or text. */
interface Notice {
  event: "waiting" | "report";
  id: string;
  text: string;
  [name: string]: string;
}

function reportNotice(device: string, { id, caller, kind }: Report): Notice {
  const text = `${caller} left a report (${kind}) on ${device}.\nRead it with: postern reports`;
  return { event: "report", device, id, caller, kind, text };
}

function approvalNotice(device: string, approval: Approval): Notice {
  const { caller, tool, risk, expires } = approval;
  const id = idOf(approval);
  const text = `${caller.name} waits for approval of ${tool} (${risk}) on ${device}.\nSee it with: postern approvals show ${id}`;
  return {
    event: "waiting",
    device,
    id,
    caller: caller.name,
    tool,
    risk,
    expires: new Date(expires).toISOString(),
    text,
  };
}

const JSON_TYPE = { "content-type": "application/json" };
const SLACK_ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

type Format = (notice: Notice) => { headers: Record<string, string>; body: string };

const FORMATS: Record<Endpoint["format"], Format> = {
  ntfy: ({ event, kind, text }) => ({
    headers: {
      "content-type": "text/plain; charset=utf-8",
      ...(event === "waiting" || kind === "escalation"
        ? { title: "postern needs an answer", priority: "high" }
        : { title: "postern has a report", priority: "low" }),
    },
    body: text,
  }),
  slack: ({ text }) => ({
    headers: JSON_TYPE,
    body: JSON.stringify({ text: text.replace(/[&<>]/g, (sign) => SLACK_ENTITIES[sign] as string), mrkdwn: false }),
  }),
  json: (notice) => ({ headers: JSON_TYPE, body: JSON.stringify(notice) }),
};

interface Delivery {
  /** The ids of the notices that the endpoint has taken. */
  sent: Set<string>;
  busy?: boolean;
  fault?: string;
}

/** The waiting calls and the reports are its only queue, so a notice is retried for as long as it is due. */
export class Notifier {
  #deliveries = new Map<string, Delivery>();

  constructor(private readonly deps: NotifyDeps) {
    deps.gate.approvals.onChange(() => this.update());
    deps.reports.onAdd = () => this.update();
  }

  /** The waiting calls come first. Of the last hour's reports, each caller's newest of each kind follows. */
  #due(): Notice[] {
    const { config, gate, reports } = this.deps;
    const { name = os.hostname() } = config.current;
    const recent = reports.all().filter(({ created }) => gate.deps.now() - created < MAX_REPORT_AGE_MS);
    const newest = new Map(recent.reverse().map((report) => [ownerOf(report), report]));
    return [
      ...gate.approvals.waiting().map((approval) => approvalNotice(name, approval)),
      ...[...newest.values()].map((report) => reportNotice(name, report)),
    ];
  }

  /** Why the last post to an endpoint failed, if it did. */
  faultOf(endpoint: Endpoint): string | undefined {
    return this.#deliveries.get(JSON.stringify(endpoint))?.fault;
  }

  /** Call it when the config has changed. */
  update(): void {
    const [before, now] = [this.#deliveries, new Map<string, Delivery>()];
    this.#deliveries = now;
    for (const endpoint of this.deps.config.current.notify) {
      const key = JSON.stringify(endpoint);
      const delivery = now.get(key) ?? before.get(key) ?? { sent: new Set() };
      now.set(key, delivery);
      if (delivery.busy) continue;
      delivery.busy = true;
      setImmediate(() => this.#drain(endpoint, delivery));
    }
  }

  async #drain(endpoint: Endpoint, delivery: Delivery): Promise<void> {
    const { stopping } = this.deps;
    const isWanted = (): boolean => !stopping?.aborted && this.#deliveries.get(JSON.stringify(endpoint)) === delivery;
    for (let pause = MIN_PAUSE_MS; isWanted(); await sleep(pause, 0, { ref: false })) {
      const due = this.#due();
      delivery.sent = new Set(due.map(({ id }) => id).filter((id) => delivery.sent.has(id)));
      const next = due.find(({ id }) => !delivery.sent.has(id));
      if (!next) break;
      const { fault, retryMs = 0 } = await this.#post(endpoint, next);
      // The path is left out, since for ntfy and Slack it is the credential.
      if (fault && fault !== delivery.fault) log("warn", `${new URL(endpoint.url).origin} took no notice: ${fault}`);
      delivery.fault = fault;
      if (!fault) delivery.sent.add(next.id);
      pause = fault ? Math.min(Math.max(2 * pause, retryMs), MAX_PAUSE_MS) : MIN_PAUSE_MS;
    }
    delivery.busy = false;
  }

  async #post({ url, format, secret }: Endpoint, notice: Notice): Promise<{ fault?: string; retryMs?: number }> {
    const { secrets, stopping } = this.deps;
    try {
      const { headers, body } = FORMATS[format](notice);
      const authorization: Record<string, string> = secret ? { authorization: `Bearer ${secrets.get(secret)}` } : {};
      return await withTimeout(TIMEOUT_MS, stopping, async (signal) => {
        const response = await providerFetch(url, {
          method: "POST",
          headers: { ...headers, ...authorization },
          body,
          signal,
        });
        await response.body?.cancel();
        const retryMs = 1000 * (Number(response.headers.get("retry-after")) || 0);
        return response.ok ? {} : { fault: `it answered with status ${response.status}`, retryMs };
      });
    } catch (error) {
      return { fault: secrets.redact(messageOf(error)) };
    }
  }
}
