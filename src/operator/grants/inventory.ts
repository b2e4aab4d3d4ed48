// The roster, with what a person needs to judge each tool and each caller.
import { riskOf } from "../../connectors/settings.ts";
import type { Tool } from "../../gate/tool.ts";
import type { Counts } from "../../journal/record.ts";
import { usage } from "../../lib/errors.ts";
import type { Risk } from "../../trust/effects.ts";
import { ROLES } from "../../trust/grant.ts";
import { connectorSummaries } from "../connectors/connectors.ts";
import { type PackSummary, actions as packing } from "../packs/packs.ts";
import type { Channel, Parts } from "../parts.ts";
import { type RosterCaller, type RosterTool, actions as rosters } from "./roster.ts";

/** The gate scores each call. This is the most that a call of a built-in tool usually scores, where its hint misleads. */
const USUAL_RISK: Record<string, Risk> = {
  shell_exec: "R2",
  security_run: "R2",
  tool_call: "R0",
  peer_send: "R2",
  host_restart: "R3",
  grant_request: "R0",
  hub_link: "R0",
};

export type ListedTool = RosterTool & { description: string; risk: Risk };

export type ListedCaller = RosterCaller & {
  /** Absent for a token. */
  kid?: string;
  /** Requests turned away at admission since the start, by code. */
  refusals: Counts;
};

function usualRisk({ connectors }: Parts, packs: PackSummary[], { name, source, readOnly }: Tool): Risk {
  const connector = connectors.all().find((one) => source === `connector:${one.name}`);
  const pin = connector?.saved.pins.find((one) => one.name === name);
  if (connector) return riskOf(connector.name, connector.saved.settings, name, pin?.approved ?? pin?.offered);
  const entry = packs.flatMap(({ entries }) => entries).find((one) => one.name === name);
  return entry?.risk ?? USUAL_RISK[name] ?? (readOnly ? "R0" : "R1");
}

export const actions = {
  /** The riskiest tools come first. `faults` are about packs that cannot be read. */
  async inventory(parts: Parts, _: object, { signal }: Channel) {
    const { off, tools } = await rosters.roster(parts, {});
    const faults: string[] = [];
    const packs = packing.packList(parts, {}, { signal, emit: (fault) => faults.push(String(fault)) });
    const listed = tools.flatMap((row): ListedTool[] => {
      const tool = parts.gate.registry.get(row.name);
      return tool ? [{ ...row, description: tool.description, risk: usualRisk(parts, packs, tool) }] : [];
    });
    listed.sort((a, b) => b.risk.localeCompare(a.risk) || a.name.localeCompare(b.name));
    return { off, tools: listed, connectors: connectorSummaries(parts), packs, faults };
  },

  async callerList(parts: Parts, _: object): Promise<{ callers: ListedCaller[]; roles: string[] }> {
    const refused = new Map(Object.entries(parts.journal.refusals.totals.callers));
    const callers = (await rosters.roster(parts, {})).callers.map((caller) => {
      // Every client's first message has a stale epoch.
      const { epoch_stale: _stale, ...refusals } = refused.get(caller.name) ?? {};
      return { ...caller, kid: parts.pins.find(caller.name)?.key.kid, refusals };
    });
    return { callers, roles: Object.keys({ ...ROLES, ...parts.config.current.roles }) };
  },

  /** A command line as the words that a shell would hand to `connector add`. */
  async connectorWords(_: Parts, { line }: { line: string }): Promise<string[]> {
    const { commands, errors = [] } = (await import("unbash")).parse(line);
    const [first, ...others] = commands;
    const command = first?.command;
    const plain = command?.type === "Command" && command.prefix.length + command.redirects.length === 0;
    if (!plain || !command.name || others.length + errors.length > 0) {
      throw usage("Give one program and its arguments, with every quote closed. Variables have a field of their own.");
    }
    return [command.name, ...command.args].map((word) => (word.type === "Word" ? word.value : word.text));
  },
};
