// Where a grant's flags would do less, or more, than they seem to.
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { usage } from "../../lib/errors.ts";
import { withinAny } from "../../lib/paths.ts";
import { quoted } from "../../lib/text.ts";
import { listed, MODES, type Permissions } from "../../trust/grant.ts";
import { canonical } from "../../trust/signed.ts";
import type { Parts } from "../parts.ts";

/** The built-in tools that make use of each flag. Those of a pack may use the ones that `shell_exec` does. */
const USED_BY = {
  write: ["file_write", "file_edit", "file_put", "shell_exec", "coding_submit"],
  hosts: ["web_fetch", "shell_exec", "security_run"],
  models: ["model_query", "coding_submit"],
  peers: ["peer_send"],
  commands: ["shell_exec"],
  units: ["host_read", "host_restart"],
  devices: ["shell_exec"],
  toolFolders: ["shell_exec", "security_run"],
  env: ["shell_exec", "security_run"],
} satisfies Partial<Record<keyof GrantFlags, string[]>>;

/** Flags that no tool of the grant makes use of. The console has no flags, and shows the tools beside the fields. */
export function idleFlags({ gate, via }: Parts, flags: GrantFlags, powers: Permissions): string[] {
  if (via === "console") return [];
  const runsPacks = gate.registry
    .all()
    .some(({ name, source }) => source?.startsWith("pack:") && listed(powers.tools, name));
  return Object.entries(USED_BY).flatMap(([key, tools]) => {
    const isGiven = Object.keys(flags[key as keyof typeof USED_BY] ?? {}).length > 0;
    const byPack = runsPacks && key !== "commands" && tools.includes("shell_exec");
    if (!isGiven || byPack || tools.some((tool) => listed(powers.tools, tool))) return [];
    const flag = key.replace(/[A-Z]/, "-$&").toLowerCase();
    return `--${flag} does nothing until the grant holds a tool that uses it, such as ${tools[0]}.`;
  });
}

/** A forgotten `--add` must not wipe a grant. */
export function refuseWiping(
  name: string,
  flags: GrantFlags,
  before: Permissions | undefined,
  powers: Permissions,
): void {
  if (!before?.tools.length || powers.tools.length > 0 || flags.role || flags.tools) return;
  throw usage(
    `That would replace the grant of ${name} with one that has no tool, so nothing was changed.\n` +
      `Use postern grant with --add or --edit to change it, --role or --tools to replace it, or: postern revoke ${name}`,
  );
}

/** The restrictions of the last grant that the new one lacks, though no flag asked for that. */
export function liftedUnasked(flags: GrantFlags, before: Permissions | undefined, powers: Permissions): string[] {
  if (!before) return [];
  const { commands, expires, limits, mode } = before;
  const lifted = [
    commands && !powers.commands && listed(powers.tools, "shell_exec") && `--commands ${quoted(commands.join(","))}`,
    expires !== undefined && powers.expires === undefined && `--expires (at ${new Date(expires).toISOString()})`,
    !flags.mode && MODES.indexOf(powers.mode) > MODES.indexOf(mode) && `--mode ${mode}`,
    ...Object.entries(limits).map(([name, value]) => !(name in powers.limits) && `--limits ${name}=${value}`),
  ].filter(Boolean);
  return lifted.length > 0 ? [`The new grant drops what the last one had: ${lifted.join(", ")}.`] : [];
}

/** For `--add` and `--edit`: what was probably meant to narrow the grant, and has not. */
export function notNarrowed(flags: GrantFlags, add: boolean, before: Permissions, powers: Permissions): string[] {
  const stillWritable =
    flags.read && !flags.write && !add ? powers.read.filter((one) => withinAny(powers.write, one)) : [];
  const variables = Object.keys(before.env).filter((name) => !(name in powers.env));
  const isSame = canonical(powers) === canonical(before);
  return [
    ...(add && isSame && Object.keys(flags).length > 0
      ? ["It held all of that already. --add never takes away: to narrow a grant, use --edit."]
      : []),
    ...stillWritable.map((folder) => `${folder} is still writable. To end that, give --write too: '' names no folder.`),
    ...(variables.length > 0 ? [`--env replaces all variables, so these are gone: ${variables.join(", ")}.`] : []),
  ];
}
