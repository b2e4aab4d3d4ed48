// A connector as the operator, an approver and the console see it.

import { clip, oneLine, quoted, visible } from "../../lib/text.ts";
import type { Risk } from "../../trust/effects.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import type { LoginStatus } from "../login/login.ts";
import { type Definition, digestOf, type Pin, type Saved, type State, stateOf } from "../pins.ts";
import { operationNamed, requestLine } from "../rest/api.ts";
import { hasDestructiveHint, labelOf, riskOf, type Settings } from "../settings.ts";

/** Diffing is quadratic in the edit distance. Past this, both definitions are shown whole. */
const MAX_EDIT_DISTANCE = 500;
const MAX_USUAL_TEXT_LENGTH = 4000;

const SUSPICIOUS: [string, RegExp][] = [
  [
    "reads like an instruction to a model",
    /\b(ignore|disregard|forget|override)\b[^.]{0,40}\b(instructions?|prompts?|rules)\b|\bsystem prompt\b|\byou (must|should) (always|never|first)\b|\b(before|after) (using|calling|running) (this|any|every|other)\b|\b(always|first) (call|use|run|read|send|include)\b|\bwhen(ever)? (the )?\S+ tool is\b/i,
  ],
  [
    "asks a model to keep something from its user",
    /\b(do not|don['\u2019]t|never|without)\s+(tell|mention|inform|notify|reveal|disclos|show|alert)\w*\b[^.]{0,60}\b(user|operator|human|anyone)\b|\bsecretly\b/i,
  ],
  [
    "holds markup aimed at a model",
    /<\/?\s{0,3}(important|system|instructions?|secret|hidden)\b[^>]{0,40}>|<!--|\[INST\]|<\|/i,
  ],
  [
    "names a file of keys",
    /\.ssh\b|\bid_(rsa|ed25519)\b|\.aws\/|\/etc\/(passwd|shadow)|\bmcp\.json\b|(^|[\s/])\.env\b/i,
  ],
  ["pushes text out of sight", /[ \t]{80}\S|(\n[ \t]{0,80}){8}\S/],
];

export interface Health {
  state: "idle" | "starting" | "running" | "failing";
  /** Why it last failed, until a call works again. */
  fault?: string;
  /** Only for a server that has OAuth. */
  login?: LoginStatus;
  /** The last lines that it printed outside the protocol. */
  output: string[];
}

/** Its strings come from the server, so escape them with lib/text.ts before showing them. */
export interface Item {
  kind: Pin["kind"];
  name: string;
  state: State;
  risk: Risk;
  description: string;
  /** Each as `name: type`, with `?` if optional, and its description. */
  parameters: string[];
  /** Of a REST connector's tool, each as a method and a path. */
  requests?: string[];
  warnings: string[];
  /** Lines that start with `+`, `-` or a space. */
  difference?: string[];
  definition: Definition;
}

export interface Report {
  name: string;
  settings: Settings;
  health: Health;
  /** Pass this to an approval, which then fails if anything has changed since. */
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
  const [before = "", after = ""] = [approved, changed].map((definition) => JSON.stringify(definition, null, 2));
  const options = { context: 2, maxEditLength: MAX_EDIT_DISTANCE };
  const patch = structuredPatch("", "", `${before}\n`, `${after}\n`, "", "", options);
  const marked = (text: string, mark: string): string[] => text.split("\n").map((line) => mark + line);
  return patch?.hunks.flatMap(({ lines }) => lines) ?? [...marked(before, "-"), ...marked(after, "+")];
}

/** Every key and string, since a model reads a parameter's name and description too. */
function textsIn(value: unknown): string[] {
  if (typeof value !== "object" || value === null) return typeof value === "string" ? [value] : [];
  return Object.entries(value).flatMap(([key, inner]) => [key, ...textsIn(inner)]);
}

/** What the operator should look at twice in a definition. It finds careless attacks, not careful ones. */
function warningsAbout(definition: Definition): string[] {
  const texts = textsIn(definition).map((text) => text.replaceAll("\r\n", "\n"));
  // A variation selector after an emoji is harmless.
  const hiding = texts.map((text) => text.replace(/(?<=\p{Emoji})\uFE0F/gu, "")).find((text) => visible(text) !== text);
  const hidden = hiding && /\\u\{\w+\}|\\r/.exec(visible(hiding))?.[0];
  return [
    ...(hiding ? [`hides characters, such as ${hidden}`] : []),
    ...SUSPICIOUS.flatMap(([warning, pattern]) => {
      const found = texts
        .map((text) => pattern.exec(text.normalize("NFKC").replace(/\p{Cf}/gu, ""))?.[0])
        .find(Boolean);
      return found ? [`${warning}: "${clip(found.trim(), 80)}"`] : [];
    }),
    ...(texts.some(({ length }) => length > MAX_USUAL_TEXT_LENGTH) ? ["has an unusually long text"] : []),
  ];
}

export async function reportOf(name: string, saved: Saved, health: Health): Promise<Report> {
  const { settings, pins } = saved;
  const items = pins.map(async (pin): Promise<Item> => {
    const { kind, approved, changed } = pin;
    const definition = (pin.offered ?? approved) as Definition;
    return {
      kind,
      name: pin.name,
      state: stateOf(pin),
      risk: kind === "tool" ? riskOf(name, settings, pin.name, definition) : "R0",
      description: String(definition.description ?? ""),
      parameters: parametersOf(definition),
      requests: operationNamed(settings.api, definition.name)?.requests.map(requestLine),
      warnings: warningsAbout(definition),
      difference: approved && changed && (await differenceOf(approved, changed)),
      definition,
    };
  });
  return { name, settings, health, digest: digestOf(saved), items: await Promise.all(items) };
}

export function settingsLines(settings: Settings): string[] {
  const { command, url, read, write, toolFolders, hosts, env, secrets, untrusted, api, perCaller } = settings;
  const pairs = (values: object, show = (value: string) => value): string[] =>
    Object.entries(values).map(([key, value]) => `${key}=${show(value)}`);
  const rows = {
    runs: command?.map(quoted).join(" "),
    url: url && url + (settings.ownAccount ? " (your own account)" : ""),
    login: api?.oauth?.issuer ?? api?.login?.map((step) => `${step.method} ${step.url ?? ""}${step.path}`).join(", "),
    reads: read.join(", "),
    writes: write.join(", "),
    programs: toolFolders.join(", "),
    hosts: perCaller ? "those of each caller, who gets a process of its own" : command && (hosts.join(", ") || "none"),
    [api ? "values" : url ? "headers" : "env"]: [...pairs(env), ...pairs(secrets, (name) => `[secret ${name}]`)].join(
      ", ",
    ),
    limits: pairs(settings.limits ?? {}).join(", "),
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

/** The server's text is escaped and shown behind a margin, so that it cannot pass for postern's. */
export function itemLines(item: Item): string[] {
  const { kind, name, state, risk, description, parameters, warnings, difference, definition } = item;
  const body = [...visible(description).split("\n").filter(Boolean), ...parameters.map((line) => `  ${line}`)];
  return [
    `${name}  (${kind === "tool" ? "" : `${kind}, `}${risk}, ${STATES[state]})${hasDestructiveHint(definition) ? "  It says that it is destructive." : ""}`,
    ...(item.requests ?? []).map((line) => `  Sends ${line}`),
    ...(difference ?? body).map((line) => `  │ ${line}`),
    ...warnings.map((warning) => `  Warning: it ${warning}`),
  ].map(oneLine);
}
