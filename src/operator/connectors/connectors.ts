import type { Connector } from "../../connectors/connector.ts";
import { digestOf, isWaiting, type Saved, type State, stateOf } from "../../connectors/pins.ts";
import { labelOf, type Settings } from "../../connectors/settings.ts";
import type { Prompt } from "../../connectors/setup/program.ts";
import { type Health, type Report, reportOf } from "../../connectors/setup/report.ts";
import { type Template, templates } from "../../connectors/setup/templates.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { listed, nameCovers } from "../../trust/grant.ts";
import { covers, showLabel, taints } from "../../trust/labels/labels.ts";
import { canonical } from "../../trust/signed.ts";
import { type Channel, changed, type Parts } from "../parts.ts";
import { secondPerson } from "./approver.ts";
import { type ConnectorFlags, checkNewName, notesAbout, settingsOf } from "./settings.ts";

/** `notes` are about the settings. Each item has its own warnings. */
export type Reviewed = Report & { notes: string[] };

export interface Summary {
  name: string;
  /** Absent if its file is damaged. */
  settings?: Settings;
  health: Health;
  counts: Record<State, number>;
}

/** `prompt` is where a command was typed. Without it, programs are looked for as the service would. */
type Typed = { name: string; flags: ConnectorFlags; prompt?: Prompt };

const HERE: Prompt = { cwd: "/", path: process.env.PATH ?? "" };
const IDLE: Health = { state: "idle", output: [] };

async function reviewed(parts: Parts, name: string, saved: Saved, health = IDLE): Promise<Reviewed> {
  const tools = saved.pins.map((pin) => pin.name);
  return { ...(await reportOf(name, saved, health)), notes: notesAbout(parts, name, saved.settings, tools) };
}

const shown = (parts: Parts, { name, saved, health }: Connector): Promise<Reviewed> =>
  reviewed(parts, name, saved, health);

function summary(name: string, health: Health, saved?: Saved): Summary {
  const counts = { approved: 0, new: 0, changed: 0, gone: 0 };
  for (const pin of saved?.pins ?? []) counts[stateOf(pin)]++;
  return { name, settings: saved?.settings, health, counts };
}

export const connectorSummaries = ({ connectors }: Parts): Summary[] => [
  ...connectors.all().map(({ name, health, saved }) => summary(name, health, saved)),
  ...[...connectors.damaged].map(([name, fault]) => summary(name, { state: "failing", fault, output: [] })),
];

/** For the journal. An argument or a variable's value may be a credential that postern does not store. */
const recorded = (settings: Settings): object => ({
  ...settings,
  command: settings.command?.slice(0, 1),
  env: Object.keys(settings.env),
});

export const actions = {
  /** Discovers and pins a connector, with nothing approved. With `dryRun` it only shows what it found. */
  async connectorAdd(parts: Parts, input: Typed & { dryRun?: boolean }, { signal }: Channel): Promise<Reviewed> {
    const { name, flags, prompt = HERE } = input;
    checkNewName(parts, name);
    const settings = settingsOf(parts, flags, prompt);
    const saved = await parts.connectors.discover(name, { settings, pins: [], resources: [] }, signal);
    if (input.dryRun) {
      // Nothing is kept, but the server has run.
      await changed(parts, "connector try", { name, settings: recorded(settings) });
      return reviewed(parts, name, saved);
    }
    const connector = await parts.connectors.put(name, saved);
    await changed(parts, "connector add", { name, settings: recorded(settings) });
    return shown(parts, connector);
  },

  /** An approval covers the settings too, so all is off until the next one, unless only its times have changed. */
  async connectorSet(parts: Parts, { name, flags, prompt = HERE }: Typed, { signal }: Channel): Promise<Reviewed> {
    const before = parts.connectors.named(name).saved;
    const settings = settingsOf(parts, flags, prompt, before.settings);
    const label = labelOf(before.settings);
    const opens =
      !covers(labelOf(settings), label) || (settings.hosts.length > 0 && before.settings.hosts.length === 0);
    if (settings.command && opens && taints(label, parts.config.current.policy.taintAt)) {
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
        : await parts.connectors.discover(name, { settings, pins, resources: [] }, signal);
    // It may have been removed meanwhile.
    parts.connectors.named(name);
    const connector = await parts.connectors.put(name, saved);
    await changed(parts, "connector set", { name, settings: recorded(settings) });
    return shown(parts, connector);
  },

  connectorList: (parts: Parts, _: object): Summary[] => connectorSummaries(parts),

  /** With `check` it starts the connector if need be, and compares its definitions now. */
  async connectorShow(
    parts: Parts,
    { name, check }: { name: string; check?: boolean },
    { signal }: Channel,
  ): Promise<Reviewed> {
    const connector = parts.connectors.named(name);
    // A failure is in the report's health.
    if (check) await connector.check(signal).catch((error) => connector.health.fault ?? Promise.reject(error));
    return shown(parts, connector);
  },

  /**
   * Approves what is new or changed, or of that only `tools`. `digest` is from the report that the operator read.
   * `waiting` is the approval that a second person must answer first.
   */
  async connectorApprove(
    parts: Parts,
    { name, tools, digest }: { name: string; tools?: string[]; digest?: string },
  ): Promise<{ items: Report["items"]; waiting?: string }> {
    const connector = parts.connectors.named(name);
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
    const { waiting, by } = secondPerson(parts, { ...report, items });
    if (waiting) return { items, waiting };
    const pins = saved.pins.map((pin) =>
      chosen.includes(pin) ? { ...pin, approved: pin.offered, changed: undefined } : pin,
    );
    parts.connectors.keep(connector, { ...saved, pins });
    await changed(parts, "connector approve", {
      name,
      tools: items.map((item) => item.name),
      digest: report.digest,
      by,
    });
    return { items };
  },

  async connectorRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    await parts.connectors.remove(name);
    await changed(parts, "connector remove", { name });
  },

  connectorTemplates: (_parts: Parts, _: object): Template[] => templates(),
};
