// Removes content from what the journal records of a call. A caller's text may hold a credential anywhere, and no
// pattern finds them all. So a record keeps only names, and for a tainted caller only names that the device already
// knew.
import path from "node:path";
import type { Effect, Objection } from "../trust/effects.ts";
import { listsHost } from "../trust/hosts.ts";
import { taints } from "../trust/labels/labels.ts";
import type { Caller, Scope } from "../trust/scope.ts";
import { decide } from "./decide/decide.ts";
import { callerStateOf, decisionInputOf, factOf, type GateDeps } from "./decide/facts.ts";
import type { Fact } from "./decide/input.ts";
import type { ToolName } from "./tool.ts";

/** Replaces what the journal leaves out. */
const OMITTED = "…";

const MAX_CHARACTERS_READ = 2000;
const MAX_WORDS = 40;

/** A quoted text is part of one word. A wrong split costs only clarity, since each word is checked by itself. */
const TOKEN = /<<|\d?[<>]+(?:&\d)?|[;&|()\n]+|(?:'[^']*'?|"(?:\\.|[^"\\])*"?|\\.|[^\s;&|()<>'"\\])+/gs;

/** Subcommands and flags that say what a line does. */
const VOCABULARY = new Set(
  `add apply branch build check checkout ci clean clone commit config diff exec fetch init install lint list log merge
  publish pull push rebase remote remove reset restart restore revert rm run show start stash status stop switch tag
  test uninstall update upgrade --all --amend --cached --delete --dry-run --force --force-with-lease --hard --help
  --no-verify --recursive --version -delete -exec -name`.split(/\s+/),
);
/** With more letters it could be a flag and its value, as in `-pSECRET`. */
const SHORT_FLAG = /^-[A-Za-z]{1,2}$/;

const PROGRAM_FOLDERS = ["/usr/bin", "/bin", "/usr/local/bin", "/usr/sbin", "/sbin"];
/** Accepted as programs even if they are in none of those folders. */
const COMMON_PROGRAMS = new Set(
  `cd export set unset source exit exec eval read for while if then do done fi
  sudo git make node npm npx pnpm yarn python python3 pip pytest cargo go docker curl wget ssh`.split(/\s+/),
);
const MAX_PROGRAMS = 16;
/** The name of a model, a peer or a unit, as opposed to a URL that was given in its place. */
const NAME = /^(?!.*\/\/)[\w.:@/\\-]+$/;

/** Codes of denials whose text never repeats an argument, so it is recorded as it is. */
const SAFE_CODES = new Set([
  ...["rate_limited", "disk_full", "approval_denied", "too_many_waiting", "preview_too_long", "tokens_spent"],
  ...["tool_unavailable", "file_too_large", "pack_unverified", "skill_blocked", "switched_off", "grant_missing"],
  "command_denied",
]);
/** Codes whose text names a path, host or unit. It is recorded only if the caller is not tainted. */
const CODES_WITH_NAMES = new Set([
  "port_shut",
  "unit_closed",
  "label_on_host",
  "out_of_scope",
  "out_of_period",
  "engagement_unverified",
]);
/** Recorded in place of a text that may quote the caller. */
const GENERIC_TEXTS: Record<string, Pick<Objection, "reason" | "next">> = {
  arguments_invalid: { reason: "the arguments do not fit the tool.", next: "The caller was told which, and why." },
  hook_denied: { reason: "the operator's hook refused it.", next: 'The operator can change "hooks" in the config.' },
};
const GENERIC_REMEDY = "The caller was told the remedy.";

/** Scrubs the records of one call, by the caller's present posture. */
export class Scrubber {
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

  /** The request's signature. That of a file chunk covers its path, which from a tainted caller may carry data. */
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
        const named = (rules: string[]): boolean =>
          rules.some((rule) => !rule.includes("*") && listsHost([rule], effect.host));
        if (!this.#tainted || this.scope?.hosts.some(named)) return effect;
        return { ...effect, host: OMITTED, url: undefined, address: undefined };
      }
      case "run": {
        const isProgram = (word: string): boolean => this.#isProgram(word);
        const isFile = (word: string): boolean => !this.#tainted && this.#isFile(word);
        const programs = effect.programs
          ?.slice(0, MAX_PROGRAMS)
          .map((name) => (isProgram(name) || isFile(name) ? name : OMITTED));
        return { ...effect, command: outline(effect.command, isProgram, isFile), programs, invocations: undefined };
      }
      case "model":
      case "peer":
      case "stream":
      case "unit": {
        const known = this.scope?.[`${effect.kind}s`]?.includes(effect.name) || effect.clearance !== undefined;
        return known || (!this.#tainted && NAME.test(effect.name)) ? effect : { ...effect, name: OMITTED };
      }
      case "see":
        return this.#tainted ? { ...effect, what: "labelled data" } : effect;
      case "act":
        return effect.args === undefined ? effect : { ...effect, args: OMITTED };
    }
  }

  /**
   * A reason may quote anything that the caller sent. So the decision is made again on the scrubbed effects, and the
   * record gets those reasons.
   */
  objections(objections: readonly Objection[], scrubbed: readonly Fact[]): Objection[] {
    if (objections.length === 0) return [];
    const again = decide(decisionInputOf(this.deps, this.caller, this.scope, this.tool, scrubbed)).objections;
    return objections.map((objection) => {
      const { layer, code, next } = objection;
      if (SAFE_CODES.has(code) || (CODES_WITH_NAMES.has(code) && !this.#tainted)) return objection;
      const same = again.find((other) => other.layer === layer && other.code === code);
      // A remedy that names a scrubbed path or host would grant the wrong thing.
      if (same) return { ...objection, reason: same.reason, next: same.next === next ? next : GENERIC_REMEDY };
      return {
        ...objection,
        ...(GENERIC_TEXTS[code] ?? { reason: `${code.replaceAll("_", " ")}.`, next: GENERIC_REMEDY }),
      };
    });
  }

  /** Scrubs the denial of an effect that arose while the call ran. */
  denial(denial: Objection, effects: readonly Effect[]): Objection {
    const scrubbed = effects.map((effect) => this.effect(factOf(this.deps, effect)));
    return this.objections([denial], scrubbed)[0] as Objection;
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

/**
 * Any word of a command line may be a password, so only known words stay: `curl -u me:pw -o out.json URL` becomes `curl
 * -u … -o out.json …`, if that file exists. Nothing after a here-document's `<<` is kept.
 */
function outline(line: string, isProgram: (word: string) => boolean, isFile: (word: string) => boolean): string {
  const kept: string[] = [];
  const omit = (): void => void (kept.at(-1) !== OMITTED && kept.push(OMITTED));
  let startsCommand = true;
  let words = 0;
  for (const [token] of line.slice(0, MAX_CHARACTERS_READ).matchAll(TOKEN)) {
    if (token === "<<" || ++words > MAX_WORDS) return [...kept, ...(token === "<<" ? [token] : []), OMITTED].join(" ");
    const isSeparator = /^[;&|()\n]/.test(token);
    if (isSeparator || /^\d?[<>]/.test(token)) kept.push(token.replace(/\n+/g, ";").slice(0, 4));
    else if (startsCommand ? isProgram(token) : VOCABULARY.has(token) || SHORT_FLAG.test(token)) kept.push(token);
    else if (isFile(token)) kept.push(token);
    else omit();
    startsCommand = isSeparator || (startsCommand && /^\w+=/.test(token));
  }
  if (line.length > MAX_CHARACTERS_READ) omit();
  return kept.join(" ");
}
