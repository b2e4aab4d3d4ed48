import { randomUUID } from "node:crypto";
import type { Command } from "commander";
import { remoteNamed } from "../peers/remote.ts";
import { Failure } from "../trust/errors.ts";
import { argumentsOf } from "./call.ts";
import { command, home, printContent, warn } from "./common.ts";

type Parts = { parts: { text?: string }[] };
type Task = { id: string; status: { state: string; message?: Parts }; artifacts?: Parts[] };

export function sendCommand(program: Command): void {
  command(
    program,
    "send <peer> [json]",
    "Send an A2A task.",
    `postern send gateway --tool file_read '{"path":"notes.txt"}'`,
  )
    .requiredOption("--tool <tool>", "the tool to call")
    .action(async (peer: string, json: string | undefined, { tool }: { tool: string }) => {
      const remote = remoteNamed(home(), peer);
      const message = {
        messageId: randomUUID(),
        role: "ROLE_USER",
        parts: [{ data: { tool, arguments: argumentsOf(json) } }],
      };
      const response = await remote.fetch(remote.url("/a2a"), {
        method: "POST",
        headers: { "content-type": "application/json", "a2a-version": "1.0" },
        body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } }),
      });
      const { result, error } = (await response.json()) as { result?: { task: Task }; error?: { message: string } };
      if (!result) throw new Failure("task_refused", `${peer} refused: ${error?.message}`);
      const { id, status, artifacts } = result.task;
      warn(`Task ${id}: ${status.state}`);
      printContent(`${(artifacts?.[0] ?? status.message)?.parts[0]?.text?.trimEnd()}\n`);
      process.exitCode = status.state === "TASK_STATE_COMPLETED" ? 0 : 1;
    });
}
