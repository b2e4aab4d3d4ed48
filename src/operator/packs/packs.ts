import path from "node:path";
import { stateOf } from "../../connectors/pins.ts";
import type { Prompt } from "../../connectors/setup/program.ts";
import { checkedName, type Home } from "../../home/home.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { didYouMean } from "../../lib/text.ts";
import { checkFiles } from "../../packs/files.ts";
import {
  digestOf,
  entryName,
  filesOf,
  MAX_TOOL_NAME_LENGTH,
  type SignedPack,
  toolNameOf,
} from "../../packs/manifest.ts";
import { type Added, addCommand, describeProblem, missingSecrets, sourceOf } from "../../packs/packs.ts";
import { PROMOTED, writeSkill } from "../../packs/promote.ts";
import { THIS_DEVICE } from "../../packs/signers.ts";
import { SKILL_FILE } from "../../packs/skill-file.ts";
import { signPack, verifyPack } from "../../packs/source.ts";
import { Denied, higherRisk } from "../../trust/effects.ts";
import { nameCovers } from "../../trust/grant.ts";
import { checkedJwk, type Identity, jwkOf } from "../../trust/keys.ts";
import type { Changed, Channel } from "../action.ts";
import { type Reviewed, reviewed } from "../connectors/connectors.ts";
import { connectorIn, requireReady } from "../connectors/publish.ts";
import { RESERVED, type SettingsDeps } from "../connectors/settings.ts";
import { type PackSource, withPack } from "./sent.ts";

export interface PackActionDeps extends SettingsDeps {
  home: Home;
  identity: Identity;
  changed: Changed;
}

export type PackSummary = ReturnType<typeof summaryOf>;

/** `signer` is the name of the trusted key, or undefined if that is no longer trusted. */
export const summaryOf = ({ pack }: SignedPack, signer: string | undefined, host: string[] = []) => ({
  name: pack.name,
  version: pack.version,
  hash: digestOf(pack),
  signer,
  entries: pack.entries.map((entry) => ({
    name: entry.kind === "connector" ? pack.name : toolNameOf(pack, entry),
    kind: entry.kind,
    risk:
      entry.kind === "connector"
        ? undefined
        : host.includes(entry.name)
          ? "R3"
          : higherRisk(entry.risk, entry.kind === "assessment" ? "R2" : "R0"),
    license: entry.license,
    hash: digestOf(entry),
    host: host.includes(entry.name),
    offensive: entry.kind === "assessment" && entry.offensive,
    run: "run" in entry ? entry.run : undefined,
  })),
});

const shown = ({ packs }: PackActionDeps, { signed, host }: Pick<Added, "signed" | "host">): PackSummary =>
  summaryOf(signed, packs.signers.nameOf(signed.signer), host);

export const packSummaries = (deps: PackActionDeps): PackSummary[] => deps.packs.all().map((one) => shown(deps, one));

/** Refuses a name under which `NAME_*` would grant anything but this pack's tools, and a takeover by another key. */
function checkName(
  { gate, packs, connectors }: PackActionDeps,
  name: string,
  signer: string,
  ownConnector?: string,
): void {
  const rename = 'Its author must give it another "name".';
  if (RESERVED.test(name)) throw usage(`"${name}" is reserved for built-in tools. ${rename}`);
  const isTaken = connectors
    .all()
    .some((other) => other.name !== ownConnector && `${other.name}_`.startsWith(`${name}_`));
  if (isTaken) throw usage(`A connector's tools start with ${name}_ too. Remove the connector, or rename the pack.`);
  const clash = gate.registry
    .all()
    .find(
      (tool) =>
        tool.name.startsWith(`${name}_`) &&
        tool.source !== sourceOf(name) &&
        tool.source !== `connector:${ownConnector}`,
    );
  if (clash) throw usage(`A grant could not tell the tools of the pack ${name} from ${clash.name}. ${rename}`);
  const before = packs.find(name);
  if (before && before.signed.signer !== signer && !packs.whyOff(before)) {
    throw usage(
      `The pack ${name} here was signed by another key. To replace it, first run: postern pack remove ${name}`,
    );
  }
}

/** The operator may name a command with or without its pack's prefix. */
function hostCommands({ pack }: SignedPack, typed: readonly string[]): string[] {
  const commands = pack.entries.filter(({ kind }) => kind === "command");
  return typed.map((name) => {
    const entry = commands.find((each) => each.name === name || toolNameOf(pack, each) === name);
    if (entry) return entry.name;
    const names = commands.map((each) => each.name);
    throw usage(`--host ${name}: the pack has no named command of that name. ${didYouMean(name, names)}`);
  });
}

/** For a pack that is added again: the secrets that it is no longer given, and the commands that used them. */
function droppedSecrets(before: Added | undefined, { signed, secrets }: Added): Added["lacking"] {
  if (!before) return undefined;
  const lost = Object.entries({ ...before.lacking?.secrets, ...before.secrets }).filter(([name]) => !(name in secrets));
  const had = [...before.host, ...(before.lacking?.commands ?? [])];
  const commands = signed.pack.entries.flatMap(({ kind, name }) =>
    kind === "command" && had.includes(name) ? name : [],
  );
  return lost.length > 0 && commands.length > 0 ? { secrets: Object.fromEntries(lost), commands } : undefined;
}

function warningsAbout(
  { gate }: PackActionDeps,
  { signed: { pack }, host, lacking }: Added,
  before: Added | undefined,
): string[] {
  const exists = (pattern: string): boolean => gate.registry.all().some(({ name }) => nameCovers(pattern, name));
  return pack.entries.flatMap((entry) => {
    const name = toolNameOf(pack, entry);
    if (entry.kind === "skill") {
      return entry.required
        .filter((tool) => !exists(tool))
        .map((tool) => `${name} is blocked: no tool is named ${tool}.`);
    }
    if (!before?.host.includes(entry.name) || host.includes(entry.name)) return [];
    const now = lacking ? "" : ", and now runs in the sandbox";
    return `${name} was a host command${now}. To keep it one, add the pack with --host ${entry.name}`;
  });
}

const connectorsOf = ({ connectors }: PackActionDeps, pack: string) =>
  connectors.all().filter(({ saved }) => saved.pack === pack);

type AddInput = PackSource & { host?: string[]; secrets?: Record<string, string>; prompt?: Prompt };

/** `folder` is where the pack is on this device. */
async function add(
  deps: PackActionDeps,
  input: AddInput,
  folder: string,
): Promise<PackSummary & { replaces?: string; warnings: string[]; connector?: Reviewed }> {
  const { packs } = deps;
  const signed = await verifyPack(folder, packs.signers);
  const carried = await connectorIn(deps, signed.pack, folder, input);
  checkName(deps, signed.pack.name, signed.signer, carried?.name);
  const host = hostCommands(signed, input.host ?? []);
  const added: Added = { signed, from: input.folder, host, secrets: (!carried && input.secrets) || {} };
  for (const secret of Object.values(added.secrets)) {
    if (host.length === 0) throw usage("--secret is for host commands. Name one with --host.");
    deps.secrets.get(secret);
  }
  const before = packs.find(signed.pack.name);
  added.lacking = droppedSecrets(before, added);
  await packs.add(folder, added);
  for (const { name } of connectorsOf(deps, signed.pack.name))
    if (name !== carried?.name) await deps.connectors.remove(name);
  const connector = carried && (await reviewed(deps, await deps.connectors.put(carried.name, carried.saved)));
  const summary = shown(deps, added);
  const { name, version, hash } = summary;
  await deps.changed("pack add", { name, version, hash, key: signed.signer, host });
  const lacking = describeProblem(missingSecrets(added));
  const warnings = [...(lacking ? [lacking] : []), ...warningsAbout(deps, added, before)];
  return { ...summary, replaces: before?.signed.pack.version, warnings, connector };
}

export const actions = {
  packAdd: (deps: PackActionDeps, input: AddInput) => withPack(deps.home, input, (folder) => add(deps, input, folder)),

  /** Checks a folder, or the home's copy of a pack that was added. */
  async packVerify(deps: PackActionDeps, input: PackSource | { name: string }): Promise<PackSummary> {
    const { packs } = deps;
    if ("folder" in input) {
      const signed = await withPack(deps.home, input, (folder) => verifyPack(folder, packs.signers));
      return shown(deps, { signed, host: [] });
    }
    const added = packs.named(input.name);
    await packs
      .verify(added, (folder) => checkFiles(folder, filesOf(added.signed.pack)))
      .catch((error) => {
        throw error instanceof Denied
          ? new Failure(error.denial.code, `${error.denial.reason} Restore it with: ${addCommand(added)}`)
          : error;
      });
    return shown(deps, added);
  },

  /** Emits why each pack that is left out cannot be read. */
  packList(deps: PackActionDeps, _: object, { emit }: Channel): PackSummary[] {
    for (const fault of deps.packs.damaged.values()) emit(fault);
    return packSummaries(deps);
  },

  async packRemove(deps: PackActionDeps, { name }: { name: string }): Promise<void> {
    for (const connector of connectorsOf(deps, name)) await deps.connectors.remove(connector.name);
    await deps.packs.remove(name);
    await deps.changed("pack remove", { name });
  },

  /** Returns the key's id. */
  async packTrust(deps: PackActionDeps, input: { name: string; key: unknown }): Promise<string> {
    const { x, kid } = checkedJwk(input.key);
    deps.packs.signers.trust(checkedName("key", input.name), x);
    await deps.changed("pack trust", { name: input.name, key: x });
    return kid;
  },

  /** Returns the packs that are off now. */
  async packDistrust(deps: PackActionDeps, { name }: { name: string }): Promise<string[]> {
    const { packs } = deps;
    packs.signers.distrust(name);
    await deps.changed("pack distrust", { name });
    return packs.all().flatMap((added) => (packs.whyOff(added) ? added.signed.pack.name : []));
  },

  packSigners: ({ packs, identity }: PackActionDeps, _: object): { name: string; kid: string }[] => [
    { name: THIS_DEVICE, kid: identity.jwk.kid },
    ...[...packs.signers.keys].map(([name, x]) => ({ name, kid: jwkOf(x).kid })),
  ],

  /** Publishes a connector's tool as a skill. No caller can write to its folder, so the device signs it unreviewed. */
  async connectorPromote(
    deps: PackActionDeps,
    input: { connector: string; tool: string; as?: string },
    { signal }: Channel,
  ) {
    await requireReady(deps.connectors.named(input.connector), signal);
    const { name: connector, saved } = deps.connectors.named(input.connector);
    const pins = saved.pins.filter(({ kind }) => kind === "tool");
    const pin = pins.find(({ name }) => name === input.tool || name === `${connector}_${input.tool}`);
    const tool = pin && deps.gate.registry.get(pin.name);
    if (!pin || !tool) {
      const names = pins.map(({ name }) => name.replace(`${connector}_`, ""));
      const next = didYouMean(input.tool.replace(`${connector}_`, ""), names);
      throw usage(`${connector} has no tool named ${input.tool}. ${next}`);
    }
    if (stateOf(pin) !== "approved") {
      throw usage(`${pin.name} is not approved as it is now. See: postern connector show ${connector}`);
    }
    const name = input.as ?? pin.name;
    const skill = `${PROMOTED}_${name}`;
    if (!entryName.safeParse(name).success || skill.length > MAX_TOOL_NAME_LENGTH) {
      const rule = `up to ${MAX_TOOL_NAME_LENGTH - PROMOTED.length - 1} small letters, digits and _`;
      throw usage(`"${name}" cannot name a skill. Give --as with ${rule}.`);
    }
    checkName(deps, PROMOTED, deps.identity.jwk.x);
    const folder = deps.home.config(PROMOTED);
    const isNew = await writeSkill(folder, name, tool);
    await signPack(folder, deps.identity);
    const { host, secrets } = deps.packs.find(PROMOTED) ?? {};
    const { version } = await actions.packAdd(deps, { folder, host, secrets });
    return { skill, tool: tool.name, version, file: path.join(folder, name, SKILL_FILE), isNew };
  },
};
