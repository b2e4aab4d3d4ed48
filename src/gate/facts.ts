// Looks up everything that the pure decision needs.
import { dirname, isAbsolute } from "node:path";
import type { ConfigFile } from "../home/config.ts";
import type { Effect, Judgement, Objection, Standing } from "../trust/effects.ts";
import { NO_POWERS, type Powers } from "../trust/grant.ts";
import { listsHost, reach } from "../trust/hosts.ts";
import { covers, INTERNAL, type LabelSource, type Labels, PUBLIC, taints } from "../trust/labels.ts";
import { within } from "../trust/paths.ts";
import { type Caller, clearanceOf, type Scope, scopeOf } from "../trust/scope.ts";
import type { Case, Fact, Finding } from "./case.ts";
import type { Postures } from "./posture.ts";
import type { Rates } from "./rates.ts";
import type { Switches } from "./switches.ts";
import type { Outcome, ToolName } from "./tool.ts";
import type { Usage } from "./usage.ts";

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

/** What the gate is handed. */
export interface World {
  home: string;
  config: ConfigFile;
  labels: LabelSource;
  postures: Postures;
  switches: Switches;
  rates: Rates;
  usage: Usage;
  hooks: Hooks;
  /** Takes stored secrets out of a text. */
  redact(text: string): string;
  /** The present grant of a pinned key. */
  grantOf(root: string): Powers | undefined;
  /** Follows the links in an absolute path. */
  resolve(path: string): string;
  exists(path: string): boolean;
  /** Device time. */
  now(): number;
}

/** What a caller may do now, or undefined if its grant is gone or any link of its chain has expired. */
export function liveScope(world: World, caller: Caller): Scope | undefined {
  const grant = world.grantOf(caller.root);
  const scope = grant && scopeOf(grant, caller.narrowed, (folder) => resolvedFolder(world, folder));
  return scope?.expires !== undefined && scope.expires <= world.now() ? undefined : scope;
}

/** One that cannot be resolved stands for a path that nothing lies in. */
function resolvedFolder(world: World, folder: string): string {
  try {
    return world.resolve(folder);
  } catch {
    return "\0";
  }
}

const EMPTY: Scope = scopeOf(NO_POWERS, [], (path) => path);

export function standingOf(world: World, caller: Caller, scope: Scope | undefined): Standing {
  const { label, untrusted } = world.postures.of(caller.root);
  return { scope: scope ?? EMPTY, seen: label, tainted: taints(label, world.config.current.policy.taintAt), untrusted };
}

/** The effect with its path made absolute and real. `..` is left to the file system, which knows about links. */
export function resolved(world: World, effect: Effect, scope: Scope | undefined): Effect {
  if (effect.kind !== "read" && effect.kind !== "write") return effect;
  return {
    ...effect,
    path: world.resolve(isAbsolute(effect.path) ? effect.path : `${scope?.start ?? ""}/${effect.path}`),
  };
}

export function factOf({ config, labels }: World, effect: Effect, root?: string): Fact {
  if (effect.kind === "read" || effect.kind === "write") return { ...effect, label: labels.for(root).of(effect.path) };
  if (effect.kind !== "model") return effect;
  const { models } = config.current;
  const model = Object.hasOwn(models, effect.name) ? models[effect.name] : undefined;
  return { ...effect, clearance: model && clearanceOf(model) };
}

/** A name is data too, and its folder holds it. The names in the operator's own rules say nothing. */
function withFolder({ exists }: World, labels: Labels, fact: Fact): Fact {
  if (fact.kind !== "write") return fact;
  const settled = (path: string): boolean => exists(path) || labels.rules.some(({ base }) => within(path, base));
  let path = fact.path;
  while (!settled(path)) path = dirname(path);
  return path === fact.path ? fact : { ...fact, into: { path, label: labels.ofAllIn(path) ?? INTERNAL } };
}

export function caseOf(
  world: World,
  caller: Caller,
  scope: Scope | undefined,
  tool: ToolName,
  facts: readonly Fact[],
): Case {
  const [{ policy }, posture] = [world.config.current, world.postures.of(caller.root)];
  const labels = world.labels.for(caller.root);
  const closed = facts.find((fact) => "path" in fact && scope && !covers(clearanceOf(scope), fact.label ?? PUBLIC));
  return {
    caller: caller.name,
    tool,
    off: world.switches.ofCall(caller.name, tool),
    labelRules: labels.rules,
    labelAdvice: closed && "path" in closed ? labels.advice(closed.path) : undefined,
    facts: taints(posture.label, policy.taintAt) ? facts.map((fact) => withFolder(world, labels, fact)) : facts,
    scope: scope ?? EMPTY,
    lapsed: !scope,
    policy,
    posture,
    home: world.home,
  };
}

/** What an effect is about, in a few words. */
export function subjectOf(effect: Effect): string {
  if ("path" in effect) return effect.path;
  if (effect.kind === "connect") return effect.url ?? `${effect.host}:${effect.port}`;
  if (effect.kind === "act" && effect.args) return `${effect.what} ${effect.args}`;
  return effect.kind === "run" ? effect.command : "name" in effect ? effect.name : effect.what;
}

export function judgementOf({ scope, policy, posture }: Case, fact: Fact, denial: Objection | undefined): Judgement {
  const label = fact.label ?? PUBLIC;
  const untrusted =
    fact.kind === "connect" &&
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
