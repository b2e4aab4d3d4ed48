import { atEnd, folder, until } from "../rig/index.js";
import { Mosquitto } from "../rig/mosquitto.js";

/** `prepare` runs before it starts. */
export async function broker(lines, prepare) {
  const mosquitto = new Mosquitto(folder(), lines);
  prepare?.(mosquitto);
  await mosquitto.start();
  atEnd(() => mosquitto.stop());
  return mosquitto;
}

export const cursorIn = (text) => /after: "(\w+-\d+)"\]?$/m.exec(text)[1];

/** The messages in an answer, without their times. */
export const messagesIn = (text) => [...text.matchAll(/^\d{4}-\S+Z (.*)$/gm)].map(([, message]) => message);

/** The cursor at a stream's end, once it is connected. */
export const endOf = (caller, stream) =>
  until(async () => {
    const { text } = await caller.call("stream_read", { stream, summary: true });
    return !text.includes("is not connected") && cursorIn(text);
  });

/** Waits until a message that matches has come. */
export const arrived = (caller, stream, match, after = "0") =>
  until(async () => messagesIn((await caller.call("stream_read", { stream, after, match, wait_s: 5 })).text).length);
