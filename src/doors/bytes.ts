// A tool call with raw bytes beside it, since base64 in JSON costs a large copy too much time and memory.
import * as z from "zod";
import type { Gate } from "../gate/gate.ts";
import type { CallOptions } from "../gate/tool.ts";
import { reuse } from "../lib/buffer-pool.ts";
import { Failure } from "../lib/errors.ts";
import { bare, frame, isBare, unframe } from "../protocol/copy.ts";
import type { Door } from "./admit/admit.ts";
import { problem } from "./http/problem.ts";

const callSchema = z.object({ tool: z.string().regex(/^file_(get|put)(_|$)/), arguments: z.unknown() });
/** Only these tools may have bytes with no digest: a chunk is kept only if the whole file's signed SHA-256 matches. */
const chunkSchema = z.object({
  tool: z.enum(["file_get_part", "file_put_part"]),
  // The journal keeps what was signed, and must hold no content.
  arguments: z.looseObject({ data: z.never().optional() }),
});

export const bytesDoor =
  (gate: Gate): Door =>
  async ({ caller, request, headers, body }) => {
    let call: z.infer<typeof callSchema>;
    let bytes: NonNullable<CallOptions["bytes"]>;
    try {
      const { head, bytes: sent } = unframe(headers, body);
      [call, bytes] = [(isBare(headers) ? chunkSchema : callSchema).parse(head), { sent }];
    } catch (error) {
      const expected = 'The body must start with a line such as {"tool":"file_get","arguments":{"path":"a"}}.';
      const cause = error instanceof Failure ? `${error.message} ` : "";
      return problem(400, "message_invalid", `${cause}${expected} Other tools are at /mcp.`);
    }
    const { result } = await gate.call(caller, call.tool, call.arguments, { signal: request.signal, bytes });
    reuse(body);
    // A call that the gate stopped may have set its reply already.
    const reply = result.isError ? undefined : bytes.reply;
    const message = reply && isBare(headers) ? bare(result, reply) : frame({ ...result, bare: true }, reply);
    return {
      headers: { "content-type": "application/octet-stream", ...message.headers },
      body: message.body,
      onSent: reply && (() => reuse(reply)),
    };
  };
