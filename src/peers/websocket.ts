// WebSockets to and at a hub. Import this on first use: it brings in `ws`.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { createWebSocketStream, WebSocket } from "ws";
import { Failure } from "../lib/errors.ts";
import { HEARTBEAT, HUBS_HEADER } from "../protocol/cluster.ts";
import { LIMITS } from "../protocol/limits.ts";
import { problemIn, readBody } from "./http.ts";

export const SOCKET_OPTIONS = { maxPayload: LIMITS.hubMessageBytes, perMessageDeflate: false, autoPong: false };

const MAX_UNSENT_BYTES = 1 << 20;

const isHeartbeat = (ping: Buffer): boolean => String(ping) === HEARTBEAT.payload;

/** Skips the pong while the other end is not reading, since pongs would pile up in memory. A heartbeat needs none. */
export const answerPings = (ws: WebSocket): WebSocket =>
  ws
    .on("error", () => {})
    .on("ping", (data) => !isHeartbeat(data) && ws.bufferedAmount < MAX_UNSENT_BYTES && ws.pong(data));

/**
 * Ends a WebSocket once a hub that has promised heartbeats falls silent. TCP would take minutes to notice a hub that
 * has lost power. It counts checks, not time, so that a pause of this process is not taken for silence.
 */
function endOnSilence(ws: WebSocket, socket: Socket): void {
  let [bytes, silentSeconds] = [0, 0];
  let timer: NodeJS.Timeout | undefined;
  const check = (): void => {
    silentSeconds = ws.isPaused || socket.bytesRead !== bytes ? 0 : silentSeconds + 1;
    bytes = socket.bytesRead;
    if (silentSeconds < HEARTBEAT.silentSeconds) return;
    ws.emit("error", new Error("The hub went silent."));
    ws.terminate();
  };
  ws.once("close", () => clearInterval(timer)).on("ping", (data) => {
    if (isHeartbeat(data)) timer ??= setInterval(check, 1000).unref();
  });
}

/**
 * Upgrades a connection whose key is already checked. The result is paused, so that no early message is lost.
 * `onHubs` gets what the hub says of its cluster.
 */
export async function upgrade(
  socket: Duplex,
  url: URL,
  token: string,
  signal: AbortSignal,
  onHubs?: (header: string | undefined) => void,
): Promise<WebSocket> {
  const ws = new WebSocket(url, {
    ...SOCKET_OPTIONS,
    headers: { authorization: `Bearer ${token}` },
    createConnection: () => socket as Socket,
  });
  answerPings(ws).once("open", () => ws.pause());
  ws.once("upgrade", ({ headers }) => onHubs?.(headers[HUBS_HEADER]?.toString()));
  endOnSilence(ws, socket as Socket);
  ws.once("unexpected-response", async (_, response: IncomingMessage) => {
    const body = await readBody(response, 4096).catch(() => Buffer.alloc(0));
    const { code = "hub_refused", detail = `it answers ${response.statusCode}` } = problemIn(response, body) ?? {};
    ws.emit("error", new Failure(code === "hub_offline" ? code : "hub_refused", detail, 3));
  });
  try {
    await once(ws, "open", { signal });
    return ws;
  } catch (error) {
    ws.terminate();
    socket.destroy();
    throw error;
  }
}

/** The bytes of a WebSocket, with backpressure both ways. */
export function streamOf(ws: WebSocket): Duplex {
  const stream = createWebSocketStream(ws, { allowHalfOpen: false }).on("error", () => {});
  // A hub holds each message whole, so a long write goes as several.
  const write = stream._write.bind(stream);
  stream._write = (chunk: Buffer, encoding, done) =>
    write(chunk.subarray(0, LIMITS.hubMessageBytes), encoding, (error) => {
      const rest = chunk.subarray(LIMITS.hubMessageBytes);
      if (error || rest.length === 0) done(error);
      else stream._write(rest, encoding, done);
    });
  return stream;
}
