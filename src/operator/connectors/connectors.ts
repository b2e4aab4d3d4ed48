// Adds, changes, approves and removes connectors: third-party MCP servers behind the gate.
import type { Connector } from "../../connectors/connector.ts";
import type { Connectors } from "../../connectors/connectors.ts";
import { digestOf, isWaiting, type Saved, stateOf } from "../../connectors/pins.ts";
import { labelOf, type Settings } from "../../connectors/settings.ts";
import type { Imported } from "../../connectors/setup/imported.ts";
import type { Prompt } from "../../connectors/setup/program.ts";
import { lacking } from "../../connectors/setup/published.ts";
import { type Health, itemLines, type Report, reportOf, settingsLines } from "../../connectors/setup/report.ts";
import { type Template, templates } from "../../connectors/setup/templates.ts";
import { idOf } from "../../gate/approvals/approval.ts";
import type { Clock } from "../../lib/clock.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { listed, nameCovers } from "../../trust/grant.ts";
import { randomId, sha256 } from "../../trust/keys.ts";
import { covers, INTERNAL, showLabel, taints } from "../../trust/labels/labels.ts";
import { OPERATOR } from "../../trust/scope.ts";
import { canonical } from "../../trust/signed.ts";
import type { Changed, Channel, RemoteOperator } from "../action.ts";
import {
  type ConnectorFlags,
  checkNewName,
  notesAbout,
  SERVICE_PROMPT,
  type SettingsDeps,
  settingsOf,
} from "./settings.ts";

interface ConnectorActionDeps extends SettingsDeps {
  clock: Clock;
  changed: Changed;
}

/** `notes` are about the settings, and what was left out. `lacking` is what keeps it from being published. */
export type Reviewed = Report & { notes: string[]; lacking: string[] };

export type Summary = ReturnType<typeof summary>;

/** `prompt` has the working directory and PATH of the operator's shell. The default is the service's. */
type ConnectorInput = { name: string; flags: ConnectorFlags; prompt?: Prompt };

const MAX_SECRET_NAME_LENGTH = 64;
const IDLE: Health = { state: "idle", output: [] };
const NEEDS_LOGIN: Health = { ...IDLE, fault: "It lists nothing before a sign-in.", login: { state: "signed out" } };

export async function reviewed(
  deps: SettingsDeps,
  { name, saved, health }: Pick<Connector, "name" | "saved" | "health">,
): Promise<Reviewed> {
  const tools = saved.pins.map((pin) => pin.name);
  const notes = [...(saved.leftOut ?? []), ...notesAbout(deps, name, saved.settings, tools)];
  return { ...(await reportOf(name, saved, health)), notes, lacking: lacking(name, saved, health) };
}

/** There is no `saved` if its file is damaged. */
function summary(name: string, health: Health, saved?: Saved) {
  const counts = { approved: 0, new: 0, changed: 0, gone: 0 };
  for (const pin of saved?.pins ?? []) counts[stateOf(pin)]++;
  return { name, settings: saved?.settings, health, counts };
}

export const connectorSummaries = (connectors: Connectors): Summary[] => [
  ...connectors.all().map(({ name, health, saved }) => summary(name, health, saved)),
  ...[...connectors.damaged].map(([name, fault]) => summary(name, { state: "failing", fault, output: [] })),
];

/** For the journal. An argument or a variable's value may be a credential that postern does not store. */
const recorded = (settings: Settings): object => ({
  ...settings,
  command: settings.command?.slice(0, 1),
  api: settings.api && Object.keys(settings.api.tools),
  env: Object.keys(settings.env),
});

/** The name of the secret in which each of an imported server's credentials is stored. */
export const secretsFor = (name: string, { hidden }: Imported): Record<string, string> =>
  Object.fromEntries(Object.keys(hidden).map((key) => [key, `${name}.${key}`.slice(0, MAX_SECRET_NAME_LENGTH)]));

/**
 * Where policy wants a second person to approve a connector, the request is queued with the calls that wait.
 * Returns its id as `waiting` while it is open, then who approved as `by`. Returns neither if none is needed.
 */
function secondApproval(
  { config, gate: { approvals }, clock, remote }: ConnectorActionDeps & { remote?: RemoteOperator },
  report: Report,
): { waiting?: string; by?: string } {
  if (!config.current.policy.connectorsNeedApprover) return {};
  const { name, settings, items } = report;
  // A remote operator asks under its own key, which therefore cannot be the second person.
  const asker = remote?.caller ?? OPERATOR;
  const what = [name, settings, items.map((item) => [item.name, item.definition])];
  const key = sha256(canonical(remote ? [...what, asker.root] : what));
  const known = approvals.all().find((approval) => approval.key === key);
  if (known && !approvals.isAnswered(known)) return { waiting: idOf(known) };
  if (known) {
    const by = approvals.view(known).approvedBy.join(", ");
    approvals.remove(known);
    if (known.deniedBy === undefined) return { by };
    throw new Failure("approval_denied", `${known.deniedBy} denied the approval of ${name}. Ask them why.`);
  }
  const approval = approvals.save({
    ids: [randomId()],
    caller: { name: asker.name, root: asker.root, id: asker.id },
    tool: "connector approve",
    risk: "R3",
    subjects: [`the connector ${name}`],
    label: INTERNAL,
    reasons: ["a connector needs a second person's approval on this device."],
    preview: [...settingsLines(settings), ...items.flatMap(itemLines)].join("\n"),
    key,
    ruleKey: key,
    demands: "approver",
    approvers: [],
    created: clock.now(),
  });
  return { waiting: idOf(approval) };
}

export const actions = {
  /** Discovers and pins a connector, with nothing approved. With `dryRun` it only shows what it found. */
  async connectorAdd(
    deps: ConnectorActionDeps,
    input: ConnectorInput & { dryRun?: boolean },
    { signal }: Channel,
  ): Promise<Reviewed> {
    const { name, flags, prompt = SERVICE_PROMPT } = input;
    checkNewName(deps, name);
    const settings = settingsOf(deps, flags, prompt);
    const saved = await deps.connectors.discover(name, { settings, pins: [], resources: [] }, signal);
    const health = saved.needsLogin ? NEEDS_LOGIN : IDLE;
    const connector = input.dryRun ? { name, saved, health } : await deps.connectors.put(name, saved);
    // A dry run keeps nothing, but the server has run.
    await deps.changed(input.dryRun ? "connector try" : "connector add", { name, settings: recorded(settings) });
    return reviewed(deps, connector);
  },

  /** An approval covers the settings too, so any change but to `timeout` or `idle` needs a new one. */
  async connectorSet(
    deps: ConnectorActionDeps,
    { name, flags, prompt = SERVICE_PROMPT }: ConnectorInput,
    { signal }: Channel,
  ): Promise<Reviewed> {
    const before = deps.connectors.named(name).saved;
    const settings = settingsOf(deps, flags, prompt, before.settings);
    const label = labelOf(before.settings);
    const opens =
      !covers(labelOf(settings), label) || (settings.hosts.length > 0 && before.settings.hosts.length === 0);
    if (settings.command && opens && taints(label, deps.config.current.policy.taintAt)) {
      const next = `Remove it, which deletes that, and add it again: postern connector remove ${name}`;
      throw usage(`${name} may have kept ${showLabel(label)} data in its home, which this would let out. ${next}`);
    }
    const [was, is] = [before.settings, settings].map(({ timeout: _, idle: __, ...rest }) => canonical(rest));
    // The pins keep their names, so that grants go on meaning the same tools.
    const pins = before.pins
      .map(({ kind, name, offered }) => ({ kind, name, offered }))
      .filter(({ offered }) => offered);
    const saved =
      was === is
        ? { ...before, settings }
        : await deps.connectors.discover(name, { settings, pins, resources: [], pack: before.pack }, signal);
    // It may have been removed meanwhile.
    deps.connectors.named(name);
    const connector = await deps.connectors.put(name, saved);
    await deps.changed("connector set", { name, settings: recorded(settings) });
    return reviewed(deps, connector);
  },

  connectorList: (deps: ConnectorActionDeps, _: object): Summary[] => connectorSummaries(deps.connectors),

  /** With `check` it starts the connector if need be, and compares its definitions now. */
  async connectorShow(
    deps: ConnectorActionDeps,
    { name, check }: { name: string; check?: boolean },
    { signal }: Channel,
  ): Promise<Reviewed> {
    const connector = deps.connectors.named(name);
    // A failure is in the report's health.
    if (check) await connector.check(signal).catch((error) => connector.health.fault ?? Promise.reject(error));
    return reviewed(deps, connector);
  },

  /**
   * Approves what is new or changed, or of that only `tools`. `digest` is from the report that the operator read.
   * `waiting` is the approval that a second person must answer first.
   */
  async connectorApprove(
    deps: ConnectorActionDeps,
    { name, tools, digest }: { name: string; tools?: string[]; digest?: string },
  ): Promise<{ items: Report["items"]; waiting?: string }> {
    const connector = deps.connectors.named(name);
    const { saved } = connector;
    const report = await reportOf(name, saved, IDLE);
    if (digestOf(connector.saved) !== (digest ?? report.digest) || connector.saved !== saved) {
      const next = `Read it again with: postern connector show ${name}`;
      throw new Failure("connector_changed", `${name} has changed since you saw it, and nothing was approved. ${next}`);
    }
    if (tools?.length === 0)
      throw usage("--tools names no tool, so nothing was approved. Leave it out to approve all.");
    const unknown = tools?.find((pattern) => !saved.pins.some((pin) => nameCovers(pattern, pin.name)));
    if (unknown) throw usage(`${name} has no tool named ${unknown}. See: postern connector show ${name}`);
    const chosen = saved.pins.filter((pin) => isWaiting(pin) && listed(tools ?? ["*"], pin.name));
    const items = report.items.filter((item) => chosen.some((pin) => pin.name === item.name));
    if (items.length === 0) return { items };
    const { waiting, by } = secondApproval(deps, { ...report, items });
    if (waiting) return { items, waiting };
    const pins = saved.pins.map((pin) =>
      chosen.includes(pin) ? { ...pin, approved: pin.offered, changed: undefined } : pin,
    );
    deps.connectors.save(connector, { ...saved, pins });
    const approved = items.map((item) => item.name);
    await deps.changed("connector approve", { name, tools: approved, digest: report.digest, by });
    return { items };
  },

  async connectorRemove(deps: ConnectorActionDeps, { name, digest }: { name: string; digest?: string }): Promise<void> {
    if (digest !== undefined && digest !== digestOf(deps.connectors.named(name).saved))
      throw new Failure("connector_changed", `${name} has changed since you saw it, so it was not removed.`);
    const { approvals, registry } = deps.gate;
    const pending = approvals
      .all()
      .filter(({ tool, subjects }) =>
        tool === "connector approve"
          ? subjects.includes(`the connector ${name}`)
          : registry.get(tool)?.source === `connector:${name}`,
      );
    for (const approval of pending) approvals.remove(approval);
    const pack = deps.connectors.all().find((one) => one.name === name)?.saved.pack;
    await deps.connectors.remove(name);
    if (pack && deps.packs.find(pack)) await deps.packs.remove(pack);
    await deps.changed("connector remove", { name });
  },

  connectorTemplates: (_deps: object, _: object): Template[] => templates(),

  /** Stores one server's values as secrets, and adds it. The secrets stay if it does not start, for the next try. */
  async connectorImport(
    deps: ConnectorActionDeps,
    { name, server, hosts, prompt }: { name: string; server: Imported; hosts?: string[]; prompt?: Prompt },
    channel: Channel,
  ): Promise<Reviewed> {
    checkNewName(deps, name);
    const { hidden, ...flags } = server;
    const secrets = secretsFor(name, server);
    const stored = deps.secrets.names();
    const other = Object.entries(secrets).find(
      ([key, secret]) => stored.includes(secret) && deps.secrets.get(secret) !== hidden[key],
    );
    if (other)
      throw usage(`The secret ${other[1]} holds another value. Remove it first: postern secret remove ${other[1]}`);
    for (const [key, secret] of Object.entries(secrets).filter(([, secret]) => !stored.includes(secret))) {
      deps.secrets.set(secret, hidden[key] as string);
      await deps.changed("secret set", { name: secret });
    }
    const added = { name, flags: { ...flags, secrets, hosts: flags.command && hosts }, prompt };
    return actions.connectorAdd(deps, added, channel);
  },
};
