// Turns what the operator typed into a connector's settings, or says what is wrong with it.
import type * as z from "zod";
import { type Connectors, MAX_CONNECTORS } from "../../connectors/connectors.ts";
import { sourceOf } from "../../connectors/context.ts";
import { portable } from "../../connectors/pins.ts";
import { labelOf, reaches, riskCovers, type Settings, settingsSchema, writesDown } from "../../connectors/settings.ts";
import { firstOnPath, located, type Prompt } from "../../connectors/setup/program.ts";
import { type Template, templateNamed } from "../../connectors/setup/templates.ts";
import type { Gate } from "../../gate/gate.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Home } from "../../home/home.ts";
import type { Secrets } from "../../home/secrets.ts";
import type { Labeller } from "../../labels/labeller.ts";
import { MAX_TIMEOUT, milliseconds } from "../../lib/duration.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import type { Packs } from "../../packs/packs.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { showLabel, taints } from "../../trust/labels/labels.ts";
import { grantableFolder, resolveFolders } from "../grants/folders.ts";

/** What adding a connector or a pack takes. Their tools share one namespace, so each must know the other. */
export interface ToolSourceDeps {
  home: Home;
  gate: Gate;
  secrets: Secrets;
  connectors: Connectors;
  packs: Packs;
}

export interface SettingsDeps extends ToolSourceDeps {
  config: ConfigFile;
  labels: Labeller;
}

/** With `templateText`, `template` names the operator's own file. */
export type ConnectorFlags = z.input<typeof settingsSchema> & { template?: string; templateText?: string };

const MAX_NAME_LENGTH = 20;
export const SERVICE_PROMPT: Prompt = { cwd: "/", path: process.env.PATH ?? "" };

/** The prefixes of built-in tools. */
export const RESERVED =
  /^(approval|coding|connector|file|grant|host|job|model|pack|peer|security|shell|skill|stream|task|tool|web)(_|$)/;

/** The nearest name that a connector may have. */
export function nameLike(given: string): string {
  const name = portable(given).replace(/^[^a-z]+/, "") || "server";
  return (RESERVED.test(name) ? `mcp_${name}` : name).slice(0, MAX_NAME_LENGTH).replace(/_$/, "");
}

/** Refuses a name under which `NAME_*` would grant anything but this connector's tools, or the other way round. */
export function checkNewName({ connectors, gate, packs }: SettingsDeps, name: string): void {
  if (!/^[a-z]/.test(name) || portable(name) !== name || name.length > MAX_NAME_LENGTH) {
    const rule = `up to ${MAX_NAME_LENGTH} lower-case letters, digits and "_", such as ${nameLike(name)}`;
    throw usage(`"${name}" cannot name a connector, whose name starts each of its tools' names. Use ${rule}.`);
  }
  const others = [...connectors.all().map((connector) => connector.name), ...connectors.damaged.keys()];
  if (others.includes(name))
    throw usage(`There is a connector named ${name} already. Change it with: postern connector set ${name} FLAGS`);
  if (RESERVED.test(name)) throw usage(`"${name}" is reserved for built-in tools. Choose another name.`);
  const tools = gate.registry.all().filter(({ source }) => source !== sourceOf(name));
  const clash =
    others.find((other) => name.startsWith(`${other}_`) || other.startsWith(`${name}_`)) ??
    (packs.find(name.replace(/_.*/, "")) && `those of the pack ${name.replace(/_.*/, "")}`) ??
    tools.find((tool) => tool.name.startsWith(`${name}_`))?.name;
  if (clash) throw usage(`A grant could not tell the tools of ${name} from ${clash}. Choose another name.`);
  if (others.length >= MAX_CONNECTORS) throw usage(`There are ${MAX_CONNECTORS} connectors already. Remove one.`);
}

/** A flag replaces its value in `base` or the template. Variables, secrets, risks and limits are merged instead. */
export function settingsOf(
  deps: SettingsDeps,
  { template: named, templateText, ...flags }: ConnectorFlags,
  prompt: Prompt,
  base?: Settings,
): Settings {
  const template = named === undefined ? undefined : templateNamed(named, templateText);
  const start = base ?? template?.settings;
  const given = Object.fromEntries(Object.entries(flags).filter(([, value]) => value !== undefined));
  const added = (key: "env" | "secrets" | "risk") =>
    Object.fromEntries(Object.entries({ ...start?.[key], ...flags[key] }).filter(([, value]) => value !== ""));
  const merged = { ...start, ...given, env: added("env"), secrets: added("secrets"), risk: added("risk") };
  const limits = flags.limits && { limits: { ...start?.limits, ...flags.limits } };
  const { data: settings, error } = settingsSchema.safeParse({ ...merged, ...limits }, { reportInput: true });
  if (error) {
    const { path = [], input, message } = error.issues[0] ?? {};
    if (path[0] === "api") throw usage(`The API's ${oneLine(path.slice(1).join("."))} is unfit: ${message}.`);
    throw usage(
      `--${String(path[0]).replace(/[A-Z]/, "-$&").toLowerCase()} ${path[0] === "url" ? "" : JSON.stringify(input)}: ${message}.`,
    );
  }
  if (template) checkFlags(template, settings);
  resolveFolders(deps.home, settings);
  const folders = [...settings.write, ...settings.read];
  if (template?.takesFolders && folders.length === 0)
    throw usage(`The template ${template.name} needs a folder. Add --read DIR or --write DIR.`);
  if (template?.takesFolders && !flags.command) settings.command?.push(...folders);
  check(deps, settings);
  if (!settings.command) return settings;
  const remedy = template?.install && `Install it with: ${template.install}`;
  const shown = [...folders, ...settings.toolFolders];
  const { command, needs } = located(settings.command, prompt, shown, remedy);
  for (const [variable, names] of Object.entries(settings.programs ?? {})) {
    const next = `${template?.needs ? `It needs ${template.needs}. ` : ""}To name one, add --env ${variable}=PATH`;
    const other = located(
      [settings.env[variable] ?? firstOnPath(names, prompt) ?? String(names[0])],
      prompt,
      shown,
      next,
    );
    settings.env[variable] = String(other.command[0]);
    needs.push(...other.needs);
  }
  const toolFolders = [...settings.toolFolders, ...needs.map((folder) => programFolder(deps, folder))];
  if (settings.label === "public" && folders.length + toolFolders.length > 0)
    throw usage("A public connector would see no unlabelled file, also of its own program. Use --label internal.");
  return { ...settings, command, toolFolders };
}

function checkFlags({ name, flags, needs = "" }: Template, { url, env, secrets }: Settings): void {
  const given = Object.keys({ ...env, ...secrets }).map((key) => key.toLowerCase());
  const missing = flags.filter((flag) =>
    flag.startsWith("--url") ? !url : !given.includes(String(flag.toLowerCase().split(/[ =]/)[1])),
  );
  if (missing.length > 0) throw usage(`The template ${name} also needs ${missing.join(" ")}. ${needs}`.trim());
}

function programFolder({ home }: SettingsDeps, folder: string): string {
  try {
    return grantableFolder(home, folder, false);
  } catch (error) {
    const why = messageOf(error).replace(/\. Grant .*/, "");
    throw usage(`The sandbox must show the server's folder, and ${why}. Move the server into a folder of its own.`);
  }
}

function check({ secrets, config, labels }: SettingsDeps, settings: Settings): void {
  const { command, url, read, write, toolFolders, hosts, env, timeout } = settings;
  if (settings.api && !url) throw usage("A REST API needs --url BASE, to which its paths are appended.");
  if (settings.ownAccount && !url) throw usage("--own-account is for a URL.");
  if (settings.perCaller && [read, write, hosts, Object.keys(settings.secrets)].flat().length > 0)
    throw usage(
      "It runs for each caller, with no folder or secret, on that caller's hosts. Give --hosts to postern grant.",
    );
  if (!command === !url) throw usage("Give either a command after --, or --url URL, or --template NAME.");
  if (url && [read, write, toolFolders, hosts].flat().length > 0)
    throw usage("--read, --write, --tool-folders and --hosts shape a command's sandbox, and a URL has none.");
  if (url && settings.limits) throw usage("--limits bounds a command's sandbox, and a URL has none.");
  const bind = `Store it with postern secret set NAME, and bind it with --secret ${url ? "Authorization" : "VARIABLE"}=NAME.`;
  if (url && (new URL(url).username || new URL(url).password)) throw usage(`The URL holds credentials. ${bind}`);
  if ([command ?? [], url ?? "", Object.values(env)].flat().some((text) => secrets.redact(text) !== text))
    throw usage(
      `A stored secret is written out in the command, the URL or a value, where others could read it. ${bind}`,
    );
  for (const key of Object.keys({ ...env, ...settings.secrets })) {
    if (!(url ? /^[\w-]+$/ : /^[A-Za-z_]\w*$/).test(key))
      throw usage(`"${key}" cannot name a ${url ? "header" : "variable"}.`);
  }
  for (const name of Object.values(settings.secrets)) {
    // What was typed may be the value itself, so it is not repeated.
    if (!secrets.names().includes(name))
      throw usage(
        `--secret takes the name of a stored secret (${secrets.names().join(", ") || "there is none"}). ${bind}`,
      );
  }
  if (milliseconds(timeout) === 0 || milliseconds(timeout) > milliseconds(MAX_TIMEOUT))
    throw usage(`--timeout must lie above 0 and at most at ${MAX_TIMEOUT}.`);
  const refusal = writesDown(settings, labels.for(undefined), config.current.policy.taintAt);
  if (refusal) throw usage(refusal);
}

/** What is allowed but probably not meant. */
export function notesAbout({ config }: SettingsDeps, name: string, settings: Settings, tools: string[]): string[] {
  const { url, risk, untrusted, secrets } = settings;
  const label = labelOf(settings);
  const idle = Object.keys(risk).filter((pattern) => !tools.some((tool) => riskCovers(name, pattern, tool)));
  const closes =
    untrusted && !settings.ownAccount ? "untrusted" : taints(label, config.current.policy.taintAt) && showLabel(label);
  const inClear = url?.startsWith("http:") && !isLoopback(new URL(url).hostname) && Object.keys(secrets).length > 0;
  return [
    ...idle.map((pattern) => `--risk names ${pattern}, which is none of its tools.`),
    ...(closes && reaches(settings)
      ? [`It reaches out and is ${closes}, so its first answer closes it to that caller until a posture reset.`]
      : []),
    ...(inClear ? ["Its secrets cross the network unencrypted. Use an https:// URL."] : []),
  ];
}
