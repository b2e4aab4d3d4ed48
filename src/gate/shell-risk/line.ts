// Reads a command line with bash's grammar, and scores each thing that it would do. Loaded on first use.
import type { Command, Redirect, SyntaxNode } from "unbash";
import { forEachChild, parse } from "../../lib/bash.shared.ts";
import type { Invocation } from "../../trust/commands.ts";
import { higherRisk, type Risk, type Targets } from "../../trust/effects.ts";
import { assigns, BUILTINS, WRAPPERS } from "./builtins.ts";
import { PROGRAMS } from "./programs.ts";
import { TargetCollector } from "./targets.ts";
import { type Arg, argOf, rule, type Scorer } from "./words.ts";

/** How deeply commands may start commands, as in `sudo env sh -c …`. */
const MAX_DEPTH = 8;
/** Nested text is parsed again at each level, so deep nesting would stall the service. */
const MAX_CHARACTERS = 400_000;
/** Of each command, those that a list of commands is compared with. */
const MAX_ARGUMENTS = 64;
const SYSTEM_PROGRAM = /^(\/usr)?\/bin\/[^/]+$/;

export interface CommandScore {
  /** The highest risk among the parts that could be scored. */
  risk: Risk;
  unjudged: boolean;
  /** Every program that the line names to start. Absent if it could start another. */
  programs?: string[];
  invocations: Invocation[];
  /** The paths that it names, and its risk if what it removes turns out to be harmless to lose. */
  named?: { targets: Targets; lesser: Risk };
}

export function scoreCommand(line: string): CommandScore {
  const scorer = new LineScorer();
  scorer.script({ value: line, known: true });
  const { risk, judged, complete, invocations, lesser } = scorer;
  const programs = new Set(invocations.map(([program]) => program));
  const { targets } = scorer.collector;
  const named = targets && { named: { targets, lesser: complete ? lesser : risk } };
  return { risk, unjudged: !judged, invocations, ...(complete && { programs: [...programs] }), ...named };
}

class LineScorer implements Scorer {
  risk: Risk = "R0";
  lesser: Risk = "R0";
  judged = true;
  complete = true;
  readonly invocations: Invocation[] = [];
  readonly collector = new TargetCollector();
  #isRemoving = false;
  #depth = 0;
  #characters = 0;

  raise(risk: Risk): void {
    this.risk = higherRisk(this.risk, risk);
    this.lesser = higherRisk(this.lesser, this.#isRemoving ? "R1" : risk);
  }

  unjudged(): void {
    this.judged = false;
  }

  opaque(): void {
    this.judged = false;
    this.complete = false;
  }

  /** A script that holds expansions is still parsed, so that the commands written in it count. */
  script({ value, known }: Arg): void {
    if (!known) this.opaque();
    if (!this.#withinBudget(value)) return;
    try {
      this.#visit(parse(value));
    } catch {
      // Nested too deeply for the stack.
      this.opaque();
    }
  }

  command([name, ...args]: readonly Arg[], input?: Arg): void {
    if (!name) return;
    if (!name.known || this.#depth >= MAX_DEPTH) this.opaque();
    if (this.#depth >= MAX_DEPTH) return;
    const builtin = BUILTINS.get(name.value);
    const base = name.value.slice(name.value.lastIndexOf("/") + 1);
    if (!builtin && name.value !== "command" && name.value !== "exec")
      this.invocations.push([
        name.value,
        ...args.slice(0, MAX_ARGUMENTS).map(({ value, known }) => (known ? value : null)),
      ]);
    // `./ls` may be any program, but `./rm -r` is still scored as `rm -r`.
    if (base !== name.value && !SYSTEM_PROGRAM.test(name.value)) this.unjudged();
    this.#depth++;
    this.#isRemoving = this.collector.command(base, args);
    try {
      (builtin ?? WRAPPERS.get(base) ?? PROGRAMS.get(base) ?? rule("unjudged"))(args, this, input);
    } finally {
      this.#depth--;
      this.#isRemoving = false;
    }
  }

  #withinBudget(text: string): boolean {
    this.#characters += text.length;
    if (this.#characters > MAX_CHARACTERS) this.opaque();
    return this.#characters <= MAX_CHARACTERS;
  }

  #visit(node: SyntaxNode): void {
    if (/Expansion|Substitution/.test(node.type) && "text" in node && !this.#withinBudget(node.text)) return;
    if (node.type === "Command") this.#simple(node);
    else if (node.type === "Redirect") this.#redirect(node);
    else if (node.type === "Assignment" || node.type === "FileDescriptorVariable") assigns(node.name, this);
    else if (node.type === "For" || node.type === "Select") assigns(node.name.value, this);
    else if (node.type === "ParameterExpansion" && node.operation?.operator.endsWith("="))
      assigns(node.parameter, this);
    if (hidesCode(node)) this.opaque();
    forEachChild(node, (child) => this.#visit(child));
  }

  #simple({ name, args, redirects }: Command): void {
    if (!name) return;
    // An assignment among the arguments, as `export` takes, is visited by itself.
    const words = args.flatMap((arg) => (arg.type === "Word" ? [argOf(arg)] : []));
    const [text] = redirects.flatMap((from) =>
      from.type === "HereDoc" ? [from.body.text] : from.type === "HereString" ? [from.target?.value ?? ""] : [],
    );
    this.command([argOf(name), ...words], text === undefined ? undefined : { value: text, known: false });
  }

  #redirect({ operator, target }: Redirect): void {
    const { value, known } = target ? argOf(target) : { value: "", known: false };
    if (operator.endsWith("&")) {
      // Bash expands any other target of >& twice.
      if (!/^(\d+-?|-)$/.test(value)) this.opaque();
    } else if (known && /^\/dev\/(null|stdout|stderr)$/.test(value)) return;
    else if (/^\/dev\/(tcp|udp)\//.test(value) || (operator !== "<" && value.startsWith("/dev/"))) this.unjudged();
    else if (operator !== "<") {
      this.raise("R1");
      if (target) this.collector.written([argOf(target)]);
    }
  }
}

/** Bash evaluates a variable's text wherever it wants a number, and that text can hold a command. */
function hidesCode(node: SyntaxNode): boolean {
  const isNumber = (word?: { text: string }): boolean => !word || /^ ?(-?\d+|\$[?#])$/.test(word.text);
  switch (node.type) {
    case "Script":
      return "errors" in node && node.errors !== undefined && node.errors.length > 0;
    case "Function":
    case "Coproc":
    case "Unknown":
    case "Transform":
    case "ArithmeticCommandExpansion":
      return true;
    case "CommandExpansion":
    case "ProcessSubstitution":
      return !node.script;
    case "ArithmeticExpansion":
    case "ArithmeticCommand":
      return !node.expression;
    case "ArithmeticWord":
      return !isNumber({ text: node.value });
    case "Assignment":
      return !isNumber(node.index);
    case "ArrayValue":
      return node.elements.some(({ text }) => text.startsWith("["));
    case "ParameterExpansion":
      return node.prefix === "!" || !(isNumber(node.index) || /^[@*]$/.test(node.index?.text ?? ""));
    case "Slice":
      return !isNumber(node.offset) || !isNumber(node.length);
    case "TestUnary":
      return node.operator === "-v";
    case "TestBinary":
      return /^-(eq|ne|lt|le|gt|ge)$/.test(node.operator) && !(isNumber(node.left) && isNumber(node.right));
    default:
      return false;
  }
}
