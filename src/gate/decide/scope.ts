import { dirname } from "node:path";
import { within, withinAny } from "../../lib/paths.ts";
import { distance, quoted } from "../../lib/text.ts";
import { FORWARD_TOOL } from "../../protocol/forward.ts";
import { allowsCommand, type Invocation } from "../../trust/commands.ts";
import { listed } from "../../trust/grant.ts";
import { isLoopback, reach, ruleFor } from "../../trust/hosts.ts";
import { covers, INTERNAL, type Label, rank, showLabel } from "../../trust/labels/labels.ts";
import { clearanceOf, type Scope } from "../../trust/scope.ts";
import { namesOf, type ToolName } from "../tool.ts";
import { type DecisionInput, deny, type Fact, type Finding, firstFinding, widen } from "./input.ts";

/** A caller's commands have private folders at these paths. */
const SANDBOX_FOLDERS = ["/tmp", "/var/tmp", "/run/home"];

export const holdsTool = (scope: Scope, tool: ToolName): boolean =>
  tool.comesWith === "*" || tool.heldBy?.(scope) || namesOf(tool).some((name) => listed(scope.tools, name));

export const toolNotGranted = (tool: string): Finding =>
  deny("tool_not_granted", `you hold no tool named ${tool}.`, "whoami lists your tools.");

/** The advice depends only on the name and the caller's own grant, so it does not reveal whether the tool exists. */
function outsideGrant({ caller, scope }: DecisionInput, tool: string): Finding {
  const finding = toolNotGranted(tool);
  const meant = ["whoami", ...scope.tools].find((held) => !held.endsWith("*") && distance(tool, held) <= 1);
  const next = meant
    ? `Did you mean ${meant}? ${finding.next}`
    : `${finding.next} Check that the name is right. ${widen(caller, `--tools ${quoted(tool)}`)}`;
  return { ...finding, next };
}

/** The first layer: is it within the grant? */
export function scopeLayer(input: DecisionInput): Finding | undefined {
  if (input.grantMissing) {
    const next = `The operator can sign another with: postern grant ${input.caller} FLAGS`;
    return deny("grant_missing", "your grant has expired or was revoked.", next);
  }
  if (!holdsTool(input.scope, input.tool)) return outsideGrant(input, input.tool.comesWith ?? input.tool.name);
  return input.invalid ?? firstFinding(input.facts, (fact) => checkFact(input, fact));
}

function checkFact(input: DecisionInput, fact: Fact): Finding | undefined {
  switch (fact.kind) {
    case "read":
    case "write":
      return (
        checkFolder(input, fact.kind, fact.path) ??
        checkClearance(input, fact.path, fact.label ?? INTERNAL, input.labelAdvice)
      );
    case "see":
      return checkClearance(input, fact.what, fact.label);
    case "connect":
      return checkHost(input, fact);
    case "run":
      return checkPrograms(input, fact);
    case "model":
      return checkName(input, "model", fact.name) ?? checkModel(fact);
    case "peer":
    case "stream":
    case "unit":
      return checkName(input, fact.kind, fact.name);
    case "act":
      return undefined;
  }
}

function checkFolder(
  { scope, caller, home }: DecisionInput,
  kind: "read" | "write",
  path: string,
): Finding | undefined {
  if (within(home, path)) return deny("path_outside", `${path} is in postern's own home.`, "No grant opens that.");
  if (withinAny(scope[kind], path)) return undefined;
  const folders = `${kind === "read" ? "readable" : "writable"} folders (${scope[kind].join(", ") || "none"})`;
  const folder = scope.read.find((granted) => within(granted, path)) ?? dirname(path);
  const remedy = widen(caller, `--${kind} ${quoted(folder)}`);
  const own =
    listed(scope.tools, "shell_exec") &&
    !withinAny(scope.read, path) &&
    SANDBOX_FOLDERS.find((each) => within(each, path));
  if (!own) return deny("path_outside", `${path} is outside your ${folders}.`, remedy);
  const how = kind === "read" ? `Read it with shell_exec, as in: cat ${quoted(path)}` : "Write it with shell_exec";
  // Granting the device's whole temp folder would open every program's files, and hide the sandbox's own.
  const wider = own === "/run/home" || within(folder, own) ? "" : `\nIf you mean the device's folder: ${remedy}`;
  const next = `Commands have a ${own} of their own, which the file tools do not see. ${how}\nOr keep it in one of your folders.`;
  return deny("path_outside", `${path} is outside your ${folders}.`, next + wider);
}

function checkClearance(
  { scope, caller }: DecisionInput,
  what: string,
  label: Label,
  advice?: string,
): Finding | undefined {
  if (covers(clearanceOf(scope), label)) return undefined;
  const lacking = label.compartments.filter((name) => !scope.compartments.includes(name));
  const flags = [
    ...(rank(label.level) > rank(scope.clearance) ? [`--clearance ${label.level}`] : []),
    ...(lacking.length > 0 ? [`--compartments ${lacking.join(",")}`] : []),
  ];
  const reason = `${what} is labelled ${showLabel(label)}, and your clearance is ${showLabel(clearanceOf(scope))}.`;
  return deny("not_cleared", reason, advice ?? widen(caller, flags.join(" ")));
}

function checkHost({ scope, caller }: DecisionInput, fact: Extract<Fact, { kind: "connect" }>): Finding | undefined {
  if (fact.inSandbox) return undefined;
  if (fact.via === "forward" && scope.commands && !listed(scope.tools, FORWARD_TOOL)) {
    const reason = "a forward lets any program use the device's port, and your grant lists its commands.";
    return deny("command_not_granted", reason, widen(caller, `--tools ${FORWARD_TOOL}`));
  }
  const matches = scope.hosts.map((list) => reach(list, fact));
  const rule = ruleFor(fact.host, fact.port);
  if (matches.includes("unlisted") || (fact.via === "command" && matches.includes("*"))) {
    const star = matches.includes("unlisted") ? "" : " (* counts for web_fetch only)";
    const mayBeOwn = fact.via === "fetch" && isLoopback(fact.host) && listed(scope.tools, "shell_exec");
    const own = mayBeOwn ? " A server that your own command runs needs no grant: fetch it once it listens." : "";
    return deny(
      "host_not_granted",
      `${rule} is not one of your hosts${star}.${own}`,
      widen(caller, `--hosts ${quoted(rule)}`),
    );
  }
  if (!matches.includes("private")) return undefined;
  const address = ruleFor(fact.address ?? fact.host, fact.port);
  const reason = `${rule} leads to ${address}, a private address that your grant does not list.`;
  return deny("address_private", reason, widen(caller, `--hosts ${quoted(address)}`));
}

function checkPrograms(
  { scope: { commands }, caller }: DecisionInput,
  { programs, invocations }: Extract<Fact, { kind: "run" }>,
): Finding | undefined {
  if (!commands) return undefined;
  const yours = `your commands (${commands.join(", ") || "none"})`;
  if (!programs) {
    const next = "Write each program's name out, without variables or substitutions in its place.";
    return deny("command_not_granted", `the line cannot be checked against ${yours}.`, next);
  }
  const unlisted = (invocations ?? programs.map((program): Invocation => [program])).filter(
    (invocation) => !commands.some((entry) => allowsCommand(entry, invocation)),
  );
  // Where the list has some uses of a program, the remedy adds one more and not the whole program.
  const entryFor = ([program, ...args]: Invocation): string => {
    const depths = commands.flatMap((entry) => (entry.startsWith(`${program} `) ? entry.split(" ").length - 1 : []));
    const words = args.slice(0, Math.max(0, ...depths));
    return [program, ...(words.every((word) => word && /^[^\s,]+$/.test(word)) ? words : [])].join(" ");
  };
  const others = [...new Set(unlisted.map(entryFor))].join(",");
  if (!others) return undefined;
  return deny("command_not_granted", `${others} is not among ${yours}.`, widen(caller, `--commands ${quoted(others)}`));
}

function checkName(
  { scope, caller }: DecisionInput,
  kind: "model" | "peer" | "unit" | "stream",
  name: string,
): Finding | undefined {
  const granted = scope[`${kind}s`] ?? [];
  if (listed(granted, name)) return undefined;
  const reason = `${name} is not one of your ${kind}s (${granted.join(", ") || "none"}).`;
  return deny(`${kind}_not_granted`, reason, widen(caller, `--${kind}s ${quoted(name)}`));
}

function checkModel({ name, label, clearance }: Fact & { name: string }): Finding | undefined {
  if (!clearance) {
    return deny("model_unknown", `no model is named ${name}.`, 'The operator can add it under "models" in the config.');
  }
  if (!label || covers(clearance, label)) return undefined;
  const reason = `it is labelled ${showLabel(label)}, and the model ${name} is cleared for ${showLabel(clearance)}.`;
  return deny("model_not_cleared", reason, `Use a model that is cleared for it.`);
}
