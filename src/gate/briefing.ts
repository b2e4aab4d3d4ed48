// Describes a caller's permissions and limits to it, so that an agent need not learn them from denials.
import { machineSize } from "../lib/machine.ts";
import { RISKS } from "../trust/effects.ts";
import { showLabel } from "../trust/labels/labels.ts";
import { type Caller, clearanceOf } from "../trust/scope.ts";
import { sharedLimits } from "../trust/shared-limits.ts";
import { advertised } from "./catalog.ts";
import { callerStateOf } from "./decide/facts.ts";
import { RUNS_UP_TO } from "./decide/mode.ts";
import { whenUnjudged } from "./decide/policy.ts";
import type { Gate } from "./gate.ts";

const EXAMPLES = {
  R0: "reading",
  R1: "changing files",
  R2: "destroying or acting outside the device (rm -r, git push)",
  R3: "acting on the host (restarts, git hooks, editor task files)",
};

const list = (items: readonly string[]): string => items.join(", ") || "none";

/** The short form, for the MCP instructions. */
export function briefing(gate: Gate, caller: Caller): string[] {
  const { scope, tainted, untrusted, searched, seen } = callerStateOf(gate.deps, caller, gate.scopeOf(caller));
  const { name = "this device", policy } = gate.deps.config.current;
  const above = RISKS.filter((risk) => risk > RUNS_UP_TO[scope.mode]);
  const denied = scope.mode === "plan" ? above : [];
  const asking = RISKS.filter(
    (risk) =>
      !denied.includes(risk) &&
      (above.includes(risk) || risk >= policy.approveAt || ((untrusted || searched) && risk >= "R2")),
  );
  const posture = [
    ...(tainted ? [`tainted by ${showLabel(seen)} data: no network, and commands cannot write`] : []),
    ...(untrusted ? ["has read untrusted content: no network"] : []),
    ...(searched && !untrusted ? ["has read search results: * reaches only their URLs"] : []),
  ];
  return [
    `You are ${caller.name} on ${name}. Every call is judged and journaled, and a denial says what would change it.`,
    `Writable folders: ${list(scope.write)}`,
    `Read-only folders: ${list(scope.read.filter((folder) => !scope.write.includes(folder)))}`,
    ...(scope.start ? [`Relative paths and commands start in ${scope.start}`] : []),
    `Hosts: ${scope.hosts.map(list).join("; and within those, ")}`,
    `Mode: ${scope.mode}${denied.length > 0 ? ", which only reads" : ""}`,
    `Waits for approval: ${asking.map((risk) => `${risk}, ${EXAMPLES[risk]}`).join("; ") || "nothing"}`,
    `Clearance: ${showLabel(clearanceOf(scope))}. Reading ${policy.taintAt} data or any compartment closes the network and ordinary writing until the operator resets it.`,
    `Posture: ${posture.join("; ") || "clean"}`,
  ];
}

/** The long form, for `whoami`. */
export async function fullBriefing(gate: Gate, caller: Caller): Promise<string[]> {
  const { scope } = callerStateOf(gate.deps, caller, gate.scopeOf(caller));
  const { policy } = gate.deps.config.current;
  const tools = advertised(await gate.toolsOf(caller), scope).map(({ name }) => name);
  const { time_s, output_mb, file_mb, tokens_per_day } = scope.limits;
  const { memory_mb, processes, disk_mb } = sharedLimits(scope, machineSize(gate.deps.home)).own;
  const unjudged = { R1: "counts as R1", ask: "waits for approval", deny: "is denied" }[
    whenUnjudged(policy, "shell_exec")
  ];
  const lines = [
    `Tools: ${list(tools)}`,
    ...(["models", "peers", "units", "streams", "devices", "sockets"] as const).map(
      (key) => !!scope[key]?.length && `Granted ${key}: ${list(scope[key])}`,
    ),
    !!scope.secretFiles?.length && `Secret files that commands may read: ${list(scope.secretFiles)}`,
    tools.includes("shell_exec") &&
      `Commands: ${scope.commands ? list(scope.commands) : "any program"}, in a sandbox. One that cannot be scored ${unjudged}.\n` +
        `Limits for each command: ${time_s} s, ${output_mb} MB of output, files up to ${file_mb} MB\n` +
        `Limits for all your commands together: ${memory_mb} MB of memory, ${processes} processes and threads, ${disk_mb} MB in $HOME and /tmp`,
    Number.isFinite(tokens_per_day) && `Model tokens a day: ${tokens_per_day}`,
    tools.includes("web_fetch") &&
      `Untrusted hosts, whose content closes the network: ${list(policy.untrustedHosts.map((host) => (host === "*" ? "those that you reach only through *" : host)))}`,
    scope.expires !== undefined && `Your grant expires at ${new Date(scope.expires).toISOString()}`,
  ];
  return [...briefing(gate, caller), ...lines.filter((line) => line !== false)];
}
