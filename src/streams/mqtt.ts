// An MQTT client with a clean session, on the codec of MQTT.js. It subscribes at QoS 0, and publishes at QoS 1.
import { isUtf8 } from "node:buffer";
import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import net from "node:net";
import tls from "node:tls";
import mqtt, { type Packet } from "mqtt-packet";
import { unbracketed } from "../lib/http.ts";
import type { Sink } from "./source.ts";

const MAX_PACKET_BYTES = 256 * 1024;
const KEEPALIVE_S = 30;
/** A broker that answers neither of two pings is gone. */
const PING_MS = 10_000;
const SILENCE_MS = 25_000;

/** The codes of MQTT 3.1.1 (section 3.2.2.3) and of MQTT 5 (section 2.4) that an operator can act on. */
const REASONS: Record<number, string> = {
  4: "wrong user or password",
  5: "not authorized",
  134: "wrong user or password",
  135: "not authorized",
  151: "quota exceeded",
};
const UNSUPPORTED_VERSION = [1, 132];
const FIRST_FAILURE_CODE = 128;

// The cache would hold 65,536 buffers.
mqtt.writeToStream.cacheNumbers = false;

export interface Broker {
  url: URL;
  topics: string[];
  username?: string;
  password?: string;
  /** The authority to trust, if not Node's own. */
  ca?: Buffer;
}

class WrongVersion extends Error {}

const refusal = (what: string, code: number): Error =>
  new Error(`the broker refused ${what} (${REASONS[code] ?? `code ${code}`})`);

/** The size of the packet that starts these bytes, once its fixed header has arrived (section 2.1.1). */
function packetSize(bytes: Buffer): number | undefined {
  for (let index = 1, size = 0; index < bytes.length; index++) {
    const byte = bytes[index] as number;
    size += (byte & 127) * 128 ** (index - 1);
    if (byte < 128 || index === 4) return 1 + index + size;
  }
  return undefined;
}

/** Cuts chunks into packets, and skips the large ones. The codec by itself would hold up to 256 MiB of one. */
function packetSplitter(onPacket: (bytes: Buffer) => void, onSkipped: (size: number) => void) {
  let [rest, skip] = [Buffer.alloc(0), 0];
  return (chunk: Buffer): void => {
    rest = Buffer.concat([rest, chunk.subarray(skip)]);
    skip = Math.max(0, skip - chunk.length);
    for (let size = packetSize(rest); size !== undefined; size = packetSize(rest)) {
      if (size > MAX_PACKET_BYTES) {
        skip = Math.max(0, size - rest.length);
        onSkipped(size);
      } else if (size <= rest.length) onPacket(rest.subarray(0, size));
      else return;
      rest = rest.subarray(size);
    }
  };
}

function dial({ url, ca }: Broker): net.Socket {
  const host = unbracketed(url.hostname);
  if (url.protocol === "mqtt:") return net.connect({ host, port: Number(url.port || 1883) });
  return tls.connect({ host, port: Number(url.port || 8883), ca, servername: net.isIP(host) ? undefined : host });
}

async function session(broker: Broker, protocolVersion: 4 | 5, sink: Sink, signal: AbortSignal): Promise<never> {
  const { topics, username, password } = broker;
  const socket = dial(broker).setNoDelay();
  const fail = (error: Error): void => void socket.destroy(error);
  const send = (packet: Packet): void => void socket.write(mqtt.generate(packet, { protocolVersion }));
  const over = new AbortController();
  once(socket, "close", { signal }).then(
    () => over.abort(new Error("the broker hung up")),
    (error) => over.abort(error),
  );
  const answers = new EventEmitter();
  /** Rejects with the cause if the connection ends first. */
  const next = async <Name extends Packet["cmd"]>(name: Name): Promise<Extract<Packet, { cmd: Name }>> =>
    (await once(answers, name, { signal: over.signal }).catch(() => Promise.reject(over.signal.reason)))[0];
  const ask = <Name extends Packet["cmd"]>(packet: Packet, answer: Name) => {
    send(packet);
    return next(answer);
  };

  const parser = mqtt.parser({ protocolVersion }).on("error", fail);
  parser.on("packet", (packet) => {
    if (packet.cmd !== "publish") return void answers.emit(packet.cmd, packet);
    const payload = packet.payload as Buffer;
    sink.message(isUtf8(payload) ? payload.toString() : `hex:${payload.toString("hex")}`, packet.topic);
  });
  const split = packetSplitter(
    (bytes) => parser.parse(bytes),
    (size) => sink.note(`A message of ${size} bytes is left out. The limit is ${MAX_PACKET_BYTES}.`),
  );
  const silence = setTimeout(() => fail(new Error("the broker does not answer")), SILENCE_MS);
  const pings = setInterval(() => send({ cmd: "pingreq" }), PING_MS);
  socket.on("data", (chunk) => {
    silence.refresh();
    try {
      split(chunk);
    } catch (error) {
      fail(error as Error);
    }
  });

  try {
    const clientId = `postern${randomBytes(8).toString("hex")}`;
    const login = { username, password: password === undefined ? undefined : Buffer.from(password) };
    const hello = { cmd: "connect", protocolVersion, clientId, keepalive: KEEPALIVE_S, ...login } as const;
    const accepted = await ask(hello, "connack").catch((error) => {
      // Some older brokers hang up on a version that they do not know.
      throw socket.readableEnded ? new WrongVersion(error.message) : error;
    });
    const code = accepted.reasonCode ?? accepted.returnCode ?? 0;
    if (UNSUPPORTED_VERSION.includes(code)) throw new WrongVersion("the broker speaks neither MQTT 5 nor 3.1.1");
    if (code !== 0) throw refusal("the connection", code);

    const subscriptions = topics.map((topic) => ({ topic, qos: 0 as const }));
    const { granted } = await ask({ cmd: "subscribe", messageId: 1, subscriptions }, "suback");
    const refused = granted.findIndex((each) => Number(each) >= FIRST_FAILURE_CODE);
    if (refused >= 0) throw refusal(`the topic ${topics[refused]}`, Number(granted[refused]));

    // A stream sends one message at a time, so they can all have the same id.
    sink.opened(async (payload, topic) => {
      const packet = { cmd: "publish", messageId: 2, qos: 1, dup: false, retain: false, topic, payload } as const;
      const { reasonCode = 0 } = await ask(packet, "puback");
      if (reasonCode >= FIRST_FAILURE_CODE) throw refusal("the message", reasonCode);
    });
    const { reasonCode = 0 } = await next("disconnect");
    throw refusal("to go on", reasonCode);
  } finally {
    clearTimeout(silence);
    clearInterval(pings);
    socket.on("error", () => {}).destroy();
  }
}

/** MQTT 5 comes first, because only there can a broker say that it has refused a message. */
export const followBroker = (broker: Broker, sink: Sink, signal: AbortSignal): Promise<never> =>
  session(broker, 5, sink, signal).catch((error) =>
    error instanceof WrongVersion ? session(broker, 4, sink, signal) : Promise.reject(error),
  );
