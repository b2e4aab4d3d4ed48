// Warns where a grant would do less, or more, than its flags suggest.

import fs from "node:fs";
import type { Gate } from "../../gate/gate.ts";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import type { Clock } from "../../lib/clock.ts";
import { usage } from "../../lib/errors.ts";
import { gitFolderAt } from "../../lib/fs/files.ts";
import { withinAny } from "../../lib/paths.ts";
import { didYouMean, oneLine, quoted } from "../../lib/text.ts";
import { commonFolderOf } from "../../sandbox/guard/provenance.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { flagFor, needsBelow } from "../../sandbox/toolchains/toolchains.ts";
import { listed, MODES, nameCovers, type Permissions } from "../../trust/grant.ts";
import { canonical } from "../../trust/signed.ts";
import { asWarnings } from "../findings.ts";
import { type LabelDeps, labelWarnings } from "../labels/labels.ts";
import { type CoverageDeps, undoFindings } from "../undo.ts";
import { secretFileWarnings } from "./secret-files.ts";
import { socketWarnings } from "./sockets.ts";

export interface WarningDeps extends LabelDeps, CoverageDeps {
  gate: Gate;
  clock: Clock;
  sandbox: Sandbox;
  /** Set if the action came from the console. */
  via?: "console";
}

/** The built-in tools that make use of each flag. A pack's tools count as `shell_exec`. */
const USED_BY = {
  write: ["file_write", "file_edit", "file_put", "shell_exec", "coding_submit"],
  hosts: ["web_fetch", "shell_exec", "security_run"],
  sockets: ["shell_exec"],
  models: ["model_query", "coding_submit"],
  peers: ["peer_send"],
  commands: ["shell_exec"],
  units: ["host_read", "host_restart"],
  streams: ["stream_read", "stream_write"],
  devices: ["shell_exec"],
  toolFolders: ["shell_exec", "security_run"],
  secretFiles: ["shell_exec"],
  env: ["shell_exec", "security_run"],
} satisfies Partial<Record<keyof GrantFlags, string[]>>;

/** Flags that no tool of the grant makes use of. The console shows that in its form. */
function unusedFlags({ gate, via }: WarningDeps, flags: GrantFlags, permissions: Permissions): string[] {
  if (via === "console") return [];
  const runsPacks = gate.registry
    .all()
    .some(({ name, source }) => source?.startsWith("pack:") && listed(permissions.tools, name));
  return Object.entries(USED_BY).flatMap(([key, tools]) => {
    const isGiven = Object.keys(flags[key as keyof typeof USED_BY] ?? {}).length > 0;
    const byPack = runsPacks && key !== "commands" && tools.includes("shell_exec");
    if (!isGiven || byPack || tools.some((tool) => listed(permissions.tools, tool))) return [];
    const flag = key.replace(/[A-Z]/, "-$&").toLowerCase();
    return `--${flag} does nothing until the grant holds a tool that uses it, such as ${tools[0]}.`;
  });
}

/** A forgotten `--add` must not wipe a grant. */
export function refuseWiping(
  name: string,
  flags: GrantFlags,
  before: Permissions | undefined,
  permissions: Permissions,
): void {
  if (!before?.tools.length || permissions.tools.length > 0 || flags.role || flags.tools) return;
  throw usage(
    `That would replace the grant of ${name} with one that has no tool, so nothing was changed.\n` +
      `Use postern grant with --add or --edit to change it, --role or --tools to replace it, or: postern revoke ${name}`,
  );
}

/** The restrictions of the last grant that the new one lacks, though no flag asked for that. */
export function droppedRestrictions(
  flags: GrantFlags,
  before: Permissions | undefined,
  permissions: Permissions,
): string[] {
  if (!before) return [];
  const { commands, expires, limits, mode } = before;
  const lifted = [
    commands &&
      !permissions.commands &&
      listed(permissions.tools, "shell_exec") &&
      `--commands ${quoted(commands.join(","))}`,
    expires !== undefined && permissions.expires === undefined && `--expires (at ${new Date(expires).toISOString()})`,
    !flags.mode && MODES.indexOf(permissions.mode) > MODES.indexOf(mode) && `--mode ${mode}`,
    ...Object.entries(limits).map(([name, value]) => !(name in permissions.limits) && `--limits ${name}=${value}`),
  ].filter(Boolean);
  return lifted.length > 0 ? [`The new grant drops what the last one had: ${lifted.join(", ")}.`] : [];
}

/** For `--add` and `--edit`: what was probably meant to narrow the grant, and has not. */
export function notNarrowed(flags: GrantFlags, add: boolean, before: Permissions, permissions: Permissions): string[] {
  const stillWritable =
    flags.read && !flags.write && !add ? permissions.read.filter((one) => withinAny(permissions.write, one)) : [];
  const variables = Object.keys(before.env).filter((name) => !(name in permissions.env));
  const isSame = canonical(permissions) === canonical(before);
  return [
    ...(add && isSame && Object.keys(flags).length > 0
      ? ["It held all of that already. --add never takes away: to narrow a grant, use --edit."]
      : []),
    ...stillWritable.map((folder) => `${folder} is still writable. To end that, give --write too: '' names no folder.`),
    ...(variables.length > 0 ? [`--env replaces all variables, so these are gone: ${variables.join(", ")}.`] : []),
  ];
}

/** Warnings about what would keep commands from working. */
async function commandWarnings({ sandbox }: WarningDeps, permissions: Permissions): Promise<string[]> {
  if (!listed(permissions.tools, "shell_exec")) return [];
  const fault = await sandbox.unavailable();
  if (fault) return [`shell_exec does not work on this device. ${fault}`];
  const others = permissions.write.filter((folder) => {
    const stat = fs.statSync(folder, { throwIfNoEntry: false });
    return process.getuid?.() === 0 && stat && stat.uid !== 0 && (stat.mode & 0o002) === 0;
  });
  const remedy = "Run postern as its owner.";
  return [
    ...others.map((folder) => `Commands have none of root's privileges, so they cannot write ${folder}. ${remedy}`),
    ...repositoriesOutside(permissions),
  ];
}

/** A linked work tree or a submodule keeps its repository in another folder, which git needs too. */
function repositoriesOutside({ read, write }: Permissions): string[] {
  return [...new Set([...write, ...read])].flatMap((folder) => {
    const gitDir = commonFolderOf(gitFolderAt(`${folder}/.git`));
    const [flag, granted] = write.includes(folder) ? ["--write", write] : ["--read", [...read, ...write]];
    // A caller can write the `.git` file, and must not steer this advice to just any folder.
    if (withinAny(granted, gitDir) || !fs.existsSync(`${gitDir}/objects`)) return [];
    const warning = `git will not work in ${folder}, whose repository is elsewhere. To grant that, with all its history, add:`;
    return oneLine(`${warning} ${flag} ${quoted(gitDir)}`);
  });
}

/** The toolchains that the grant's projects need, and that its commands would not find. */
export function toolchainWarnings(name: string, { tools, read, write, toolFolders }: Permissions): string[] {
  if (!listed(tools, "shell_exec")) return [];
  const shown = { read: [...write, ...read], toolFolders };
  const needs = (write.length > 0 ? write : read).flatMap((folder) => needsBelow(folder, shown));
  const distinct = needs.filter(
    (need, index) => needs.findIndex((other) => flagFor(other) === flagFor(need)) === index,
  );
  return distinct.map((need) =>
    oneLine(
      `${need.cause} needs a toolchain that commands cannot see. Add it with: postern grant ${name} --add ${flagFor(need)}`,
    ),
  );
}

const unmatched = (patterns: string[], names: string[]): string[] =>
  patterns.filter((pattern) => !names.some((name) => nameCovers(pattern, name)));

/** What is allowed in a grant but probably not meant, or would not work. */
export async function warningsAbout(deps: WarningDeps, flags: GrantFlags, permissions: Permissions): Promise<string[]> {
  const { gate, config, clock } = deps;
  const tools = gate.registry.all().map(({ name }) => name);
  const unknownTools = unmatched(flags.tools ?? [], tools);
  const unknownModels = unmatched(permissions.models, Object.keys(config.current.models));
  const unknownStreams = unmatched(permissions.streams ?? [], Object.keys(config.current.streams));
  const folderless = listed(permissions.tools, "file_read") && permissions.read.length + permissions.write.length === 0;
  return [
    ...unknownTools.map(
      (name) => `No tool is named ${name}. ${didYouMean(name, tools, "See them with: postern roster")}`,
    ),
    ...socketWarnings(permissions.sockets ?? []),
    ...unknownModels.map((name) => `The config has no model named ${name}.`),
    ...unknownStreams.map((name) => `The config has no stream named ${name}.`),
    ...(permissions.tools.length === 0
      ? ["It holds no tool but whoami. Add --role or --tools."]
      : unusedFlags(deps, flags, permissions)),
    ...(folderless ? ["It holds no folder, so the file tools reach nothing. Add --read DIR or --write DIR."] : []),
    ...((permissions.expires ?? Infinity) <= clock.now() ? ["It has expired. Add --expires to renew it."] : []),
    ...(await commandWarnings(deps, permissions)),
    ...(flags.secretFiles || flags.hosts || flags.role ? secretFileWarnings(permissions) : []),
    ...asWarnings(await undoFindings(deps, permissions.write)),
    ...(await labelWarnings(deps, permissions)),
  ];
}
