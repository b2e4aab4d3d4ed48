// What the journal keeps of a call. A caller's text may hold content or a credential anywhere, and no pattern finds
// them all. So a record is built from names alone, and for a tainted caller only from names that the device knew.
import path from "node:path";
import type { Effect, Objection } from "../trust/effects.ts";
import { listsHost } from "../trust/hosts.ts";
import { taints } from "../trust/labels/labels.ts";
import type { Caller, Scope } from "../trust/scope.ts";
import { decide } from "./decide/decide.ts";
import { callerStateOf, decisionInputOf, factOf, type GateDeps } from "./decide/facts.ts";
import type { Fact } from "./decide/input.ts";
import { OMITTED, outline } from "./outline.ts";
import type { ToolName } from "./tool.ts";

const PROGRAM_FOLDERS = ["/usr/bin", "/bin", "/usr/local/bin", "/usr/sbin", "/sbin"];
/** Known also where they are not installed in one of those folders. */
const COMMON_PROGRAMS = new Set(
  `cd export set unset source exit exec eval read for while if then do done fi
  sudo git make node npm npx pnpm yarn python python3 pip pytest cargo go docker curl wget ssh`.split(/\s+/),
);
const MAX_PROGRAMS = 16;
/** Of a model, a peer or a unit, and not a URL that was given in its place. */
const NAME = /^(?!.*\/\/)[\w.:@/\\-]+$/;

/** Denials that no layer derives from the effects, and whose text never repeats an argument. */
const OWN_WORDS = new Set([
  ...["rate_limited", "disk_full", "approval_denied", "too_many_waiting", "preview_too_long", "tokens_spent"],
  ...["tool_unavailable", "file_too_large", "pack_unverified", "skill_blocked", "switched_off", "grant_missing"],
]);
/** The same, but their text names the path, host or unit. */
const NAMING_WORDS = new Set([
  "port_shut",
  "unit_closed",
  "label_on_host",
  "out_of_scope",
  "out_of_period",
  "engagement_unverified",
]);
/** For the others. */
const PLAIN_WORDS: Record<string, Pick<Objection, "reason" | "next">> = {
  arguments_invalid: { reason: "the arguments do not fit the tool.", next: "The caller was told which, and why." },
  hook_denied: { reason: "the operator's hook refused it.", next: 'The operator can change "hooks" in the config.' },
};
const TOLD = "The caller was told the remedy.";

/** One caller's use of one tool, at this moment. */
export class Recorded {
  readonly tool: ToolName;
  readonly #tainted: boolean;

  /** `tool` is a string where the caller named one that does not exist. */
  constructor(
    private readonly deps: GateDeps,
    private readonly caller: Caller,
    private readonly scope: Scope | undefined,
    tool: ToolName | string,
  ) {
    const carries = caller.label !== undefined && taints(caller.label, deps.config.current.policy.taintAt);
    this.#tainted = carries || callerStateOf(deps, caller, scope).tainted;
    this.tool = typeof tool !== "string" ? tool : { name: !this.#tainted && /^[\w.-]+$/.test(tool) ? tool : OMITTED };
  }

  /** A chunk's signed header holds its path, which for a tainted caller may be data. */
  get proof(): Caller["proof"] | { base: string; scrubbed: true } {
    const { proof } = this.caller;
    return this.#tainted && proof?.base.includes('"postern-chunk"') ? { base: "", scrubbed: true } : proof;
  }

  effect(effect: Fact): Fact {
    switch (effect.kind) {
      case "read":
      case "write":
        return { ...effect, path: this.#path(effect.path) };
      case "connect": {
        const named = (list: string[]): boolean =>
          listsHost(
            list.filter((rule) => !rule.includes("*")),
            effect.host,
          );
        if (!this.#tainted || this.scope?.hosts.some(named)) return effect;
        return { ...effect, host: OMITTED, url: undefined, address: undefined };
      }
      case "run": {
        const isProgram = (word: string): boolean => this.#isProgram(word);
        const isFile = (word: string): boolean => !this.#tainted && this.#isFile(word);
        const programs = effect.programs
          ?.slice(0, MAX_PROGRAMS)
          .map((name) => (isProgram(name) || isFile(name) ? name : OMITTED));
        return { ...effect, command: outline(effect.command, { isProgram, isFile }), programs };
      }
      case "model":
      case "peer":
      case "unit": {
        const known = this.scope?.[`${effect.kind}s`].includes(effect.name) || effect.clearance !== undefined;
        return known || (!this.#tainted && NAME.test(effect.name)) ? effect : { ...effect, name: OMITTED };
      }
      case "see":
        return this.#tainted ? { ...effect, what: "labelled data" } : effect;
      case "act":
        return effect.args === undefined ? effect : { ...effect, args: OMITTED };
    }
  }

  /**
   * A reason may quote anything that the caller sent. So the layers are asked again, about the recorded effects, and
   * the record gets what they say of those.
   */
  objections(objections: readonly Objection[], recorded: readonly Fact[]): Objection[] {
    if (objections.length === 0) return [];
    const again = decide(decisionInputOf(this.deps, this.caller, this.scope, this.tool, recorded)).objections;
    return objections.map((objection) => {
      const { layer, code, next } = objection;
      if (OWN_WORDS.has(code) || (NAMING_WORDS.has(code) && !this.#tainted)) return objection;
      const same = again.find((other) => other.layer === layer && other.code === code);
      // Advice about a shortened name would allow something else.
      if (same) return { ...objection, reason: same.reason, next: same.next === next ? next : TOLD };
      return { ...objection, ...(PLAIN_WORDS[code] ?? { reason: `${code.replaceAll("_", " ")}.`, next: TOLD }) };
    });
  }

  /** A denial of something that turned up while the call ran. */
  denial(denial: Objection, effects: readonly Effect[]): Objection {
    const recorded = effects.map((effect) => this.effect(factOf(this.deps, effect)));
    return this.objections([denial], recorded)[0] as Objection;
  }

  /** Cut to the part that exists if the rest may be data, or may be a URL that was given as a path. */
  #path(whole: string): string {
    if (!this.#tainted && !/[:?]/.test(whole)) return whole;
    let known = path.parse(whole).root;
    for (const name of whole.slice(known.length).split(path.sep)) {
      if (!this.deps.exists(path.join(known, name))) return path.join(known, OMITTED);
      known = path.join(known, name);
    }
    return whole;
  }

  #isProgram(word: string): boolean {
    if (COMMON_PROGRAMS.has(word) || this.scope?.commands?.includes(word)) return true;
    const own = this.scope?.toolFolders.flatMap((folder) => [folder, `${folder}/bin`]) ?? [];
    return (
      /^[\w.+-]+$/.test(word) && [...PROGRAM_FOLDERS, ...own].some((folder) => this.deps.exists(`${folder}/${word}`))
    );
  }

  /** Not normalised first: `TEXT/..` names no file. */
  #isFile(word: string): boolean {
    return this.deps.exists(word.startsWith("/") ? word : `${this.scope?.start}/${word}`);
  }
}
