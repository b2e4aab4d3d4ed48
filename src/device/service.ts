// Starts, reloads and stops the service.
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { answerControl } from "../doors/control.ts";
import { ConfigFile } from "../home/config/config.ts";
import type { Home } from "../home/home.ts";
import { lockOrConnect } from "../home/lock.ts";
import { Failure, messageOf } from "../lib/errors.ts";
import { removeDrafts } from "../lib/fs/files.ts";
import { log, setLogFormat } from "../lib/log.ts";
import { Mutex } from "../lib/mutex.ts";
import type { Changed } from "../operator/action.ts";
import { perform } from "../operator/actions.ts";
import type { ConsoleDoor } from "../operator/console.ts";
import { applyLog } from "../operator/fleet/apply.ts";
import { Notifier } from "../operator/notify.ts";
import { operators } from "../operator/remote/operators.ts";
import { VERSION } from "../protocol/version.ts";
import { assemble, type Device } from "./assemble.ts";
import { openNetwork } from "./network.ts";

const DRAIN_MS = 5000;
/** How often an idle service rereads the config, and checks running work for an expired grant. */
const REVIEW_MS = 2000;
/** How often locked secrets are tried again, as when the keychain opens at a login. */
const UNLOCK_RETRY_MS = 10_000;

/** Either the whole service starts, or nothing of it is left. */
export async function startService(home: Home, flags: { host?: string; port?: number }, launched?: Device["launched"]) {
  const holder = await lockOrConnect(home);
  if ("service" in holder) {
    holder.service.destroy();
    throw new Failure(
      "home_locked",
      `postern is already serving ${home.dir}. Stop that one, or use another --home.`,
      2,
    );
  }
  let assembled: Device | undefined;
  const close = async (): Promise<void> => {
    try {
      await assembled?.close();
    } finally {
      holder.lock.release();
    }
  };
  try {
    const config = new ConfigFile(home, { forRepair: true });
    setLogFormat(config.current.log);
    for (const folder of ["", "approvals", "drafts", "jobs", "posture", "reports", "tasks"])
      removeDrafts(home.state(folder));
    const device = assemble(home, config);
    assembled = device;
    if (config.suspended) {
      const restore = "The last good one comes back with: postern config restore";
      if (operators(device).length === 0) throw new Failure("config_invalid", `${config.fault}\n${restore}`, 2);
      log("error", `Only remote operators are served, until the config is repaired. ${config.fault}\n${restore}`);
    }
    const stopping = new AbortController();
    device.stopping = stopping.signal;
    if (device.fleet.place?.unapplied) await applyLog(device);
    device.launched = launched;
    const closeNetwork = await openNetwork(device, { ...flags });
    const monitor = monitoring(device);
    await monitor();
    let door: Promise<ConsoleDoor> | undefined;
    device.console = () => (door ??= loadConsole(device));
    const controls = new Set<Socket>();
    holder.lock.serve((socket) => {
      controls.add(socket.once("close", () => controls.delete(socket)));
      answerControl(socket, (...action) => perform(device, ...action));
    });
    device.journal.note({ kind: "service", event: "start", detail: { version: VERSION, url: device.url } });
    void device.sandbox.unavailable().then((fault) => fault && log("warn", `There is no shell_exec. ${fault}`));
    device.journal.reserve.refill();
    if (process.platform === "linux") device.sandbox.quotas.spare.adjust();
    device.undo.resume();
    void device.sandbox.guard.resume();
    device.streams.serve(true);
    device.notifier = new Notifier(device);
    let resumed = false;
    const applyConfig = (): void => {
      if (config.suspended) return;
      config.keepGood();
      device.notifier?.update();
      if (device.secrets.vault.locked) return;
      if (!resumed) device.tasks.resume();
      resumed = true;
    };
    applyConfig();
    void whenUnlocked(device, applyConfig);
    const watching = watch(device, () => {
      applyConfig();
      void monitor();
    });
    return {
      device,
      /** Takes no new request, gives those under way a moment to finish, and ends the rest. */
      async stop() {
        clearInterval(watching);
        stopping.abort();
        await closeNetwork(DRAIN_MS);
        device.journal.note({ kind: "service", event: "stop" });
        await close();
        // After an upgrade this process lives on, and must hold neither connections nor disk space.
        for (const socket of controls) socket.destroy();
        device.sandbox.quotas.spare.release();
      },
    };
  } catch (error) {
    await close();
    throw error;
  }
}

/** If the secrets are locked, waits until the keeper or the operator has brought their key, and then starts the rest. */
async function whenUnlocked({ secrets, network, stopping }: Device, start: () => void): Promise<void> {
  const { vault } = secrets;
  if (!vault.locked) return;
  log("error", `Callers are refused. ${vault.locked.message}`);
  try {
    while (vault.locked) {
      await sleep(UNLOCK_RETRY_MS, 0, { signal: stopping });
      await vault.retry(() => secrets.reload());
    }
    stopping?.throwIfAborted();
    log("info", "The secrets are unlocked.");
    start();
    await network?.update();
  } catch (error) {
    if (!stopping?.aborted) log("error", messageOf(error));
  }
}

async function loadConsole(device: Device): Promise<ConsoleDoor> {
  const via = "console";
  const changed: Changed = (action, detail) => device.changed(action, { ...detail, via });
  return (await import("../console/door.ts")).consoleDoor({
    egress: device.egress,
    stopping: device.stopping,
    perform: (action, input, channel) => perform({ ...device, via, changed }, action, input, channel),
    record: device.changed,
  });
}

function watch({ config, gate, journal, network }: Device, onConfig: () => void): NodeJS.Timeout {
  const review = (): void => void gate.review().catch((error) => log("error", messageOf(error)));
  config.onChange = () => {
    onConfig();
    if (config.suspended) log("error", `Callers are still refused. ${config.fault}`);
    else if (config.fault) log("warn", `The last good config stays in force. ${config.fault}`);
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

/** Returns a function that applies the config's log format and metrics port. A failure is only logged. */
function monitoring(device: Device): () => Promise<void> {
  let serving: { port: number; close(): void } | undefined;
  const mutex = new Mutex();

  async function follow(): Promise<void> {
    const port = device.stopping?.aborted ? undefined : device.config.current.metrics?.port;
    if (port === serving?.port) return;
    serving?.close();
    serving = undefined;
    if (port === undefined) return;
    serving = { port, close: await (await import("../doors/metrics.ts")).serveMetrics(device, port) };
  }

  const update = (): Promise<void> => {
    setLogFormat(device.config.current.log);
    return mutex.run(follow).catch((error) => log("warn", `There are no metrics. ${messageOf(error)}`));
  };
  device.stopping?.addEventListener("abort", update);
  return update;
}
