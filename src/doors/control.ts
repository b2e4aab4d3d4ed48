// The control socket: one action a connection, as lines of JSON. Whoever can open it is the operator.
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { codeOf, type Failure, messageOf } from "../lib/errors.ts";
import type { Channel } from "../operator/action.ts";

/** Runs one of the operator's actions. */
export type Perform = (action: string, input: unknown, channel: Channel) => Promise<unknown>;

export function answerControl(socket: Socket, perform: Perform): void {
  const closed = new AbortController();
  const send = (message: object): void => void socket.write(`${JSON.stringify(message)}\n`);
  socket.once("close", () => closed.abort());
  createInterface(socket)
    .on("error", () => {})
    .once("line", async (line) => {
      try {
        const { action, input } = JSON.parse(line);
        send({ output: await perform(action, input, { emit: (event) => send({ event }), signal: closed.signal }) });
      } catch (error) {
        send({ failure: { code: codeOf(error), message: messageOf(error), exit: (error as Failure).exit } });
      }
      socket.end();
    });
}
