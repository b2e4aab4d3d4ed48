// Hands a caller's upgrade on to the hub at which its device is linked, and then only copies bytes. That hub checks the
// ticket and counts the connection, as it does for its own callers.
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { connect } from "../../peers/reach.ts";
import type { ClusterHub } from "../../protocol/cluster.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { jwkOf } from "../../trust/keys.ts";

/** Marks an upgrade that a hub has handed on. It is not handed on again, so it cannot go round in a circle. */
export const FORWARDED_HEADER = "postern-forwarded";

const COPIED_HEADERS = ["authorization", "connection", "upgrade", "sec-websocket-key", "sec-websocket-version"];

/** Resolves with whether one of the hubs took the connection. */
export async function forward(request: IncomingMessage, socket: Duplex, hubs: ClusterHub[]): Promise<boolean> {
  const gone = new AbortController();
  socket.once("close", () => gone.abort());
  for (const hub of hubs) {
    const onward = await connect({ ...hub, key: jwkOf(hub.key) }, gone.signal).catch(() => undefined);
    if (!onward) continue;
    const headers = COPIED_HEADERS.map((name) => `${name}: ${request.headers[name] ?? ""}`);
    const head = [
      `GET ${request.url} HTTP/1.1`,
      `host: ${new URL(hub.url).host}`,
      `${FORWARDED_HEADER}: 1`,
      ...headers,
    ];
    onward.write(`${head.join("\r\n")}\r\n\r\n`, "latin1");
    socket.pipe(onward).pipe(socket);
    // When one side closes, what it sent last still goes out, unless the other has stopped reading.
    const closeBoth = (): void => {
      for (const side of [socket, onward]) {
        side.end(() => side.destroy());
        setTimeout(() => side.destroy(), LIMITS.connectMs).unref();
      }
    };
    for (const side of [socket, onward]) side.once("close", closeBoth);
    if (socket.destroyed) closeBoth();
    return true;
  }
  return false;
}
