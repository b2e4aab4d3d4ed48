import { constants } from "node:os";
import type { Command } from "commander";
import { type ToolResult, textOf } from "../../gate/tool.ts";
import { type GrantFlags, parseNarrowing } from "../../home/config/grant-flags.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { type Remote, remoteNamed } from "../../peers/remote.ts";
import { parseJson } from "../../protocol/json.ts";
import { command, home, JSON_FLAG, printContent, show, warn } from "../common.ts";
import { grantFlagsOf, withNarrowingFlags } from "../grant-flags.ts";

export function argumentsOf(json = "{}"): Record<string, unknown> {
  const form = `The arguments must be a JSON object, quoted for the shell, such as '{"path":"notes.txt"}'.`;
  let value: unknown;
  try {
    value = parseJson(json);
  } catch (error) {
    throw usage(`${messageOf(error)}\nThe shell passed on: ${json.slice(0, 200)}\n${form}`);
  }
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value as Record<string, unknown>;
  throw usage(form);
}

function printResult(result: ToolResult): void {
  const others = result.content.filter(({ type }) => type !== "text");
  printContent(textOf(result).replace(/(?<=[^\n])$/, "\n"));
  for (const { type } of others) warn(`The result also has a part of the type ${type}. --json prints it.`);
}

async function callToTheEnd(remote: Remote, name: string, args: Record<string, unknown>): Promise<ToolResult> {
  const { callOnce } = await import("../../client/mcp-client.ts");
  const first = await callOnce(remote, name, args);
  const { follow, pendingOf } = await import("./follow.ts");
  const pending = pendingOf(first);
  if (!pending || first.isError || pending.wait_s === 0) return first;
  const { cancel } = pending;
  // Until now, ending this process dropped the connection, and that ended the command.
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
    `postern call gateway file_read '{"path":"notes.txt"}'`,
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
      "postern mcp gateway --tools file_read,file_search --read src",
    ).option("--local <dir>", "add upload and download tools, confined to this folder of this machine"),
  ).action(async (peer: string, options: GrantFlags & { local?: string }) => {
    const remote = remoteNamed(home(), peer, parseNarrowing(grantFlagsOf(options)));
    const own =
      options.local === undefined ? [] : (await import("./local-folder.ts")).toolsOverFolder(remote, options.local);
    (await import("../../client/bridge/bridge.ts")).serveBridge(remote, own);
  });
}
