import type { Command } from "commander";
import { usage } from "../../lib/errors.ts";
import { partsOf, type Status, succeeded, TaskClient } from "../../peers/a2a-client.ts";
import { clientRemote } from "../../peers/carrying.ts";
import { stringifyExact } from "../../protocol/json.ts";
import { argumentsOf } from "../arguments.ts";
import { command, home, JSON_FLAG, printContent, show, warn } from "../common.ts";

interface Options {
  tool?: string;
  task?: string;
  wait: boolean;
  json?: boolean;
}

export function sendCommand(program: Command): void {
  command(
    program,
    "send <peer> [text]",
    "Send an A2A task and follow it. Ctrl-C cancels it.",
    `gateway "Make the failing test pass."\ngateway --tool file_read '{"path":"notes.txt"}'`,
  )
    .option("--tool <tool>", "call this tool, with the text as its JSON arguments")
    .option("--task <id>", "follow a task that was sent before")
    .option("--no-wait", "return when the task needs approval")
    .option(...JSON_FLAG)
    .action(async (peer: string, text: string | undefined, options: Options) => {
      const { tool, task: earlier, wait } = options;
      if (!text && !tool && !earlier) throw usage("Say what to do: give some text, or --tool.");
      if (earlier && (text || tool))
        throw usage("--task follows an earlier task, and sends nothing. Leave out the rest.");
      const work = earlier ?? (tool ? { data: { tool, arguments: argumentsOf(text) } } : { text });
      const client = new TaskClient(clientRemote(home(), peer), work);
      process.once("SIGINT", () =>
        client
          .cancel()
          .catch(() => false)
          .then((ended) => ended || warn(`${peer} did not confirm the cancel, so the task may go on.`))
          .finally(() => process.exit(130)),
      );

      let said: string | undefined;
      await client.follow(({ state, message }: Status) => {
        const waits = state.endsWith("_AUTH_REQUIRED");
        const note = message?.parts[0]?.text ?? "";
        if (said === undefined) warn(`Task ${client.id}`);
        if (note && note !== said && (state.endsWith("_WORKING") || (waits && wait))) warn(note);
        said = note;
        return waits && !wait;
      });
      const { task } = await client.get();
      const completed = succeeded(task);
      if (!completed) warn(task.status.state);
      const texts = partsOf(task).map(
        (part) =>
          part.text ?? (part.data === undefined ? `[${part.mediaType}: --json prints it]` : stringifyExact(part.data)),
      );
      if (options.json) show(options, task, () => []);
      else printContent(`${texts.join("\n").replace(/\n$/, "")}\n`);
      process.exitCode = completed ? 0 : 1;
    });
}
