// The SDK's stdio reader, here and in editors, disconnects on a message of 10 MiB. This refuses such messages first.
import { Transform } from "node:stream";
import { isJSONRPCResultResponse, type JSONRPCMessage, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { messageOf } from "../../lib/errors.ts";
import { scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";

const MAX_BYTES = LIMITS.bodyBytes;
/** How much of each end of a message that is too large is kept, to find its id. */
const END_BYTES = 256;
const ID = String.raw`"id"\s*:\s*(-?\d+|"[^"\\\p{Cc}]*")`;
/** Clients write the id before the parameters or after them, among members that hold no object. */
const [ID_FIRST, ID_LAST] = [
  new RegExp(String.raw`^\s*\{[^{]*?${ID}`, "u"),
  new RegExp(String.raw`${ID}[^{}]*\}\s*$`, "u"),
];

const OVER = `is over ${MAX_BYTES >> 20} MiB`;

type Refuse = (id: string | number, why: string) => void;

/**
 * Passes on each line of the editor's that is within the limits of a request. A number that the SDK would round goes in
 * the raw form of protocol/json.ts, so that the device refuses the call.
 */
function checkedLines(refuse: Refuse): Transform {
  let [pieces, size, head] = [[] as Buffer[], 0, ""];
  const reject = (line: Buffer, why: string): undefined => {
    const id = (ID_FIRST.exec(head || line.toString("utf8", 0, END_BYTES)) ??
      ID_LAST.exec(line.subarray(-END_BYTES).toString()))?.[1];
    if (id) refuse(id.startsWith('"') ? id.slice(1, -1) : Number(id), why);
  };
  const checked = (line: Buffer): string | undefined => {
    if (head) return reject(line, `The request ${OVER}, so it was not sent. Send less at a time.`);
    try {
      return scanJson(line).text;
    } catch (error) {
      return reject(line, `The request was not sent. ${messageOf(error)}`);
    }
  };
  return new Transform({
    transform(chunk: Buffer, _, done) {
      for (let start = 0; start < chunk.length; ) {
        const end = chunk.indexOf("\n", start) + 1;
        const piece = chunk.subarray(start, end || undefined);
        start += piece.length;
        size += piece.length;
        pieces.push(piece);
        if (size > MAX_BYTES) {
          const kept = Buffer.concat(pieces);
          head ||= kept.toString("utf8", 0, END_BYTES);
          pieces = [kept.subarray(-END_BYTES)];
        }
        if (!end) break;
        const text = checked(Buffer.concat(pieces));
        if (text) this.push(text);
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
  const refuse: Refuse = (id, why) => void send(refusal(id, why)).catch(() => {});
  const transport = new StdioServerTransport(process.stdin.pipe(checkedLines(refuse)));
  const send = transport.send.bind(transport);
  transport.send = (message) =>
    send(
      Buffer.byteLength(JSON.stringify(message)) > MAX_BYTES && isJSONRPCResultResponse(message)
        ? refusal(message.id, `The request was carried out, but its answer ${OVER}. Ask for less at a time.`)
        : message,
    );
  return transport;
}
