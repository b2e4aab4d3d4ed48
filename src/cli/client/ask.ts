import type { Command } from "commander";
import { Failure } from "../../lib/errors.ts";
import { contentText, type Ending, whyUnfinished } from "../../models/ending.ts";
import { clientRemote } from "../../peers/carrying.ts";
import { eventsOf } from "../../peers/events.ts";
import { parseScanned, scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { Attachment, Withheld } from "../../tools/models/attachments.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { command, devicePath, home, operate, print, printContent, warn } from "../common.ts";
import { repeated } from "../grant-flags.ts";

interface Chunk {
  choices?: (Ending & { delta?: { content?: unknown; refusal?: string } })[];
  model?: string;
  postern?: { withheld?: Withheld[]; sent?: (Attachment & { bytes: number })[] };
  error?: { code: string; message: string };
}

/** Prints a streamed answer, and keeps how it ended. */
class Answer {
  #ending: Ending = {};
  #refusal = "";
  #empty = true;

  readonly print = (event: unknown): void => {
    const { choices, postern, error } = event as Chunk;
    if (error) throw new Failure(error.code, error.message);
    for (const { path, reason } of postern?.withheld ?? []) warn(`Withheld ${path}: ${reason}`);
    const { delta, ...ending } = choices?.[0] ?? {};
    if (ending.finish_reason || ending.error) this.#ending = ending;
    this.#refusal += delta?.refusal ?? "";
    const text = contentText(delta?.content);
    this.#empty &&= !text;
    printContent(text);
  };

  end(): void {
    if (!this.#empty) printContent("\n");
    const why = whyUnfinished({ ...this.#ending, message: { refusal: this.#refusal } });
    if (why || this.#empty) throw new Failure("answer_unfinished", `The model ${why ?? "answered with no text."}`);
  }
}

function printDryRun({ model, postern: { sent = [], withheld = [] } = {} }: Chunk): void {
  print(
    `The query would go to ${model}. Nothing was sent.`,
    ...sent.map(({ path, label, bytes }) => `Would send ${path} (${showLabel(label)}, ${bytes} bytes)`),
    ...withheld.map(({ path, reason }) => `Would withhold ${path}: ${reason}`),
  );
}

/** Prints a stream as it comes, and returns any other answer. */
async function askPeer(peer: string, request: object, print: Answer["print"]): Promise<unknown> {
  const remote = clientRemote(home(), peer);
  const response = await remote.fetch(remote.url("/v1/chat/completions"), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok) {
    const { error } = Object(await response.json().catch(() => ({}))) as Chunk;
    throw new Failure(
      error?.code ?? "query_failed",
      error?.message ?? `${peer} answered with status ${response.status}.`,
    );
  }
  const events = eventsOf(response);
  if (!events) return response.json();
  try {
    for await (const { data } of events) {
      if (data === "[DONE]") return undefined;
      print(parseScanned(scanJson(data, LIMITS.answerJson)));
    }
  } catch (error) {
    if (error instanceof Failure) throw error;
  }
  throw new Failure(
    "peer_unreachable",
    `The connection to ${peer} ended before the answer was complete. Ask again.`,
    3,
  );
}

export function askCommand(program: Command): void {
  command(program, "ask <prompt>", "Query a model through the relay.", '"What is wrong here?" --attach app.log')
    .option("--peer <peer>", "ask through this peer, with its paths and your grant there")
    .option("--model <model>", "default: the first granted model that is cleared for the query")
    .option("--attach <path>", "a file or folder to send, as far as the model is cleared for it (repeatable)", repeated)
    .option("--dry-run", "show what would be sent and withheld, and send nothing")
    .action(async (prompt: string, options: { peer?: string; model?: string; attach?: string[]; dryRun?: boolean }) => {
      const { peer, model, attach, dryRun } = options;
      const request = { model, stream: true, dry_run: dryRun, messages: [{ role: "user", content: prompt }] };
      const streamed = new Answer();
      const answer = peer
        ? await askPeer(peer, { ...request, attachments: attach }, streamed.print)
        : await operate("ask", { ...request, attachments: attach?.map(devicePath) }, streamed.print);
      if (dryRun) printDryRun(answer as Chunk);
      else streamed.end();
    });
}
