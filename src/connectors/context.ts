// The call context of a connector's process. It serves many callers, so its permissions come from its own settings.
import { decisionInputOf, effectVerdictOf, factOf } from "../gate/decide/facts.ts";
import { scopeLayer } from "../gate/decide/scope.ts";
import type { Gate } from "../gate/gate.ts";
import { quoted } from "../lib/text.ts";
import type { CallContext, CallerState, Effect, EffectVerdict, Objection, Source } from "../trust/effects.ts";
import { NO_PERMISSIONS } from "../trust/grant.ts";
import { ruleFor } from "../trust/hosts.ts";
import { PUBLIC, taints } from "../trust/labels/labels.ts";
import { type Caller, scopeOf } from "../trust/scope.ts";
import type { Owner } from "./per-caller.ts";
import { reaches, type Settings } from "./settings.ts";

/** A program that retries a refused connection must not fill the journal. */
const MAX_DENIALS_JOURNALED = 50;

const ENDED: Objection = { decision: "deny", layer: "policy", code: "stopped", reason: "it was stopped.", next: "" };

export const sourceOf = (connector: string): string => `connector:${connector}`;

/** A trial run has its own sandbox and home. */
export const trialRootOf = (connector: string): string => `${sourceOf(connector)} on trial`;

export class ConnectorContext implements CallContext {
  /** The id of the latest call to it, under which its connections are journaled. */
  id: string;
  readonly caller: Caller;
  /** It has reached a host in policy.untrustedHosts. */
  untrusted = false;
  readonly #abort = new AbortController();
  readonly signal = this.#abort.signal;
  readonly route: CallContext["route"];
  #denials = 0;

  constructor(
    private readonly gate: Gate,
    private readonly connector: string,
    private readonly settings: Settings,
    /** Names its sandbox and home. */
    root = sourceOf(connector),
    owner?: Owner,
  ) {
    this.id = sourceOf(connector);
    this.route = owner && ((target) => owner.route(target));
    this.caller = { name: this.id, root, id: root, narrowed: [] };
  }

  /** From now on it is allowed nothing, so the next review ends its lease and its connections. */
  end(): void {
    this.#abort.abort();
  }

  callerState(): CallerState {
    const { read, write, toolFolders, hosts, label: clearance, compartments, limits = {} } = this.settings;
    const permissions = { ...NO_PERMISSIONS, read, write, toolFolders, hosts, clearance, compartments, limits };
    return { scope: scopeOf(permissions, [], this.gate.deps.resolve), seen: PUBLIC, tainted: false, untrusted: false };
  }

  peek(effect: Effect): EffectVerdict {
    const { deps } = this.gate;
    const fact = factOf(deps, effect);
    const tool = { name: this.caller.name, comesWith: "*" };
    const input = decisionInputOf(deps, this.caller, this.callerState().scope, tool, [fact]);
    const finding = scopeLayer(input);
    const denial: Objection | undefined = finding && { ...finding, layer: "scope", ...this.#hostRemedy(effect) };
    return {
      ...effectVerdictOf(input, fact, this.signal.aborted ? ENDED : denial),
      // Files that would taint are masked, so a connector with network access has none to send.
      taints: reaches(this.settings) && taints(fact.label ?? PUBLIC, input.policy.taintAt),
    };
  }

  async judge(effect: Effect): Promise<EffectVerdict> {
    const { denial } = this.peek(effect);
    const entry = { kind: "effect", id: this.id, caller: this.caller.name, effect, denial } as const;
    if (!denial) await this.gate.journal.append(entry);
    else if (denial !== ENDED && this.#denials++ < MAX_DENIALS_JOURNALED) this.gate.journal.note(entry);
    return this.peek(effect);
  }

  async saw({ untrusted }: Source): Promise<void> {
    this.untrusted ||= untrusted === true;
  }

  #hostRemedy(effect: Effect): Partial<Objection> {
    if (effect.kind !== "connect") return {};
    const rule = ruleFor(effect.address ?? effect.host, effect.port);
    const hosts = quoted([...this.settings.hosts, rule].join(","));
    return {
      reason: `${rule} is not one of the hosts of the connector ${this.connector}.`,
      next: `The operator can allow it with --hosts ${hosts}, on postern connector add or set.`,
    };
  }
}
