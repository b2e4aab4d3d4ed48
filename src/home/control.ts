import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { Failure } from "../lib/errors.ts";

/** Has the running service perform an action, over a connection to its control socket. */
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
