// Forwards one allowed call to a connector, and returns its result with secrets redacted.
import type { RequestOptions } from "@modelcontextprotocol/client";
import { outOfScope } from "../gate/outcome.ts";
import { type Call, failed, type ToolResult } from "../gate/tool.ts";
import { milliseconds } from "../lib/duration.ts";
import { Failure, messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { listsHost } from "../trust/hosts.ts";
import type { Connector, ConnectorDeps } from "./connector.ts";
import { type Pin, stateOf } from "./pins.ts";
import { labelOf } from "./settings.ts";
import type { Session } from "./transport/session.ts";

/** Backpressure: past this many unsent progress notifications, further ones are dropped. */
const MAX_PROGRESS_WAITING = 64;
const MAX_PROGRESS_LENGTH = 2000;

export type Send = (client: Session["client"], options: RequestOptions) => Promise<ToolResult>;

/** Why a pin cannot be used, with the remedy. */
export function whyOff({ name }: Connector, pin: Pin | undefined): string | undefined {
  const state = pin ? stateOf(pin) : "gone";
  if (state === "approved") return undefined;
  if (state === "gone") return `The connector ${name} no longer offers it.`;
  const why = state === "new" ? "It is not approved" : "It has changed since approval";
  return `${why}. The operator can review it with: postern connector show ${name}`;
}

/** Whether a tool would act on a page that is not the caller's own. */
export const actsOutside = (connector: Connector, { approved }: Pin, call: Pick<Call, "caller">): boolean =>
  connector.saved.settings.perCaller?.acts.includes(String(approved?.name)) === true && connector.hasLeftSandbox(call);

/** The label and trust of a connector's results, which can taint the caller that reads them. */
export function resultSource({ gate }: ConnectorDeps, { name, saved: { settings }, untrusted }: Connector) {
  const { untrustedHosts } = gate.deps.config.current.policy;
  const listed = settings.url !== undefined && listsHost(untrustedHosts, new URL(settings.url).hostname);
  return {
    what: `the connector ${name}`,
    label: labelOf(settings),
    untrusted: settings.untrusted || untrusted || listed,
  };
}

export async function forward(
  deps: ConnectorDeps,
  connector: Connector,
  pinned: Pin,
  call: Call,
  send: Send,
): Promise<ToolResult> {
  const { emit, signal } = call;
  let used: Session | undefined;
  const saw = (): Promise<void> => {
    connector.untrusted ||= used?.context.untrusted === true;
    return call.saw(resultSource(deps, connector));
  };
  let relayed: Promise<unknown> | undefined;
  const options: RequestOptions = { signal, timeout: milliseconds(connector.saved.settings.timeout) };
  if (emit) {
    options.resetTimeoutOnProgress = true;
    let waiting = 0;
    options.onprogress = ({ message = "", progress, total }) => {
      if (waiting >= MAX_PROGRESS_WAITING) return;
      waiting++;
      const event = { message: clip(deps.secrets.redact(message), MAX_PROGRESS_LENGTH), progress, total };
      relayed = Promise.all([relayed, saw()])
        .then(() => emit(event))
        .catch(() => {})
        .finally(() => waiting--);
    };
  }
  let result: ToolResult;
  try {
    const { write } = connector.saved.settings;
    ({ result } = await deps.sandbox.changes.during(call, write, () =>
      connector.serving(call).use((session) => {
        // Starting it may have shown that this very definition has changed.
        const pin = connector.saved.pins.find(({ name }) => name === pinned.name);
        const off = whyOff(connector, pin);
        if (off) throw outOfScope("tool_unavailable", `${pinned.name} does not work on this device.`, off);
        if (call.verdict.risk < "R2" && actsOutside(connector, pinned, call))
          throw outOfScope("risk_changed", "it has left your sandbox since this call was judged.", "Call again.");
        signal.throwIfAborted();
        used = session;
        call.began();
        session.context.id = call.id;
        return send(session.client, options);
      }, signal),
    ));
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const more = connector.health.fault
      ? `\nThe operator can see more with: postern connector show ${connector.name}`
      : "";
    result = failed(`The connector ${connector.name} gave no result. ${messageOf(error)}${more}`);
  }
  // Until the request is sent, nothing in the result comes from the server.
  if (!used) return result;
  await Promise.all([saw(), relayed]);
  const refusals = used.takeRefusals().map((text) => ({ type: "text", text }) as const);
  // The result of a prompt or a resource has no field for refused connections.
  const reported = refusals.length > 0 && (result.isError || pinned.kind === "tool");
  return deps.secrets.redactJson(reported ? { ...result, content: [...result.content, ...refusals] } : result);
}
