// The SDK's stdio reader, here and in editors, disconnects on a message of 10 MiB. This refuses such messages first.
import { Transform } from "node:stream";
import { isJSONRPCResultResponse, type JSONRPCMessage, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { messageOf } from "../../lib/errors.ts";
import { END_BYTES, lineSplitter } from "../../lib/lines.ts";
import { scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";

const MAX_BYTES = LIMITS.bodyBytes;
const ID = String.raw`"id"\s*:\s*(-?\d+|"[^"\\\p{Cc}]*")`;
/** Clients write the id before the parameters or after them, among members that hold no object. */
const ID_FIRST = new RegExp(String.raw`^\s*\{[^{]*?${ID}`, "u");
const ID_LAST = new RegExp(String.raw`${ID}[^{}]*\}\s*$`, "u");

const OVER = `is over ${MAX_BYTES >> 20} MiB`;

type Refuse = (id: string | number, why: string) => void;

/**
 * Passes on each line of the editor's that is within the limits of a request. A number that the SDK would round goes in
 * the raw form of protocol/json.ts, so that the device refuses the call.
 */
function checkedLines(refuse: Refuse): Transform {
  const reject = (line: Buffer, why: string): void => {
    const [head, tail] = [line.subarray(0, END_BYTES), line.subarray(-END_BYTES)];
    const id = (ID_FIRST.exec(String(head)) ?? ID_LAST.exec(String(tail)))?.[1];
    if (id) refuse(id.startsWith('"') ? id.slice(1, -1) : Number(id), why);
  };
  const split = lineSplitter(MAX_BYTES, (line, whole) => {
    if (!whole) return reject(line, `The request ${OVER}, so it was not sent. Send less at a time.`);
    try {
      lines.push(`${scanJson(line).text}\n`);
    } catch (error) {
      reject(line, `The request was not sent. ${messageOf(error)}`);
    }
  });
  const lines = new Transform({
    transform(chunk: Buffer, _, done) {
      split(chunk);
      done();
    },
  });
  return lines;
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
