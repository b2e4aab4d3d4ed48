import type { Command } from "commander";
import { type ToolResult, textOf } from "../gate/tool.ts";
import { remoteNamed } from "../peers/remote.ts";
import { usage } from "../trust/errors.ts";
import { parseJson } from "../trust/json.ts";
import { command, home, JSON_FLAG, printContent, show, warn } from "./common.ts";

export function argumentsOf(json = "{}"): Record<string, unknown> {
  const value = parseJson(json);
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value as Record<string, unknown>;
  throw usage(`The arguments must be a JSON object, such as '{"path":"notes.txt"}'.`);
}

function printResult(result: ToolResult): void {
  const others = result.content.filter(({ type }) => type !== "text");
  printContent(textOf(result).replace(/(?<=[^\n])$/, "\n"));
  for (const { type } of others) warn(`The result also has a part of the type ${type}. --json prints it.`);
}

export function callCommands(program: Command): void {
  command(
    program,
    "call <peer> <tool> [json]",
    "Call a tool on a peer and print the result.",
    `postern call gateway file_read '{"path":"notes.txt"}'`,
  )
    .option(...JSON_FLAG)
    .action(async (peer: string, name: string, json: string | undefined, options: { json?: boolean }) => {
      const params = { name, arguments: argumentsOf(json) };
      const { connectMcp, PATIENT } = await import("../peers/mcp-client.ts");
      const client = await connectMcp(remoteNamed(home(), peer));
      const result = await client.request({ method: "tools/call", params }, PATIENT).finally(() => client.close());
      if (options.json) show(options, result, () => []);
      else printResult(result);
      process.exitCode = result.isError ? 1 : 0;
    });

  command(
    program,
    "mcp <peer>",
    "Speak MCP on stdio to an editor, and sign each message to the peer.",
    "postern mcp gateway",
  ).action(async (peer: string) => (await import("../peers/bridge.ts")).serveBridge(remoteNamed(home(), peer)));
}
