// The packs that the operator has added. Start-up reads their manifests, and neither checks nor opens anything else.
import fs from "node:fs";
import * as z from "zod";
import type { Home } from "../home/home.ts";
import { readStored, storedNames, writeStored } from "../home/stored.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { makeFolder, namesIn, removeFile } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { Mutex } from "../lib/mutex.ts";
import { didYouMean, quoted } from "../lib/text.ts";
import { Denied } from "../trust/effects.ts";
import { randomId } from "../trust/keys.ts";
import { copyVerified, removeFolder } from "./files.ts";
import { digestOf, filesOf, type Manifest, shortHash, signedPackSchema } from "./manifest.ts";
import type { Signers } from "./signers.ts";

const MAX_PACKS = 32;
/** Past this, the versions that were added longest ago are forgotten. */
const MAX_VERSIONS = 10_000;

const addedSchema = z.object({
  signed: signedPackSchema,
  /** The folder that it was added from. */
  from: z.string().optional(),
  /** The commands that the operator lets run outside the sandbox. */
  host: z.array(z.string()),
  /** Environment variables for those commands, each mapped to the name of a secret. */
  secrets: z.record(z.string(), z.string()),
  /** Variables that an earlier `pack add` gave and the last did not, and the commands that are off for lack of them. */
  lacking: z.object({ secrets: z.record(z.string(), z.string()), commands: z.array(z.string()) }).optional(),
});
export type Added = z.infer<typeof addedSchema>;

const publishedSchema = z.object({ digests: z.record(z.string(), z.string()) });

/** Why part of a pack is off, and the command that fixes it. */
type Problem = { why: string; run: string };

export const describeProblem = (problem: Problem | undefined): string | undefined =>
  problem && `${problem.why} The operator can run: ${problem.run}`;

const sourceFolder = ({ from }: Added): string => (from === undefined ? "FOLDER" : quoted(from));

/** Set if this command, or with none given any command, would run without a secret that it had before. */
export function missingSecrets(added: Added, command?: string): Problem | undefined {
  const { lacking, signed } = added;
  if (!lacking || (command !== undefined && !lacking.commands.includes(command))) return undefined;
  const why =
    `The pack ${signed.pack.name} was added again without --secret ${Object.keys(lacking.secrets).join(", ")}, ` +
    `so these are off: ${lacking.commands.join(", ")}. To do without it, remove the pack and add it anew.`;
  return { why, run: addCommand(added) };
}

/** The command line that adds a pack again with the same flags. */
export function addCommand(added: Added): string {
  const { host, secrets, lacking } = added;
  const commands = [...new Set([...host, ...(lacking?.commands ?? [])])];
  const flags = Object.entries({ ...lacking?.secrets, ...secrets }).map((pair) => `--secret ${quoted(pair.join("="))}`);
  if (commands.length > 0) flags.unshift(`--host ${commands.join(",")}`);
  return ["postern pack add", sourceFolder(added), ...flags].join(" ");
}

export const sourceOf = (pack: string): string => `pack:${pack}`;

export class Packs {
  /** Why each file that could not be read was left out, by the pack's name. */
  readonly damaged = new Map<string, string>();
  readonly #all = new Map<string, Added>();
  readonly #mutex = new Mutex();

  /** `onChange` is called for each pack that is added, replaced or removed. */
  constructor(
    private readonly home: Home,
    readonly signers: Signers,
    private readonly onChange: (name: string, added: Added | undefined) => void,
  ) {}

  load(): void {
    for (const name of storedNames(this.home.config("packs"))) {
      try {
        const added = readStored(this.#fileOf(name), addedSchema);
        if (added?.signed.pack.name !== name) throw usage(`${this.#fileOf(name)} holds another pack. Remove it.`);
        this.#set(name, added);
      } catch (error) {
        this.damaged.set(name, messageOf(error));
        log("warn", `The pack ${name} is off. ${messageOf(error)}`);
      }
    }
  }

  all(): Added[] {
    return [...this.#all.values()];
  }

  find(name: string): Added | undefined {
    return this.#all.get(name);
  }

  named(name: string): Added {
    const added = this.find(name);
    if (added) return added;
    const next = didYouMean(name, [...this.#all.keys()], "See them with: postern pack list");
    throw usage(this.damaged.get(name) ?? `No pack is named "${name}". ${next}`);
  }

  /** Where the home keeps its files. */
  folderOf(pack: Manifest): string {
    return this.home.state("packs", pack.name, shortHash(pack));
  }

  /** Why the whole pack is off, as far as can be told without reading its files. */
  whyOff(added: Added): string | undefined {
    return describeProblem(this.distrust(added));
  }

  distrust(added: Added): Problem | undefined {
    const { pack, signer } = added.signed;
    if (this.signers.nameOf(signer)) return undefined;
    const why = `The key that signed the pack ${pack.name} is no longer trusted`;
    if (!this.signers.wasOwn(signer)) return { why: `${why}.`, run: "postern pack trust NAME --key FILE" };
    const run = `postern pack sign ${sourceFolder(added)} && ${addCommand(added)}`;
    return { why: `${why}: this device has rotated it.`, run };
  }

  /** Checks the signature, and has `read` check the files. A fault of either denies the call. */
  async verify<T>(added: Added, read: (folder: string) => Promise<T>): Promise<T> {
    const { signed } = added;
    const { name } = signed.pack;
    try {
      this.signers.check(`the pack ${name}`, "pack", signed);
      return await read(this.folderOf(signed.pack));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      const reason = `the pack ${name} is not as it was signed. ${error.message}`;
      const next = `Nothing was run. The operator can restore it with: ${addCommand(added)}`;
      throw new Denied({ decision: "deny", layer: "policy", code: "pack_unverified", reason, next });
    }
  }

  /** Copies what a verified manifest lists from a folder, and puts the pack in place of any other version of it. */
  add(from: string, added: Added): Promise<void> {
    return this.#mutex.run(async () => {
      const { pack } = added.signed;
      if (!this.#all.has(pack.name) && this.#all.size >= MAX_PACKS) {
        throw usage(`There are ${MAX_PACKS} packs already. Remove one.`);
      }
      const publishedFile = this.home.state("published.json");
      const digests = readStored(publishedFile, publishedSchema)?.digests ?? {};
      const [key, digest] = [`${pack.name} ${pack.version}`, digestOf(pack)];
      if ((digests[key] ?? digest) !== digest) {
        const next = 'A published version never changes. Raise "version" in pack.jsonc, and sign it again.';
        throw new Failure("version_changed", `${key} was added before with other content. ${next}`);
      }
      const [top, kept] = [this.home.state("packs", pack.name), this.folderOf(pack)];
      const draft = `${top}/${randomId()}`;
      makeFolder(top);
      await copyVerified(from, filesOf(pack), draft, true);
      const latest = Object.entries({ ...digests, [key]: digest }).slice(-MAX_VERSIONS);
      writeStored(publishedFile, { digests: Object.fromEntries(latest) });
      if (fs.existsSync(kept)) fs.renameSync(kept, `${draft}-replaced`);
      fs.renameSync(draft, kept);
      writeStored(this.#fileOf(pack.name), added);
      this.#set(pack.name, added);
      const stale = namesIn(top).filter((name) => `${top}/${name}` !== kept);
      await Promise.all(stale.map((name) => removeFolder(`${top}/${name}`)));
    });
  }

  remove(name: string): Promise<void> {
    return this.#mutex.run(async () => {
      if (!this.damaged.has(name)) this.named(name);
      removeFile(this.#fileOf(name));
      this.#set(name, undefined);
      await removeFolder(this.home.state("packs", name));
    });
  }

  #set(name: string, added: Added | undefined): void {
    this.onChange(name, added);
    this.damaged.delete(name);
    if (added) this.#all.set(name, added);
    else this.#all.delete(name);
  }

  #fileOf(name: string): string {
    return this.home.config("packs", `${name}.json`);
  }
}
