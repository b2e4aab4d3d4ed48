// The SDK's stdio reader, here and in editors, ends the connection at one message of 10 MiB. None gets that far.
import { Transform } from "node:stream";
import { isJSONRPCResultResponse, type JSONRPCMessage, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { LIMITS } from "../trust/limits.ts";

const MOST_BYTES = LIMITS.bodyBytes;
/** How much of each end of a message that is too large is kept, to find its id. */
const END_BYTES = 256;
const ID = String.raw`"id"\s*:\s*(-?\d+|"[^"\\\p{Cc}]*")`;
/** Clients write the id before the parameters or after them, among members that hold no object. */
const [ID_FIRST, ID_LAST] = [
  new RegExp(String.raw`^\s*\{[^{]*?${ID}`, "u"),
  new RegExp(String.raw`${ID}[^{}]*\}\s*$`, "u"),
];

/** Passes on each line of the editor's, but for those that are too large. */
function smallLines(tooLarge: (id: string | number) => void): Transform {
  let [pieces, size, head] = [[] as Buffer[], 0, ""];
  return new Transform({
    transform(chunk: Buffer, _, done) {
      for (let start = 0; start < chunk.length; ) {
        const end = chunk.indexOf("\n", start) + 1;
        const piece = chunk.subarray(start, end || undefined);
        start += piece.length;
        size += piece.length;
        pieces.push(piece);
        if (size > MOST_BYTES) {
          const kept = Buffer.concat(pieces);
          head ||= kept.toString("utf8", 0, END_BYTES);
          pieces = [kept.subarray(-END_BYTES)];
        }
        if (!end) break;
        const line = Buffer.concat(pieces);
        const id = head && (ID_FIRST.exec(head) ?? ID_LAST.exec(line.toString()))?.[1];
        if (!head) this.push(line);
        else if (id) tooLarge(id.startsWith('"') ? id.slice(1, -1) : Number(id));
        [pieces, size, head] = [[], 0, ""];
      }
      done();
    },
  });
}

const refusal = (id: string | number, message: string): JSONRPCMessage => ({
  jsonrpc: "2.0",
  id,
  error: { code: ProtocolErrorCode.InvalidRequest, message },
});

export function boundedStdio(): StdioServerTransport {
  const over = `is over ${MOST_BYTES >> 20} MiB`;
  const tooLarge = (id: string | number): void =>
    void send(refusal(id, `The request ${over}, so it was not sent. Send less at a time.`)).catch(() => {});
  const transport = new StdioServerTransport(process.stdin.pipe(smallLines(tooLarge)));
  const send = transport.send.bind(transport);
  transport.send = (message) =>
    send(
      Buffer.byteLength(JSON.stringify(message)) > MOST_BYTES && isJSONRPCResultResponse(message)
        ? refusal(message.id, `The request was carried out, but its answer ${over}. Ask for less at a time.`)
        : message,
    );
  return transport;
}
