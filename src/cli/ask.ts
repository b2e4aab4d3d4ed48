import type { Command } from "commander";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { typedPath } from "../home/home.ts";
import { remoteNamed } from "../peers/remote.ts";
import { Failure } from "../trust/errors.ts";
import { command, home, operate, printContent, repeated, warn } from "./common.ts";

interface Chunk {
  choices?: { delta?: { content?: string } }[];
  postern?: { withheld?: { path: string; reason: string }[] };
  error?: { code: string; message: string };
}

function printChunk(event: unknown): void {
  const { choices, postern, error } = event as Chunk;
  if (error) throw new Failure(error.code, error.message);
  for (const { path, reason } of postern?.withheld ?? []) warn(`Withheld ${path}: ${reason}`);
  printContent(choices?.[0]?.delta?.content ?? "");
}

async function askPeer(peer: string, request: object): Promise<void> {
  const remote = remoteNamed(home(), peer);
  const response = await remote.fetch(remote.url("/v1/chat/completions"), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok || !response.body) return printChunk(await response.json());
  for await (const { data } of response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream())) {
    if (data !== "[DONE]") printChunk(JSON.parse(data));
  }
}

export function askCommand(program: Command): void {
  command(
    program,
    "ask <prompt>",
    "Query a model through the relay.",
    'postern ask "What is wrong here?" --attach app.log',
  )
    .option("--peer <peer>", "ask through this peer, with its paths and your grant there")
    .option("--model <model>", "default: the first granted model that is cleared for the query")
    .option("--attach <file>", "a file to send with it, if the model is cleared for it (repeatable)", repeated)
    .action(async (prompt: string, { peer, model, attach }: { peer?: string; model?: string; attach?: string[] }) => {
      const request = { model, stream: true, messages: [{ role: "user", content: prompt }] };
      if (peer) await askPeer(peer, { ...request, attachments: attach });
      else await operate("ask", { ...request, attachments: attach?.map(typedPath) }, printChunk);
      printContent("\n");
    });
}
