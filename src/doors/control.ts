// The control socket: one action a connection, as lines of JSON. Whoever can open it is the operator.
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { codeOf, type Failure, messageOf } from "../lib/errors.ts";
import { perform } from "../operator/actions.ts";
import type { Channel, Parts } from "../operator/parts.ts";

export const serveControl = (parts: Parts, socket: Socket): void =>
  answerControl(socket, (action, input, channel) => perform(parts, action, input, channel));

export function answerControl(
  socket: Socket,
  act: (action: string, input: unknown, channel: Channel) => unknown,
): void {
  const gone = new AbortController();
  const send = (message: object): void => void socket.write(`${JSON.stringify(message)}\n`);
  socket.once("close", () => gone.abort());
  createInterface(socket)
    .on("error", () => {})
    .once("line", async (line) => {
      try {
        const { action, input } = JSON.parse(line);
        send({
          output: await act(action, input, { emit: (event) => send({ event }), signal: gone.signal }),
        });
      } catch (error) {
        send({ failure: { code: codeOf(error), message: messageOf(error), exit: (error as Failure).exit } });
      }
      socket.end();
    });
}
