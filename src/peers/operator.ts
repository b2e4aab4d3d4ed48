// Asks another device to perform an operator's action.
import type { Home } from "../home/home.ts";
import { readPeer } from "../home/pins.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { DeviceFailure, OPERATOR_ROUTE, type OperatorMessage, type OperatorRequest } from "../protocol/operator.ts";
import { type Identity, randomToken } from "../trust/keys.ts";
import { eventsOf } from "./events.ts";
import { responseOf } from "./http.ts";
import { NotConnected } from "./reach.ts";
import { remoteAsApprover } from "./remote.ts";

/** A stream has a keep-alive every 15 s. */
const STREAM_TIMEOUT_MS = 45_000;

interface OperateOptions {
  /** Asks for the action's events. */
  emit?: (event: unknown) => void;
  signal?: AbortSignal;
  via?: "console";
  amongOthers?: boolean;
}

export type Operate = (action: string, input: unknown, options?: OperateOptions) => Promise<unknown>;

/** Whether trying again later may help. */
export const isConnectionLost = (error: unknown): boolean =>
  ["peer_unreachable", "outcome_unknown", "service_gone"].includes(codeOf(error) ?? "");

function outputOf(message: OperatorMessage): unknown {
  if (!("failure" in message)) return "output" in message ? message.output : undefined;
  const { code = "failed", message: text, exit } = message.failure;
  throw new DeviceFailure(code, text, exit);
}

/** `key` is this machine's passphrase key. */
export function operateOn(home: Home, name: string, key: Identity): Operate {
  const remote = remoteAsApprover(home, name, key);
  const hubs = readPeer(home, name).hubs?.map((hub) => hub.key);
  const lost = (why: string): Failure =>
    new Failure("outcome_unknown", `${why}\nIt may have done what was asked. See: postern --on ${name} journal`, 3);

  return async (action, input, { emit, signal, ...how } = {}) => {
    const request = { input, salt: randomToken(), hubs, ...how } as OperatorRequest;
    const { incoming, body } = await remote
      .send({
        method: "POST",
        url: remote.url(`${OPERATOR_ROUTE}/${action}`),
        headers: { "content-type": "application/json", accept: emit ? "text/event-stream" : "application/json" },
        body: Buffer.from(JSON.stringify(request)),
        signal,
        anyVersion: action.startsWith("upgrade"),
      })
      .catch((error) => {
        if (codeOf(error) === "not_found")
          throw new Failure("peer_older", `${name} is too old for --on. Upgrade postern there.`);
        const cut = codeOf(error) === "peer_unreachable" && !(error instanceof NotConnected);
        throw cut ? lost(messageOf(error)) : error;
      });
    if (body) return outputOf(JSON.parse(body.toString()));

    const silent = setTimeout(() => incoming.destroy(), STREAM_TIMEOUT_MS);
    const events = eventsOf(responseOf(incoming)) ?? [];
    incoming.on("data", () => silent.refresh());
    try {
      for await (const { data } of events) {
        const message: OperatorMessage = JSON.parse(data);
        if (!("event" in message)) return outputOf(message);
        emit?.(message.event);
      }
    } catch (error) {
      if (error instanceof Failure) throw error;
    } finally {
      clearTimeout(silent);
    }
    throw lost(`The connection to ${name} ended before its answer.`);
  };
}
