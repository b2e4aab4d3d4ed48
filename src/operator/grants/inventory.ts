// The roster, with what a person needs to judge each tool and each caller.
import { riskOf } from "../../connectors/settings.ts";
import type { Reading } from "../../gate/state/postures.ts";
import type { Tool } from "../../gate/tool.ts";
import type { Invitations } from "../../home/invitations.ts";
import type { Journal } from "../../journal/journal.ts";
import type { Counts } from "../../journal/record.ts";
import { usage } from "../../lib/errors.ts";
import type { Risk } from "../../trust/effects.ts";
import { ROLES } from "../../trust/grant.ts";
import { connectorSummaries } from "../connectors/connectors.ts";
import { type PackActionDeps, type PackSummary, packSummaries } from "../packs/packs.ts";
import { postureVersion } from "../posture.ts";
import { callerNamed } from "./callers.ts";
import { type RosterCaller, type RosterDeps, type RosterTool, actions as rosters } from "./roster.ts";
import { type GrantVersion, grantVersion } from "./version.ts";

interface InventoryDeps extends RosterDeps, PackActionDeps {
  journal: Journal;
  invitations: Invitations;
}

/** The risk to show for built-in tools whose `readOnly` hint would mislead. The gate scores each call itself. */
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
  /** The reads that raised its posture. */
  readings: Reading[];
  /** To pass as `seen` with a change. */
  versions: { grant: GrantVersion; posture: string };
};

function usualRisk({ connectors }: InventoryDeps, packs: PackSummary[], { name, source, readOnly }: Tool): Risk {
  const connector = connectors.all().find((one) => source === `connector:${one.name}`);
  const pin = connector?.saved.pins.find((one) => one.name === name);
  if (connector) return riskOf(connector.name, connector.saved.settings, name, pin?.approved ?? pin?.offered);
  const entry = packs.flatMap(({ entries }) => entries).find((one) => one.name === name);
  return entry?.risk ?? USUAL_RISK[name] ?? (readOnly ? "R0" : "R1");
}

export const actions = {
  /** The riskiest tools come first. `faults` are about packs that cannot be read. */
  async inventory(deps: InventoryDeps, _: object) {
    const { tools } = await rosters.roster(deps, {});
    const [packs, faults] = [packSummaries(deps), [...deps.packs.damaged.values()]];
    const listed = tools.flatMap((row): ListedTool[] => {
      const tool = deps.gate.registry.get(row.name);
      return tool ? [{ ...row, description: tool.description, risk: usualRisk(deps, packs, tool) }] : [];
    });
    listed.sort((a, b) => b.risk.localeCompare(a.risk) || a.name.localeCompare(b.name));
    return { tools: listed, connectors: connectorSummaries(deps.connectors), packs, faults };
  },

  async callerList(deps: InventoryDeps, _: object) {
    const refused = new Map(Object.entries(deps.journal.refusals.totals.callers));
    const callers = (await rosters.roster(deps, {})).callers.map((caller): ListedCaller => {
      // A client learns the epoch from the refusal of its first message, so those are routine.
      const { epoch_stale: _stale, ...refusals } = refused.get(caller.name) ?? {};
      const { root } = callerNamed(deps, caller.name);
      const posture = deps.gate.deps.postures.of(root);
      const versions = { grant: grantVersion(deps, caller.name), posture: postureVersion(posture) };
      return { ...caller, kid: deps.pins.find(caller.name)?.key.kid, refusals, readings: posture.readings, versions };
    });
    const invitations = deps.invitations
      .all()
      .filter((issued) => deps.invitations.isOpen(issued))
      .map(({ key, name, expires, powers, approver, operator }) => ({
        id: key.kid,
        name,
        expires,
        powers,
        approver,
        operator,
      }));
    return { callers, invitations, roles: Object.keys({ ...ROLES, ...deps.config.current.roles }) };
  },

  /** Splits a command line from the console's form into words, as a shell would. */
  async connectorWords(_: object, { line }: { line: string }): Promise<string[]> {
    const { commands, errors = [] } = (await import("../../lib/bash.shared.ts")).parse(line);
    const [first, ...others] = commands;
    const command = first?.command;
    const plain = command?.type === "Command" && command.prefix.length + command.redirects.length === 0;
    if (!plain || !command.name || others.length + errors.length > 0) {
      throw usage("Give one program and its arguments, with every quote closed. Variables have a field of their own.");
    }
    return [command.name, ...command.args].map((word) => (word.type === "Word" ? word.value : word.text));
  },
};
