import fs from "node:fs";
import type { Command } from "commander";
import { loadIdentity } from "../../home/home.ts";
import { type Head, headFile, headText, readHead } from "../../journal/checkpoint.ts";
import { filesOf } from "../../journal/lines.ts";
import type { Report } from "../../journal/verify/verify.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { oneLine } from "../../lib/text.ts";
import { checkedJwk, type PublicJwk } from "../../trust/keys.ts";
import { command, home, JSON_FLAG, operate, print, refuseParentFlags, show } from "../common.ts";
import { readKeyFile } from "../pairing/peers.ts";

interface Options {
  key?: string;
  dir?: string;
  head?: string;
  json?: boolean;
}

/** The journal's folder: the home's, or a copy. */
export function folderOf({ dir }: { dir?: string }): string {
  if (dir === undefined) {
    loadIdentity(home());
    return home().state("journal");
  }
  const folder = typedPath(dir);
  if (fs.statSync(folder, { throwIfNoEntry: false })?.isDirectory() && filesOf(folder).length > 0) return folder;
  throw usage(`${folder} is not a folder with journal files. Give a copy of the device's state/journal.`);
}

async function keyIn(file: string): Promise<PublicJwk> {
  const value = await readKeyFile(file);
  try {
    return checkedJwk(value);
  } catch {
    throw usage(`${file} is not a device's public key. Use what \`postern id\` prints on the device.`);
  }
}

async function verify(options: Options): Promise<Report> {
  const folder = folderOf(options);
  if (options.dir !== undefined && options.key === undefined) {
    throw usage("--dir needs --key FILE, with what `postern id` prints on the device that wrote the journal.");
  }
  const key = options.key === undefined ? loadIdentity(home()).jwk : await keyIn(options.key);
  const heads = new Map<string, Head | undefined>();
  if (options.dir === undefined) {
    // A new home has no head until just before its first record.
    const [hasRecords, head] = [filesOf(folder).length > 0, readHead(headFile(home()))];
    if (hasRecords || head) heads.set(headFile(home()), head);
  }
  if (options.head !== undefined) {
    const file = typedPath(options.head);
    const head = readHead(file);
    if (!head) throw usage(`${file} holds no head. Save one on the device with: postern journal head > FILE`);
    heads.set(file, head);
  }
  return (await import("../../journal/verify/verify.ts")).verifyJournal(folder, key, heads);
}

const summary = ({ oldest, newest, signatures }: Report): string[] => [
  `The journal is whole: ${newest === 0 ? 0 : newest - oldest + 1} records, with ${signatures} callers' signatures.`,
  ...(oldest > 1 ? [`The size cap has removed the records before ${oldest}.`] : []),
];

export function proofCommands(journal: Command): void {
  refuseParentFlags(
    command(
      journal,
      "verify",
      "Check that no record was changed, removed or reordered.",
      "postern journal verify --key gateway.jwk --dir ./journal --head head.json",
    ),
    "dir",
    "json",
  )
    .option("--dir <dir>", "a copy of a device's state/journal; needs no home")
    .option("--key <file>", "that device's `postern id`")
    .option("--head <file>", "a head that was kept elsewhere, to show an end that was cut off")
    .option(...JSON_FLAG)
    .action(async (_, self: Command) => {
      const options = self.optsWithGlobals<Options>();
      const report = await verify(options);
      if (options.json) show(options, report, () => []);
      else if (report.ok) print(...summary(report), ...report.notes);
      if (report.ok) return;
      const lines = report.faults.map(({ message }) => oneLine(message));
      if (report.moreFaults > 0) lines.push(`There are ${report.moreFaults} more faults.`);
      lines.push("Keep a copy of the journal as it is. Files restored from a backup verify again.");
      throw new Failure("journal_broken", lines.join("\n"));
    });

  refuseParentFlags(
    command(
      journal,
      "head",
      "Sign the journal's end, and print that to keep on another machine.",
      "postern journal head > head.json",
    ),
    "json",
  ).action(async () => void process.stdout.write(headText(await operate("journalHead", {}))));
}
