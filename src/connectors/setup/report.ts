// A connector as the operator, an approver and the console see it.

import { oneLine, quoted, visible } from "../../lib/text.ts";
import type { Risk } from "../../trust/effects.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { type Definition, digestOf, type Pin, type Saved, type State, stateOf } from "../pins.ts";
import { labelOf, riskOf, type Settings, saysDestructive } from "../settings.ts";
import { warningsAbout } from "./warnings.ts";

/** Diffing costs the square of this. Past it, the old definition is shown whole, and then the new. */
const MAX_LINES_MATCHED = 500;

export interface Health {
  state: "idle" | "starting" | "running" | "failing";
  /** Why it last failed, until a call works again. */
  fault?: string;
  /** The last of what it printed beside its answers. */
  output: string[];
}

/** Its texts are the server's own: show them through trust/text.ts. */
export interface Item {
  kind: Pin["kind"];
  name: string;
  state: State;
  risk: Risk;
  description: string;
  /** Each as `name: type`, with `?` if optional, and its description. */
  parameters: string[];
  warnings: string[];
  /** Lines that start with `+`, `-` or a space. */
  difference?: string[];
  definition: Definition;
}

export interface Report {
  name: string;
  settings: Settings;
  health: Health;
  /** Hand it to an approval, which then fails if anything has changed since. */
  digest: string;
  items: Item[];
}

type Parameter = { name: string; type?: unknown; description?: unknown; required?: boolean };

function parametersOf({ inputSchema, arguments: named, templates }: Definition): string[] {
  const { properties = {}, required } = Object(inputSchema);
  const all: Parameter[] = Object.entries<object>(properties).map(([name, schema]) => ({
    ...schema,
    name,
    required: Array.isArray(required) && required.includes(name),
  }));
  return [
    ...all.concat((named as Parameter[]) ?? []).map(({ name, type, description, required }) => {
      const typed = type ? `: ${typeof type === "string" ? type : JSON.stringify(type)}` : "";
      return `${name}${required ? "" : "?"}${typed}${typeof description === "string" ? `  ${description}` : ""}`;
    }),
    ...((templates as { uriTemplate: string }[]) ?? []).map(({ uriTemplate }) => uriTemplate),
  ];
}

async function differenceOf(approved: Definition, changed: Definition): Promise<string[]> {
  const { structuredPatch } = await import("diff");
  const [before = "", after = ""] = [approved, changed].map((definition) => `${JSON.stringify(definition, null, 2)}\n`);
  const patch = structuredPatch("", "", before, after, "", "", { context: 2, maxEditLength: MAX_LINES_MATCHED });
  const marked = (text: string, mark: string): string[] =>
    text
      .trimEnd()
      .split("\n")
      .map((line) => mark + line);
  return patch?.hunks.flatMap(({ lines }) => lines) ?? [...marked(before, "-"), ...marked(after, "+")];
}

export async function reportOf(name: string, saved: Saved, health: Health): Promise<Report> {
  const { settings, pins } = saved;
  const items = pins.map(async (pin): Promise<Item> => {
    const { kind, approved, changed } = pin;
    const definition = (pin.offered ?? approved) as Definition;
    return {
      ...{
        kind,
        name: pin.name,
        state: stateOf(pin),
        risk: kind === "tool" ? riskOf(name, settings, pin.name, definition) : "R0",
      },
      description: String(definition.description ?? ""),
      parameters: parametersOf(definition),
      warnings: warningsAbout(definition),
      difference: approved && changed && (await differenceOf(approved, changed)),
      definition,
    };
  });
  return { name, settings, health, digest: digestOf(saved), items: await Promise.all(items) };
}

export function settingsLines(settings: Settings): string[] {
  const { command, url, read, write, toolFolders, hosts, env, secrets, untrusted } = settings;
  const rows = {
    runs: command?.map(quoted).join(" "),
    url,
    reads: read.join(", "),
    writes: write.join(", "),
    programs: toolFolders.join(", "),
    hosts: command && (hosts.join(", ") || "none"),
    [url ? "headers" : "env"]: [
      ...Object.entries(env).map((pair) => pair.join("=")),
      ...Object.entries(secrets).map(([key, name]) => `${key}=[secret ${name}]`),
    ].join(", "),
    limits: Object.entries(settings.limits ?? {})
      .map((pair) => pair.join("="))
      .join(", "),
    "may ask": settings.mayAsk.join(", "),
    label: showLabel(labelOf(settings)) + (untrusted ? "; untrusted" : ""),
  };
  return Object.entries(rows).flatMap(([key, value]) => (value ? oneLine(`  ${key.padEnd(9)} ${value}`) : []));
}

const STATES: Record<State, string> = {
  approved: "approved",
  new: "not approved",
  changed: "changed since approval, and off",
  gone: "no longer offered",
};

/** The server's own text stands behind a margin, with nothing hidden in it. */
export function itemLines(item: Item): string[] {
  const { kind, name, state, risk, description, parameters, warnings, difference, definition } = item;
  const said = [...visible(description).split("\n").filter(Boolean), ...parameters.map((line) => `  ${line}`)];
  return [
    `${name}  (${kind === "tool" ? "" : `${kind}, `}${risk}, ${STATES[state]})${saysDestructive(definition) ? "  It says that it is destructive." : ""}`,
    ...(difference ?? said).map((line) => `  │ ${line}`),
    ...warnings.map((warning) => `  Warning: it ${warning}`),
  ].map(oneLine);
}
