// A connector that runs once for each caller, as a browser does. Its process has no hosts of its own: each of its
// connections is made in the name of that caller's latest call, so the caller's grant and posture decide.
import { localFetchEffect, webUrl } from "../egress/download.ts";
import type { Call, EffectsContext } from "../gate/tool.ts";
import { usage } from "../lib/errors.ts";
import type { Effect } from "../trust/effects.ts";
import type { Target } from "../trust/hosts.ts";
import type { ConnectorDeps } from "./connector.ts";
import type { Arguments } from "./input.ts";

/** Of one connector. A browser takes some 300 MiB. */
export const MAX_INSTANCES = 4;
/** For one pinned key, with its sub-grants. */
export const MAX_INSTANCES_PER_KEY = 2;

/** A program can send anything, so as for a command, `*` grants it no host. */
async function connectEffect(
  deps: ConnectorDeps,
  { caller, scope }: Pick<EffectsContext, "caller" | "scope">,
  url: URL,
) {
  const { url: _, ...effect } = await localFetchEffect(deps, caller, scope, url);
  return { ...effect, via: "command" as const };
}

/** An argument named `url` is judged before the call. Other schemes would run code, or read the sandbox's files. */
export async function urlEffects(deps: ConnectorDeps, { url }: Arguments, context: EffectsContext): Promise<Effect[]> {
  if (url === undefined) return [];
  const parsed = webUrl(String(url));
  if (typeof parsed === "string") throw usage(`url ${parsed.replace(/;.*/, "")}`);
  return [await connectEffect(deps, context, parsed)];
}

/** The caller whom one instance serves. */
export class Owner {
  /** The instance has been let through to something other than its caller's own sandbox. */
  hasLeftSandbox = false;
  #wasUntrusted: boolean;

  constructor(
    private readonly deps: ConnectorDeps,
    /** The latest call. */
    public call: Call,
    private readonly neverHosts: readonly string[] = [],
  ) {
    this.#wasUntrusted = call.callerState().untrusted;
  }

  async route({ host, port }: Target) {
    if (this.neverHosts.includes(host)) return undefined;
    const { call } = this;
    const context = { caller: call.caller, scope: call.callerState().scope };
    const effect = await connectEffect(this.deps, context, new URL(`http://${host}:${port}`));
    this.hasLeftSandbox ||= !effect.inSandbox && !call.peek(effect).denial;
    return { call, effect };
  }

  /** False once the caller has lost the tool or is tainted, and after a reset, which no untrusted page may outlast. */
  mayKeep(): boolean {
    const { untrusted } = this.call.callerState();
    const wasReset = this.#wasUntrusted && !untrusted;
    this.#wasUntrusted = untrusted;
    return !wasReset && this.call.facts.every((fact) => fact.kind === "connect" || !this.call.peek(fact).denial);
  }
}
