// The commands that use this device's grant at a peer: call, mcp and subgrant.
import { constants } from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { groupedResults, statusOf } from "../../client/answers.ts";
import { callOnce } from "../../client/mcp-client.ts";
import { failed, type Pending, type ToolResult, textOf, type Verdict } from "../../gate/tool.ts";
import { type GrantFlags, parseNarrowing } from "../../home/config/grant-flags.ts";
import { loadIdentity } from "../../home/home.ts";
import { readPeer } from "../../home/pins.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { RECONNECT_MS } from "../../peers/a2a-client.ts";
import { clientRemote } from "../../peers/carrying.ts";
import { allSucceeded, fanOut, headingOf, summaryOf } from "../../peers/fan-out.ts";
import { subgrantAt } from "../../peers/narrow.ts";
import type { Remote } from "../../peers/remote.ts";
import { devicesOf, namesMany, resolveTarget } from "../../peers/targets.ts";
import { checkedFleetName, plainName } from "../../protocol/fleet.ts";
import { routeOf } from "../../protocol/route.ts";
import { suffixed } from "../../trust/fleet-devices.ts";
import { checkedJwk } from "../../trust/keys.ts";
import { argumentsOf, readKeyFile } from "../arguments.ts";
import { command, home, JSON_FLAG, print, printContent, show, warn } from "../common.ts";
import { grantFlagsOf, withNarrowingFlags } from "../grant-flags.ts";

const RATE_LIMITED_MS = 5000;

const pendingOf = ({ _meta }: ToolResult): Pending | undefined => _meta?.["postern/pending"] as Pending;

const verdictOf = ({ _meta }: ToolResult): Partial<Verdict> => Object(_meta?.["postern/verdict"]);

/** One long poll. It starts nothing, so it is retried after a lost connection or a rate limit. */
async function waitOnce(remote: Remote, tool: string, args: Record<string, unknown>): Promise<ToolResult> {
  for (let failures = 0; ; ) {
    try {
      const result = await callOnce(remote, tool, args);
      if (verdictOf(result).code !== "rate_limited") return result;
      await sleep(RATE_LIMITED_MS);
    } catch (error) {
      const lost = error instanceof Failure && ["peer_unreachable", "outcome_unknown"].includes(error.code);
      if (!lost || failures >= RECONNECT_MS.length) throw error;
      await sleep(RECONNECT_MS[failures++]);
    }
  }
}

/** Polls work that has outlasted its call, until it ends or the caller's own `wait_s` has passed. */
async function follow(remote: Remote, first: ToolResult, pending: Pending): Promise<ToolResult> {
  const bounded = pending.wait_s !== undefined;
  const deadline = performance.now() + (pending.wait_s ?? Number.POSITIVE_INFINITY) * 1000;
  const unknown = `The call ran, but how its work ended is not known. Ask again with: postern call ${remote.name} ${pending.tool} '${JSON.stringify(pending.arguments)}'`;
  let result = first;
  while (pendingOf(result) && !result.isError && performance.now() < deadline) {
    const wait = bounded && { wait_s: Math.max(0, deadline - performance.now()) / 1000 };
    const next = await waitOnce(remote, pending.tool, { ...pending.arguments, ...wait }).catch((error) => {
      const cause = messageOf(error).split("\n", 1)[0];
      throw new Failure("outcome_unknown", `${cause}\n${unknown}`, error instanceof Failure ? error.exit : 1);
    });
    if (verdictOf(next).decision !== "allow")
      return { ...next, content: [{ type: "text", text: unknown }, ...next.content] };
    // A wait gives only new output, and the last result gives it all. A bounded follow may never see that one.
    result = bounded && pendingOf(next) ? { ...next, content: [...result.content, ...next.content] } : next;
  }
  return result;
}

function printResult(result: ToolResult): void {
  const others = result.content.filter(({ type }) => type !== "text");
  printContent(textOf(result).replace(/(?<=[^\n])$/, "\n"));
  for (const { type } of others) warn(`The result also has a part of the type ${type}. --json prints it.`);
}

/** Once a first call has returned, a dropped connection no longer ends its command: Ctrl-C has to cancel it. */
class Followed {
  readonly #cancels = new Map<string, () => Promise<ToolResult>>();
  readonly #interrupt = new AbortController();
  readonly signal = this.#interrupt.signal;
  #listening = false;

  async follow(remote: Remote, first: ToolResult, pending: Pending): Promise<ToolResult> {
    const { cancel } = pending;
    if (cancel) {
      this.#cancels.set(remote.name, () => callOnce(remote, cancel.tool, cancel.arguments));
      this.#listen();
    }
    const result = await follow(remote, first, pending).finally(() => this.#cancels.delete(remote.name));
    // The handler of the signal ends the process.
    return this.signal.aborted ? new Promise(() => {}) : result;
  }

  #listen(): void {
    if (this.#listening) return;
    this.#listening = true;
    for (const signal of ["SIGINT", "SIGTERM"] as const) {
      process.once(signal, async () => {
        this.#interrupt.abort();
        const going: string[] = [];
        // More may begin to be followed while these are cancelled.
        while (this.#cancels.size > 0) {
          const cancels = new Map(this.#cancels);
          this.#cancels.clear();
          const ended = await fanOut([...cancels.keys()], async (name) => cancels.get(name)?.());
          going.push(...ended.flatMap(({ device, value }) => (value && !value.isError ? [] : device)));
        }
        if (going.length > 0) warn(`It could not be cancelled, so it may go on at ${going.join(",")}.`);
        process.exit(128 + constants.signals[signal]);
      });
    }
  }
}

async function call(target: string, tool: string, json: string | undefined, options: { json?: boolean }) {
  const [devices, args, followed] = [resolveTarget(home(), target), argumentsOf(json), new Followed()];
  const many = namesMany(target);
  async function callToTheEnd(device: string): Promise<ToolResult> {
    const remote = clientRemote(home(), device);
    const first = await callOnce(remote, tool, args);
    const pending = pendingOf(first);
    if (!pending || first.isError || pending.wait_s === 0) return first;
    warn(
      `Still running${many ? ` on ${device}` : ""}. Following it with ${pending.tool} ${JSON.stringify(pending.arguments)}.`,
    );
    return followed.follow(remote, first, pending);
  }

  if (!many) {
    const result = await callToTheEnd(target);
    if (options.json) show(options, result, () => []);
    else printResult(result);
    process.exitCode = result.isError ? 1 : 0;
    return;
  }
  const outcomes = await fanOut(devices, callToTheEnd, { statusOf, signal: followed.signal });
  if (options.json)
    show(
      options,
      outcomes.map(({ device, status, value, error }) => ({ device, status, result: value, error })),
      () => [],
    );
  for (const group of options.json ? [] : groupedResults(outcomes)) {
    print(headingOf(group));
    printResult(group.value ?? failed(group.error?.message ?? ""));
  }
  warn(summaryOf(outcomes));
  process.exitCode = allSucceeded(outcomes) ? 0 : 1;
}

export function callCommands(program: Command): void {
  command(
    program,
    "call <target> <tool> [json]",
    "Call a tool on a peer, a list of them, @TAG or @all. Follows a command to its end, unless you give wait_s.",
    `gateway file_read '{"path":"notes.txt"}'\n@lab shell_exec '{"command":"uname -r"}'`,
  )
    .option(...JSON_FLAG)
    .action(call);

  withNarrowingFlags(
    command(
      program,
      "mcp <target>",
      "Speak MCP on stdio to an editor, and sign each message to the peer or peers. Flags narrow this editor's grant.",
      "gateway --tools file_read,file_search --read src\n@lab",
    ).option("--local <dir>", "add upload and download tools, confined to this folder of this machine"),
  ).action(async (target: string, options: GrantFlags & { local?: string }) => {
    const [laptop, only, many] = [home(), parseNarrowing(grantFlagsOf(options)), namesMany(target)];
    const local =
      options.local === undefined ? undefined : (await import("./local-folder.ts")).toolsOverFolder(options.local);
    const toolsAt = (name: string) => {
      const remote = clientRemote(laptop, name, { only, amongOthers: many });
      return { remote, own: local?.(remote, many ? "the device" : name) ?? [] };
    };
    const { serveOne, serveMany } = await import("../../client/bridge/bridge.ts");
    if (many) serveMany(() => devicesOf(laptop, target), toolsAt);
    else serveOne(toolsAt(target));
  });
}

export function subgrantCommand(program: Command): void {
  const example = "gateway --key tester.jwk --tools file_read,shell_exec --read tests > tester.grant";
  withNarrowingFlags(
    command(
      program,
      "subgrant <peer>",
      "Sign, offline, part of what you hold at a peer over to another key. What you leave out is inherited.",
      example,
    ),
  )
    .requiredOption("--key <file>", "the other key's `postern id`, or - for stdin")
    .option("--name <name>", "what the peer's journal calls the holder (default: the name of the key's file)")
    .action(async (name: string, options: GrantFlags & { key: string; name?: string }) => {
      const peer = readPeer(home(), name);
      const subject = checkedJwk(await readKeyFile(options.key));
      const fromKey = options.key === "-" ? suffixed("key", subject.x) : plainName(path.parse(options.key).name);
      const holder = options.name === undefined ? fromKey : checkedFleetName("holder", options.name);
      const subgrant = subgrantAt(loadIdentity(home()), peer, subject, parseNarrowing(grantFlagsOf(options)), holder);
      print(JSON.stringify({ ...peer.key, ...routeOf(peer), subgrant }));
      warn(`Its holder saves this as FILE, and runs: postern peer add ${name} --key FILE`);
    });
}
