import { spawn } from "node:child_process";
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { Command } from "commander";
import { readRecord, recordFile } from "../../client/relay/record.ts";
import { checkedName } from "../../home/home.ts";
import { codeOf, Failure, usage } from "../../lib/errors.ts";
import { command, home, print } from "../common.ts";

const START_MS = 25_000;
const POLL_MS = 50;

/** What follows Node in the command that prints a relay's token. */
export const relayArguments = (name: string): string[] => [
  fileURLToPath(import.meta.url),
  "relay",
  name,
  "--home",
  home().dir,
];

async function relay(name: string, options: { serve?: boolean }): Promise<void> {
  const file = recordFile(home(), checkedName("relay", name));
  const record = readRecord(file);
  if (!record) throw usage(`There is no relay ${name} in ${home().dir}. Make one with: postern connect EDITOR --relay`);
  const { listenerAt, serveRelay } = await import("../../client/relay/server.ts");
  const cannotListen = (why: string | undefined): Failure =>
    new Failure(
      "listen_failed",
      `The relay cannot listen on 127.0.0.1:${record.port} (${why}). Run postern connect with --relay again, which picks a free port.`,
    );
  if (options.serve)
    return serveRelay(file, record).catch((error) => {
      throw cannotListen(codeOf(error));
    });
  let listener = await listenerAt(record);
  if (listener === "nobody") {
    // It outlives this command, and is shared by all of the editor's windows. Of two that start at once, one ends.
    const how = { detached: true, stdio: "ignore", windowsHide: true, cwd: os.tmpdir() } as const;
    spawn(process.execPath, [...relayArguments(name), "--serve"], how).unref();
  }
  for (const deadline = performance.now() + START_MS; listener === "nobody"; listener = await listenerAt(record)) {
    if (performance.now() > deadline)
      throw new Failure("listen_failed", `The relay did not start. To see why: postern relay ${name} --serve`);
    await sleep(POLL_MS);
  }
  if (listener === "other") throw cannotListen("another program has that port");
  print(record.token);
}

export function relayCommand(program: Command): void {
  const description =
    "Start an editor's local model relay, and print its token. The editor runs this, after connect --relay.";
  command(program, "relay <name>", description, "codex-1a2b3c")
    .option("--serve", "be the relay, in the foreground")
    .action(relay);
}
