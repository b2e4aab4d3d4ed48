// The control socket: one action a connection, as lines of JSON. Whoever can open it is the operator.
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { perform } from "../operator/actions.ts";
import type { Parts } from "../operator/parts.ts";
import { codeOf, type Failure, messageOf } from "../trust/errors.ts";

export function serveControl(parts: Parts, socket: Socket): void {
  const gone = new AbortController();
  const send = (message: object): void => void socket.write(`${JSON.stringify(message)}\n`);
  socket.once("close", () => gone.abort());
  createInterface(socket)
    .on("error", () => {})
    .once("line", async (line) => {
      try {
        const { action, input } = JSON.parse(line);
        send({
          output: await perform(parts, action, input, { emit: (event) => send({ event }), signal: gone.signal }),
        });
      } catch (error) {
        send({ failure: { code: codeOf(error), message: messageOf(error), exit: (error as Failure).exit } });
      }
      socket.end();
    });
}
