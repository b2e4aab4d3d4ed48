// The operator's actions, for a key that is an operator here. They are the ones that the control socket serves.
import type { Socket } from "node:net";
import type { Journal } from "../journal/journal.ts";
import { codeOf, Failure, messageOf, usage } from "../lib/errors.ts";
import type { Channel, RemoteOperator } from "../operator/action.ts";
import { isOperator, type OperatorDeps } from "../operator/remote/operators.ts";
import { OPERATOR_ROUTE, type OperatorMessage, operatorRequestSchema } from "../protocol/operator.ts";
import type { Admitted, Door } from "./admit/admit.ts";
import { eventStream } from "./http/event-stream.ts";

export interface OperatorDoorDeps extends OperatorDeps {
  journal: Journal;
  /** Aborted when the service begins to stop. */
  stopping?: AbortSignal;
  performFor(operator: RemoteOperator, action: string, input: unknown, channel: Channel): Promise<unknown>;
}

/** A connection through a hub has no address of its own. */
const arrivalOf = (socket: Socket): RemoteOperator["arrival"] =>
  socket.localAddress === undefined
    ? undefined
    : { address: socket.localAddress.replace(/^::ffff:/, ""), encrypted: "encrypted" in socket };

async function answer(deps: OperatorDoorDeps, admitted: Admitted, emit: Channel["emit"]): Promise<OperatorMessage> {
  const { caller, request, socket, json } = admitted;
  const removed = new AbortController();
  const stopReviewing = deps.gate.onReview(() => void (isOperator(deps, caller.root) || removed.abort()));
  const signal = AbortSignal.any([removed.signal, request.signal, deps.stopping ?? []].flat());
  try {
    const { input, hubs, via, amongOthers } = operatorRequestSchema.safeParse(json()).data ?? {};
    if (!input || !hubs) throw usage("This device cannot read the request. Upgrade postern on both sides.");
    const action = new URL(request.url).pathname.slice(OPERATOR_ROUTE.length + 1);
    const operator = { caller, arrival: arrivalOf(socket), hubs, via, amongOthers };
    const channel = { emit: (event: unknown) => void (signal.aborted || emit(event)), signal };
    return { output: await deps.performFor(operator, action, input, channel) };
  } catch (error) {
    const exit = error instanceof Failure ? error.exit : undefined;
    return { failure: { code: codeOf(error), message: messageOf(error), exit } };
  } finally {
    stopReviewing();
  }
}

/** Only a request that accepts a stream gets the action's events. Any other answer is signed as a whole. */
export const operatorDoor =
  (deps: OperatorDoorDeps): Door =>
  async (admitted) => {
    if (admitted.headers.accept !== "text/event-stream") return Response.json(await answer(deps, admitted, () => {}));
    const stream = eventStream();
    let sent = Promise.resolve();
    const send = (message: OperatorMessage): Promise<void> => (sent = sent.then(() => stream.send(message)));
    void answer(deps, admitted, (event) => void send({ event }))
      .then(send)
      .finally(stream.end);
    return stream.response;
  };
