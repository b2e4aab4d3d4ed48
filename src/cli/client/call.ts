// The commands that use this device's grant at a peer: call, mcp and subgrant.
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { type Pending, type ToolResult, textOf, type Verdict } from "../../gate/tool.ts";
import { type GrantFlags, parseNarrowing } from "../../home/config/grant-flags.ts";
import { loadIdentity } from "../../home/home.ts";
import { readPeer } from "../../home/pins.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { RECONNECT_MS } from "../../peers/a2a-client.ts";
import { subgrantAt } from "../../peers/narrow.ts";
import { type Remote, remoteNamed } from "../../peers/remote.ts";
import { routeOf } from "../../protocol/route.ts";
import { checkedJwk } from "../../trust/keys.ts";
import { argumentsOf, readKeyFile } from "../arguments.ts";
import { command, home, JSON_FLAG, print, printContent, show, warn } from "../common.ts";
import { grantFlagsOf, withNarrowingFlags } from "../grant-flags.ts";

const RATE_LIMITED_MS = 5000;

const pendingOf = ({ _meta }: ToolResult): Pending | undefined => _meta?.["postern/pending"] as Pending;

/** The MCP client is large, so the other commands do not load it. */
const callOnce = async (remote: Remote, tool: string, args: Record<string, unknown>): Promise<ToolResult> =>
  (await import("../../client/mcp-client.ts")).callOnce(remote, tool, args);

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

async function callToTheEnd(remote: Remote, name: string, args: Record<string, unknown>): Promise<ToolResult> {
  const first = await callOnce(remote, name, args);
  const pending = pendingOf(first);
  if (!pending || first.isError || pending.wait_s === 0) return first;
  const { cancel } = pending;
  // The first call has returned, so a dropped connection no longer ends the command: Ctrl-C has to cancel it.
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    if (!cancel) break;
    process.once(signal, async () => {
      const ended = await callOnce(remote, cancel.tool, cancel.arguments).catch(() => undefined);
      if (!ended || ended.isError) warn(`It could not be cancelled, so it may go on at ${remote.name}.`);
      process.exit(128 + constants.signals[signal]);
    });
  }
  warn(`Still running. Following it with ${pending.tool} ${JSON.stringify(pending.arguments)}.`);
  return follow(remote, first, pending);
}

export function callCommands(program: Command): void {
  command(
    program,
    "call <peer> <tool> [json]",
    "Call a tool on a peer and print the result. Follows a command to its end, unless you give wait_s.",
    `gateway file_read '{"path":"notes.txt"}'`,
  )
    .option(...JSON_FLAG)
    .action(async (peer: string, name: string, json: string | undefined, options: { json?: boolean }) => {
      const [remote, args] = [remoteNamed(home(), peer), argumentsOf(json)];
      const result = await callToTheEnd(remote, name, args);
      if (options.json) show(options, result, () => []);
      else printResult(result);
      process.exitCode = result.isError ? 1 : 0;
    });

  withNarrowingFlags(
    command(
      program,
      "mcp <peer>",
      "Speak MCP on stdio to an editor, and sign each message to the peer. Flags narrow this editor's grant.",
      "gateway --tools file_read,file_search --read src",
    ).option("--local <dir>", "add upload and download tools, confined to this folder of this machine"),
  ).action(async (peer: string, options: GrantFlags & { local?: string }) => {
    const remote = remoteNamed(home(), peer, parseNarrowing(grantFlagsOf(options)));
    const own =
      options.local === undefined ? [] : (await import("./local-folder.ts")).toolsOverFolder(remote, options.local);
    (await import("../../client/bridge/bridge.ts")).serveBridge(remote, own);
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
    .action(async (name: string, options: GrantFlags & { key: string }) => {
      const peer = readPeer(home(), name);
      const subject = checkedJwk(await readKeyFile(options.key));
      const subgrant = subgrantAt(loadIdentity(home()), peer, subject, parseNarrowing(grantFlagsOf(options)));
      print(JSON.stringify({ ...peer.key, ...routeOf(peer), subgrant }));
      warn(`Its holder saves this as FILE, and runs: postern peer add ${name} --key FILE`);
    });
}
