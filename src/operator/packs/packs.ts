import { checkedName } from "../../home/home.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { didYouMean } from "../../lib/text.ts";
import { checkFiles } from "../../packs/files.ts";
import { digestOf, type Entry, filesOf, type SignedPack, toolNameOf } from "../../packs/manifest.ts";
import { type Added, addAgain, inWords, lackOf, sourceOf } from "../../packs/packs.ts";
import { THIS_DEVICE } from "../../packs/signers.ts";
import { verifyPack } from "../../packs/source.ts";
import { Denied, higherRisk, type Risk } from "../../trust/effects.ts";
import { nameCovers } from "../../trust/grant.ts";
import { checkedJwk, jwkOf } from "../../trust/keys.ts";
import { RESERVED } from "../connectors/settings.ts";
import { type Channel, changed, type Parts } from "../parts.ts";

export interface PackSummary {
  name: string;
  version: string;
  hash: string;
  /** The name of the trusted key. Absent if it is no longer trusted. */
  signer?: string;
  entries: {
    name: string;
    kind: Entry["kind"];
    risk: Risk;
    license: string;
    hash: string;
    host: boolean;
    offensive: boolean;
    run?: (string | string[])[];
  }[];
}

export const summaryOf = ({ pack }: SignedPack, signer: string | undefined, host: string[] = []): PackSummary => ({
  name: pack.name,
  version: pack.version,
  hash: digestOf(pack),
  signer,
  entries: pack.entries.map((entry) => ({
    name: toolNameOf(pack, entry),
    kind: entry.kind,
    risk: host.includes(entry.name) ? "R3" : higherRisk(entry.risk, entry.kind === "assessment" ? "R2" : "R0"),
    license: entry.license,
    hash: digestOf(entry),
    host: host.includes(entry.name),
    offensive: entry.kind === "assessment" && entry.offensive,
    run: entry.kind === "skill" ? undefined : entry.run,
  })),
});

const shown = ({ packs }: Parts, { signed, host }: Pick<Added, "signed" | "host">): PackSummary =>
  summaryOf(signed, packs.signers.nameOf(signed.signer), host);

/** Refuses a name under which `NAME_*` would grant anything but this pack's tools, and a takeover by another key. */
export function checkName({ gate, packs, connectors }: Parts, name: string, signer: string): void {
  const rename = 'Its author must give it another "name".';
  if (RESERVED.test(name)) throw usage(`"${name}" is reserved for built-in tools. ${rename}`);
  const isTaken = connectors.all().some((other) => `${other.name}_`.startsWith(`${name}_`));
  if (isTaken) throw usage(`A connector's tools start with ${name}_ too. Remove the connector, or rename the pack.`);
  const clash = gate.registry.all().find((tool) => tool.name.startsWith(`${name}_`) && tool.source !== sourceOf(name));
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

/** The secrets that the pack had and is not given again, with those of its commands that got them. */
function lackingSince(before: Added | undefined, { signed, secrets }: Added): Added["lacking"] {
  if (!before) return undefined;
  const lost = Object.entries({ ...before.lacking?.secrets, ...before.secrets }).filter(([name]) => !(name in secrets));
  const had = [...before.host, ...(before.lacking?.commands ?? [])];
  const commands = signed.pack.entries.flatMap(({ kind, name }) =>
    kind === "command" && had.includes(name) ? name : [],
  );
  return lost.length > 0 && commands.length > 0 ? { secrets: Object.fromEntries(lost), commands } : undefined;
}

function warningsAbout(
  { gate }: Parts,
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
    if (lacking) return `${name} was a host command. To keep it one, add the pack with --host ${entry.name}`;
    return `${name} was a host command, and now runs in the sandbox. To keep it one, add the pack with --host ${entry.name}`;
  });
}

export const actions = {
  async packAdd(
    parts: Parts,
    input: { folder: string; host?: string[]; secrets?: Record<string, string> },
  ): Promise<PackSummary & { replaces?: string; warnings: string[] }> {
    const { packs } = parts;
    const signed = await verifyPack(input.folder, packs.signers);
    checkName(parts, signed.pack.name, signed.signer);
    const added: Added = {
      signed,
      from: input.folder,
      host: hostCommands(signed, input.host ?? []),
      secrets: input.secrets ?? {},
    };
    for (const secret of Object.values(added.secrets)) {
      if (added.host.length === 0) throw usage("--secret is for host commands. Name one with --host.");
      parts.secrets.get(secret);
    }
    const before = packs.find(signed.pack.name);
    added.lacking = lackingSince(before, added);
    await packs.add(input.folder, added);
    const summary = shown(parts, added);
    const { name, version, hash } = summary;
    await changed(parts, "pack add", { name, version, hash, key: signed.signer, host: added.host });
    const lacking = inWords(lackOf(added));
    const warnings = [...(lacking ? [lacking] : []), ...warningsAbout(parts, added, before)];
    return { ...summary, replaces: before?.signed.pack.version, warnings };
  },

  /** Checks a folder, or the home's copy of a pack that was added. */
  async packVerify(parts: Parts, input: { folder: string } | { name: string }): Promise<PackSummary> {
    const { packs } = parts;
    if ("folder" in input) return shown(parts, { signed: await verifyPack(input.folder, packs.signers), host: [] });
    const added = packs.named(input.name);
    await packs
      .verify(added, (folder) => checkFiles(folder, filesOf(added.signed.pack)))
      .catch((error) => {
        throw error instanceof Denied
          ? new Failure(error.denial.code, `${error.denial.reason} Restore it with: ${addAgain(added)}`)
          : error;
      });
    return shown(parts, added);
  },

  /** Emits why each pack that is left out cannot be read. */
  packList(parts: Parts, _: object, { emit }: Channel): PackSummary[] {
    for (const fault of parts.packs.damaged.values()) emit(fault);
    return parts.packs.all().map((added) => shown(parts, added));
  },

  async packRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    await parts.packs.remove(name);
    await changed(parts, "pack remove", { name });
  },

  /** Returns the key's id. */
  async packTrust(parts: Parts, input: { name: string; key: unknown }): Promise<string> {
    const { x, kid } = checkedJwk(input.key);
    parts.packs.signers.trust(checkedName("key", input.name), x);
    await changed(parts, "pack trust", { name: input.name, key: x });
    return kid;
  },

  /** Returns the packs that are off now. */
  async packDistrust(parts: Parts, { name }: { name: string }): Promise<string[]> {
    const { packs } = parts;
    packs.signers.distrust(name);
    await changed(parts, "pack distrust", { name });
    return packs.all().flatMap((added) => (packs.whyOff(added) ? added.signed.pack.name : []));
  },

  packSigners: ({ packs, identity }: Parts, _: object): { name: string; kid: string }[] => [
    { name: THIS_DEVICE, kid: identity.jwk.kid },
    ...[...packs.signers.keys].map(([name, x]) => ({ name, kid: jwkOf(x).kid })),
  ],
};
