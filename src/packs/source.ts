// A pack as its author keeps it: pack.jsonc, the files that it lists, and the signed manifest made from both.
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { parseJsonc } from "../home/config/jsonc.ts";
import { readStored, writeStored } from "../home/stored.ts";
import { Failure, usage } from "../lib/errors.ts";
import { readText } from "../lib/fs/files.ts";
import { quoted } from "../lib/text.ts";
import { formatIssues } from "../protocol/json.ts";
import type { Identity } from "../trust/keys.ts";
import { runFault } from "./arguments.ts";
import { checkFiles, contents } from "./files.ts";
import * as manifest from "./manifest.ts";
import { type Entry, hashOf, type Manifest, type Runnable, type SignedPack, type Skill } from "./manifest.ts";
import { type Signers, signAs } from "./signers.ts";
import { frontMatterOf, SKILL_FILE } from "./skill-file.ts";

export const SOURCE_FILE = "pack.jsonc";
export const SIGNED_FILE = "pack.signed.json";

const command = manifest.runnable.extend({
  license: manifest.licence.optional(),
  files: z.array(z.string()).default([]),
});

export const sourceSchema = z.strictObject({
  name: manifest.packName,
  version: manifest.packVersion,
  license: manifest.licence,
  commands: manifest.byName(command).default({}),
  assessments: manifest.byName(command.extend({ offensive: z.boolean("expected true or false") })).default({}),
  /** Folders that each hold a SKILL.md. */
  skills: z.array(z.string()).default([]),
  /** The file that `connector publish` wrote. */
  connector: z.string().optional(),
});

/** Normalises a listed path, and refuses one that leaves the pack. */
export function inside(listed: string): string {
  const name = path.posix.normalize(listed.replaceAll("\\", "/")).replace(/\/$/, "");
  if (/^(\/|\.\.?(\/|$))/.test(name)) throw usage(`"${listed}" must name a file or a folder within the pack's folder.`);
  return name;
}

/** Expands a folder to its files, except hidden ones such as .git and .env. */
function expanded(folder: string, name: string): string[] {
  const full = path.join(folder, name);
  if (!fs.lstatSync(full, { throwIfNoEntry: false })?.isDirectory()) return [name];
  return fs.readdirSync(full).flatMap((each) => (each.startsWith(".") ? [] : expanded(folder, `${name}/${each}`)));
}

async function hashed(folder: string, listed: readonly string[]): Promise<Entry["files"]> {
  const names = [...new Set(listed.flatMap((name) => expanded(folder, inside(name))))].sort();
  const files: [string, string][] = [];
  for await (const [name, bytes] of contents(folder, names)) {
    if (/^(\uFEFF#!|#![^\n]*\r)/.test(bytes.toString("utf8", 0, 256))) {
      throw usage(`${name} would not start on Linux. Save it with LF line ends and no byte-order mark.`);
    }
    files.push([name, hashOf(bytes)]);
  }
  return Object.fromEntries(files);
}

async function runnableOf(folder: string, entry: Runnable, listed: string[]): Promise<Runnable> {
  const fault = (message: string): Failure =>
    usage(`${path.join(folder, SOURCE_FILE)}: ${entry.kind}s.${entry.name}.${message}.`);
  const wrong = runFault(entry);
  if (wrong) throw fault(wrong);
  const words = entry.run.flat();
  // A command starts in the caller's folder, where a file of that name would be the caller's own.
  const stray = words.find((word) => /^[^/]+[./]/.test(word) && isFile(path.join(folder, word)));
  if (stray) throw fault(`run: to use the pack's own ${stray}, write "{pack}/${inside(stray)}"`);
  const named = words.flatMap((word) => /\{pack\}\/([^{}]+)$/.exec(word)?.[1] ?? []);
  return { ...entry, files: await hashed(folder, [...named, ...listed]) };
}

const isFile = (file: string): boolean => fs.existsSync(file) && fs.statSync(file).isFile();

/** A name that a tool cannot have, being too long or not ASCII, is cut and ends in four digits of its hash. */
function skillName(pack: string, written: string): string {
  const [name, room] = [written.replaceAll("-", "_"), manifest.MAX_TOOL_NAME_LENGTH - pack.length - 1];
  if (/^\w+$/.test(name) && name.length <= room) return name;
  const start = name
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\W/g, "")
    .slice(0, room - 5);
  return `${start}_${hashOf(written).slice(0, 4)}`.replace(/^_+|_(?=_)/g, "");
}

async function skillOf(pack: string, folder: string, listed: string, license: string): Promise<Skill> {
  const own = inside(listed).replace(`/${SKILL_FILE}`, "");
  const file = path.join(folder, own, SKILL_FILE);
  if (!isFile(file)) throw usage(`There is no ${file}. Each of "skills" is a folder that holds a ${SKILL_FILE}.`);
  const files = await hashed(folder, [own]);
  const front = await frontMatterOf(file, fs.readFileSync(file));
  return {
    kind: "skill",
    name: skillName(pack, front.name),
    description: front.description,
    risk: front.risk,
    required: front["required-tools"],
    optional: front["optional-tools"],
    pinned: front["pinned-tools"],
    license: front.license ?? license,
    folder: own,
    files,
  };
}

/** Checks on entry names that the schema cannot express. */
function checkNames(pack: Manifest): void {
  const names = pack.entries.map((entry) => manifest.toolNameOf(pack, entry));
  const twice = names.find((name, index) => names.indexOf(name) < index);
  if (twice) throw usage(`Two entries of the pack would be named ${twice}. Rename one.`);
  const long = names.find((name) => name.length > manifest.MAX_TOOL_NAME_LENGTH);
  if (long)
    throw usage(`${long} is over ${manifest.MAX_TOOL_NAME_LENGTH} characters, too long for editors. Shorten it.`);
  if (names.length > 1 && pack.entries.some(({ kind }) => kind === "connector"))
    throw usage("A pack with a connector can have no other entry, since their tools' names would start alike.");
  if (names.length === 0) throw usage('The pack has no entry. List one under "commands", "skills" or "assessments".');
}

export async function signPack(folder: string, identity: Identity): Promise<SignedPack> {
  const file = path.join(folder, SOURCE_FILE);
  const text = readText(file);
  if (text === undefined) throw usage(`There is no ${file}. Give the folder that holds the pack's ${SOURCE_FILE}.`);
  if (text.includes("\uFFFD")) throw usage(`${file} is not UTF-8. Save it as that.`);
  const { name, version, license, commands, assessments, skills, connector } = parseJsonc(file, text, sourceSchema);
  const entries: Entry[] = [];
  for (const [kind, written] of [["command", commands] as const, ["assessment", assessments] as const]) {
    for (const [own, { files, ...rest }] of Object.entries(written)) {
      entries.push(await runnableOf(folder, { kind, name: own, license, ...rest, files: {} } as Runnable, files));
    }
  }
  for (const skill of skills) entries.push(await skillOf(name, folder, skill, license));
  if (connector)
    entries.push({ kind: "connector", name: "connector", license, files: await hashed(folder, [connector]) });
  const pack = { name, version, entries: entries.sort((a, b) => (a.name < b.name ? -1 : 1)) };
  checkNames(pack);
  await checkFiles(folder, manifest.filesOf(pack));
  const signed = signAs(identity, "pack", { pack, source: hashOf(text) });
  const { error } = manifest.signedPackSchema.safeParse(signed);
  if (error) throw usage(`${file}: ${formatIssues(error)}`);
  writeStored(path.join(folder, SIGNED_FILE), signed);
  // It is for passing on, unlike the files of a home.
  fs.chmodSync(path.join(folder, SIGNED_FILE), 0o644);
  return signed;
}

/** The signed manifest of a folder, if a trusted key signed it and nothing that it lists has changed. */
export async function verifyPack(folder: string, signers: Signers): Promise<SignedPack> {
  const sign = `postern pack sign ${quoted(folder)}`;
  const signed = readStored(path.join(folder, SIGNED_FILE), manifest.signedPackSchema);
  if (!signed)
    throw new Failure("pack_unsigned", `${folder} has no ${SIGNED_FILE}. Its author makes that with: ${sign}`);
  signers.check(`the pack ${signed.pack.name}`, "pack", signed);
  // Only the signed manifest counts, but whoever reads pack.jsonc beside it must not be misled.
  const source = readText(path.join(folder, SOURCE_FILE));
  try {
    if (source !== undefined && hashOf(source) !== signed.source) {
      throw new Failure("pack_unverified", `${SOURCE_FILE} has changed since the pack was signed.`);
    }
    await checkFiles(folder, manifest.filesOf(signed.pack));
  } catch (error) {
    if (error instanceof Failure) error.message += ` Get a fresh copy, or if the change is your own, run: ${sign}`;
    throw error;
  }
  checkNames(signed.pack);
  for (const entry of signed.pack.entries) {
    const fault = "run" in entry && runFault(entry);
    if (fault) throw new Failure("pack_unverified", `${entry.name}.${fault}.`);
  }
  return signed;
}
