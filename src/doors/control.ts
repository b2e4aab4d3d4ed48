// The control socket: one action a connection, as lines of JSON. Whoever can open it is the operator.
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { perform } from "../operator/actions.ts";
import type { Parts } from "../operator/parts.ts";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";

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

/** The other end. */
export async function askService(
  socket: Socket,
  action: string,
  input: unknown,
  onEvent: (event: unknown) => void,
): Promise<unknown> {
  socket.write(`${JSON.stringify({ action, input })}\n`);
  try {
    for await (const line of createInterface(socket)) {
      const message = JSON.parse(line);
      if (message.failure) throw new Failure(message.failure.code, message.failure.message, message.failure.exit);
      if (!("event" in message)) return message.output;
      onEvent(message.event);
    }
  } finally {
    socket.destroy();
  }
  throw new Failure("service_gone", "The service stopped before it answered. Run the command again.");
}
