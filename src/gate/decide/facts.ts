// Looks up everything that the pure decision needs: grants, real paths, labels and postures.

import { basename, dirname, isAbsolute, join } from "node:path";
import type { ConfigFile } from "../../home/config/config.ts";
import { attempt } from "../../lib/errors.ts";
import { within, withinAny } from "../../lib/paths.ts";
import type { Redactor } from "../../lib/redactor.ts";
import type { CallerState, Effect, EffectVerdict, Objection } from "../../trust/effects.ts";
import { NO_PERMISSIONS, type Permissions } from "../../trust/grant.ts";
import { listsHost, reach } from "../../trust/hosts.ts";
import { covers, INTERNAL, type LabelSource, type Labels, PUBLIC, taints } from "../../trust/labels/labels.ts";
import { type Caller, clearanceOf, type Scope, scopeOf } from "../../trust/scope.ts";
import type { Postures } from "../state/postures.ts";
import type { Rates } from "../state/rates.ts";
import type { Switches } from "../state/switches.ts";
import type { Usage } from "../state/usage.ts";
import type { Outcome, Tool, ToolName } from "../tool.ts";
import type { DecisionInput, Fact, Finding } from "./input.ts";

/** What a hook is told about a call. */
export type CallEvent = {
  id: string;
  caller: string;
  tool: string;
  arguments: unknown;
  effects: Effect[];
  risk: string;
};

/** The operator's hooks. */
export interface Hooks {
  has(on: "before", tool: string): boolean;
  /** A denial, or nothing: a hook cannot allow. */
  before(event: CallEvent): Promise<Finding | undefined>;
  after(event: CallEvent, outcome: Outcome): void;
}

export interface GateDeps {
  home: string;
  config: ConfigFile;
  labels: LabelSource;
  postures: Postures;
  switches: Switches;
  rates: Rates;
  usage: Usage;
  hooks: Hooks;
  /** Replaces the stored secrets in a text. */
  redact(text: string): string;
  /** Knows the credentials in a pinned key's secret files, if it has any. */
  redactorOf?(root: string): Redactor | undefined;
  /** The present grant of a pinned key. `root` identifies that key, which is the root of any chain of sub-grants. */
  grantOf(root: string): Permissions | undefined;
  /** Whether that key is a remote operator now. */
  isOperator(root: string): boolean;
  /** Whether a fleet has removed the key with this id. */
  isRemoved(kid: string): boolean;
  /** Follows the links in an absolute path. */
  resolve(path: string): string;
  exists(path: string): boolean;
  /** Whether the operator's git or editor would act on a write to this real path. */
  isActedOn(path: string): boolean;
  /** Milliseconds by the device's own clock, which does not trust the wall clock. */
  now(): number;
}

/** What a caller may do now. Undefined if its grant or a sub-grant has expired, or is revoked or for a removed key. */
export function liveScope(deps: GateDeps, caller: Caller): Scope | undefined {
  if (caller.id !== caller.root && caller.id.split(">").some(deps.isRemoved)) return undefined;
  const grant = deps.grantOf(caller.root);
  const scope = grant && scopeOf(grant, caller.narrowed, (folder) => resolvedFolder(deps, folder));
  return scope?.expires !== undefined && scope.expires <= deps.now() ? undefined : scope;
}

/** A folder that cannot be resolved grants nothing, so it becomes a path that no file can lie under. */
const resolvedFolder = (deps: GateDeps, folder: string): string => attempt(() => deps.resolve(folder)) ?? "\0";

const EMPTY_SCOPE: Scope = scopeOf(NO_PERMISSIONS, [], (path) => path);

export function callerStateOf(deps: GateDeps, caller: Caller, scope: Scope | undefined): CallerState {
  const { label, untrusted, searched } = deps.postures.of(caller.root);
  return {
    scope: scope ?? EMPTY_SCOPE,
    seen: label,
    tainted: taints(label, deps.config.current.policy.taintAt),
    untrusted,
    searched,
  };
}

/** The effect with its path made absolute and real. `..` is left to the file system, which knows about links. */
export function withRealPath(
  deps: GateDeps,
  effect: Effect,
  scope: Scope | undefined,
  { root }: Caller,
  { unlisted }: Pick<Tool, "unlisted">,
): Effect {
  if ((effect.kind !== "read" && effect.kind !== "write") || effect.exact) return effect;
  const typed = deps.resolve(isAbsolute(effect.path) ? effect.path : `${scope?.start ?? ""}/${effect.path}`);
  // Unlisted tools serve programs, such as a copy, for which two spellings can be two files.
  const saved = unlisted || !scope ? typed : asSaved(deps, typed);
  // A denial must not tell which names exist where the caller may not look.
  const isVisible = (): boolean =>
    scope !== undefined && withinAny(scope.read, saved) && covers(clearanceOf(scope), deps.labels.for(root).of(saved));
  return Object.assign({}, effect, { path: saved !== typed && isVisible() ? saved : typed });
}

/** Linux tells `é` from `e` with an accent, which is how a Mac saves it. A missing name is tried in both forms. */
function asSaved(deps: GateDeps, real: string): string {
  if (real.normalize("NFD") === real.normalize("NFC") || deps.exists(real)) return real;
  const [folder, name] = [asSaved(deps, dirname(real)), basename(real)];
  const spellings = [name, name.normalize("NFC"), name.normalize("NFD")].map((each) => join(folder, each));
  return deps.resolve(spellings.find(deps.exists) ?? join(folder, name));
}

export function factOf({ config, labels, isActedOn }: GateDeps, effect: Effect, root?: string): Fact {
  if (effect.kind === "read" || effect.kind === "write") {
    // After a spread, V8 gives each object a shape of its own, which slows all that reads it. A copy has thousands.
    const fact: Fact = Object.assign({}, effect, { label: labels.for(root).of(effect.path) });
    return effect.kind === "write" && isActedOn(effect.path) ? { ...fact, risk: "R3" } : fact;
  }
  if (effect.kind !== "model") return effect;
  const { models } = config.current;
  const model = Object.hasOwn(models, effect.name) ? models[effect.name] : undefined;
  return { ...effect, clearance: model && clearanceOf(model) };
}

/**
 * A new file's name can carry data, so a write that creates one must also fit the label of the nearest existing folder.
 * A path that a label rule names counts as existing, since the operator chose that name.
 */
function withParentFolder({ exists }: GateDeps, labels: Labels, fact: Fact): Fact {
  if (fact.kind !== "write") return fact;
  const isKnown = (path: string): boolean => exists(path) || labels.rules.some(({ base }) => within(path, base));
  let path = fact.path;
  while (!isKnown(path)) path = dirname(path);
  return path === fact.path ? fact : { ...fact, into: { path, label: labels.ofAllIn(path) ?? INTERNAL } };
}

export function decisionInputOf(
  deps: GateDeps,
  caller: Caller,
  scope: Scope | undefined,
  tool: ToolName,
  facts: readonly Fact[],
): DecisionInput {
  const [{ policy }, posture] = [deps.config.current, deps.postures.of(caller.root)];
  const labels = deps.labels.for(caller.root);
  const uncleared = facts.find((fact) => "path" in fact && scope && !covers(clearanceOf(scope), fact.label ?? PUBLIC));
  return {
    caller: caller.name,
    tool,
    off: deps.switches.ofCall(caller.name, tool),
    labelRules: labels.rules,
    labelAdvice: uncleared && "path" in uncleared ? labels.advice(uncleared.path) : undefined,
    facts: taints(posture.label, policy.taintAt) ? facts.map((fact) => withParentFolder(deps, labels, fact)) : facts,
    scope: scope ?? EMPTY_SCOPE,
    grantMissing: !scope,
    policy,
    posture,
    home: deps.home,
  };
}

/** The path, host, command or name that an effect is about. */
export function subjectOf(effect: Effect): string {
  if ("path" in effect) return effect.path;
  if (effect.kind === "connect" && effect.method && effect.url) return `${effect.method} ${effect.url}`;
  if (effect.kind === "connect")
    return effect.url ?? `${effect.host}:${effect.port}${effect.inSandbox ? " in its sandbox" : ""}`;
  if (effect.kind === "act" && effect.args) return `${effect.what} ${effect.args}`;
  return effect.kind === "run" ? effect.command : "name" in effect ? effect.name : effect.what;
}

export function effectVerdictOf(
  { scope, policy, posture }: DecisionInput,
  fact: Fact,
  denial: Objection | undefined,
): EffectVerdict {
  const label = fact.label ?? PUBLIC;
  const untrusted =
    fact.kind === "connect" &&
    !fact.inSandbox &&
    (listsHost(policy.untrustedHosts, fact.host) ||
      (policy.untrustedHosts.includes("*") && scope.hosts.some((list) => reach(list, fact) === "*")));
  return {
    what: fact.kind === "connect" ? fact.host : subjectOf(fact),
    label,
    untrusted,
    denial,
    taints: taints(label, policy.taintAt) && !covers(posture.label, label),
  };
}
