// Starts, reloads and stops the service.
import { answerControl } from "../doors/control.ts";
import { ConfigFile } from "../home/config/config.ts";
import type { Home } from "../home/home.ts";
import { lockOrConnect } from "../home/lock.ts";
import { Failure, messageOf } from "../lib/errors.ts";
import { removeDrafts } from "../lib/fs/files.ts";
import { log, setLogFormat } from "../lib/log.ts";
import { perform } from "../operator/actions.ts";
import { type ConsoleDoor, changed, type Parts } from "../operator/parts.ts";
import { VERSION } from "../protocol/version.ts";
import { assemble, type Device } from "./assemble.ts";
import { monitoring } from "./monitoring.ts";
import { openNetwork } from "./network.ts";

const DRAIN_MS = 5000;
/** How often the config is looked at, and running work is checked for an expired grant, when no call prompts it. */
const REVIEW_MS = 2000;

export interface Service {
  parts: Parts;
  /** Takes no new request, gives those under way a moment to finish, and ends the rest. */
  stop(): Promise<void>;
}

/** Either the whole service starts, or nothing of it is left. */
export async function startService(home: Home, flags: { host?: string; port?: number }): Promise<Service> {
  const holder = await lockOrConnect(home);
  if ("service" in holder) {
    holder.service.destroy();
    throw new Failure(
      "home_locked",
      `postern is already serving ${home.dir}. Stop that one, or use another --home.`,
      2,
    );
  }
  let device: Device | undefined;
  const close = async (): Promise<void> => {
    try {
      await device?.close();
    } finally {
      holder.lock.release();
    }
  };
  try {
    const config = new ConfigFile(home);
    setLogFormat(config.current.log);
    for (const folder of ["", "approvals", "drafts", "jobs", "posture", "tasks"]) removeDrafts(home.state(folder));
    const parts = assemble(home, config);
    device = parts;
    const stopping = new AbortController();
    parts.stopping = stopping.signal;
    const closeNetwork = await openNetwork(parts, { ...flags });
    const monitor = monitoring(parts);
    await monitor();
    let door: Promise<ConsoleDoor> | undefined;
    parts.console = () => (door ??= loadConsole(parts));
    holder.lock.serve((socket) => answerControl(socket, (...action) => perform(parts, ...action)));
    parts.journal.note({ kind: "service", event: "start", detail: { version: VERSION, url: parts.url } });
    void parts.sandbox.unavailable().then((fault) => fault && log("warn", `There is no shell_exec. ${fault}`));
    parts.journal.reserve.refill();
    if (process.platform === "linux") parts.sandbox.quotas.spare.adjust();
    parts.tasks.resume();
    const watching = watch(parts, monitor);
    return {
      parts,
      async stop() {
        clearInterval(watching);
        stopping.abort();
        await closeNetwork(DRAIN_MS);
        parts.journal.note({ kind: "service", event: "stop" });
        await close();
      },
    };
  } catch (error) {
    await close();
    throw error;
  }
}

async function loadConsole(parts: Parts): Promise<ConsoleDoor> {
  const { egress, journal, stopping } = parts;
  const viaConsole: Parts = Object.assign(Object.create(parts), { via: "console" });
  return (await import("../console/door.ts")).consoleDoor({
    egress,
    journal,
    stopping,
    perform: (...action) => perform(viaConsole, ...action),
    record: (action, detail) => changed(parts, action, detail),
  });
}

function watch({ config, gate, journal, network }: Parts, monitor: () => Promise<void>): NodeJS.Timeout {
  const review = (): void => void gate.review().catch((error) => log("error", messageOf(error)));
  config.onChange = () => {
    void monitor();
    if (config.fault) log("warn", `The last good config stays in force. ${config.fault}`);
    else log("info", "Reloaded the config.");
    journal.note({ kind: "service", event: config.fault ? "config refused" : "config reloaded" });
    void network?.update();
    review();
  };
  return setInterval(() => {
    config.refresh();
    gate.approvals.expire();
    journal.reserve.refill();
    review();
  }, REVIEW_MS);
}
