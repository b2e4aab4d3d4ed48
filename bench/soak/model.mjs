import { once } from "node:events";
import http from "node:http";
import { atEnd } from "./device.mjs";

const event = (choice) => `data: ${JSON.stringify({ id: "soak", choices: [{ index: 0, ...choice }] })}\n\n`;
export const FIRST = event({ delta: { content: "one " } });
export const REST = `${event({ delta: { content: "two" } })}${event({ delta: {}, finish_reason: "stop" })}data: [DONE]\n\n`;

/** A model on loopback that streams "one two". `next`, if set, takes over after the first word of one answer. */
export async function startModel() {
  const model = { next: undefined };
  const server = http.createServer((request, response) => {
    const { next = () => response.end(REST) } = model;
    model.next = undefined;
    request.resume().on("end", () => {
      response.writeHead(200, { "content-type": "text/event-stream" }).write(FIRST, () => next(response));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close().closeAllConnections());
  return Object.assign(model, { url: `http://127.0.0.1:${server.address().port}/v1` });
}
