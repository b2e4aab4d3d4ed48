import fs from "node:fs";
import type { Command } from "commander";
import { loadIdentity } from "../home/home.ts";
import { usage } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { quoted, table } from "../lib/text.ts";
import type { PackSummary } from "../operator/packs/packs.ts";
import type { PackSource } from "../operator/packs/sent.ts";
import { readKeyFile } from "./arguments.ts";
import {
  command,
  devicePath,
  home,
  JSON_FLAG,
  operate,
  print,
  removeCommand,
  show,
  shows,
  warn,
  warnAll,
} from "./common.ts";
import { reportLines, thisPrompt } from "./connectors.ts";
import { onceForAll, remoteRun } from "./context.ts";
import { commaList, repeated } from "./grant-flags.ts";

const runOf = (run: (string | string[])[] = []): string =>
  run.map((word) => (Array.isArray(word) ? `[${runOf(word)}]` : /\s|^$/.test(word) ? quoted(word) : word)).join(" ");

const packLines = ({ name, version, signer, entries }: PackSummary): string[] => [
  `${name} ${version}, ${signer ? `signed by ${signer}` : "off: its signer is no longer trusted"}`,
  ...table(
    entries.map(({ name, kind, host, offensive, risk, license, hash, run }) => [
      `  ${name}`,
      `${host ? "host " : offensive ? "offensive " : ""}${kind}`,
      risk ?? "",
      license,
      hash.slice(0, 16),
      runOf(run),
    ]),
  ),
];

function nextAfter({ name, entries }: PackSummary): string[] {
  const assessments = entries.filter(({ kind }) => kind === "assessment").length;
  return [
    ...(assessments < entries.length ? [`Grant it with: postern grant PEER --add --tools '${name}_*,job_*'`] : []),
    ...(assessments > 0 ? ["Its assessments run through security_run. See: postern engagement --help"] : []),
  ];
}

function secretsOf(pairs: readonly string[] = []): Record<string, string> {
  const split = pairs.map((pair) => {
    const [, variable, name] = /^([A-Za-z_][\w-]*)=(.+)$/.exec(pair) ?? [];
    if (!variable) throw usage("--secret takes VARIABLE=NAME, where NAME is that of a stored secret.");
    return [variable, name];
  });
  return Object.fromEntries(split);
}

/** With --on, a folder of this machine is sent along. If there is none, the path is one on that device. */
async function sourceOf(typed: string): Promise<PackSource> {
  if (!remoteRun() || !fs.existsSync(typedPath(typed))) return { folder: devicePath(typed) };
  return onceForAll("pack", async () => (await import("../operator/packs/sent.ts")).packToSend(typedPath(typed)));
}

export function packCommands(program: Command): void {
  const pack = command(program, "pack", "Sign and add packs of named commands and skills.", "list");

  command(pack, "sign <folder>", "Sign a folder's pack.jsonc and the files that it lists.", "./lab")
    .option(...JSON_FLAG)
    .action(async (folder: string, options) => {
      const { signPack } = await import("../packs/source.ts");
      const { summaryOf } = await import("../operator/packs/packs.ts");
      const summary = summaryOf(await signPack(typedPath(folder), loadIdentity(home())), "this device");
      show(options, summary, () => [...packLines(summary), `Next: postern pack add ${quoted(folder)}`]);
    });

  command(pack, "verify <pack>", "Check a folder, or an added pack by its name.", "./lab")
    .option(...JSON_FLAG)
    .action(async (given: string, options) => {
      const isName = /^[a-z\d]+$/.test(given) && !fs.existsSync(given);
      const summary = await operate("packVerify", isName ? { name: given } : await sourceOf(given));
      const what = isName ? "The device's copy" : typedPath(given);
      show(options, summary, () => [...packLines(summary), `${what} is as it was signed.`]);
    });

  command(pack, "add <folder>", "Copy a signed pack in. That alone grants nothing.", "./lab --host flash")
    .option("--host <commands>", "let these commands run outside the sandbox, as R3", commaList)
    .option("--secret <variable=name>", "give its host commands or its connector a stored secret", repeated)
    .option(...JSON_FLAG)
    .action(async (folder: string, options: { host?: string[]; secret?: string[]; json?: boolean }) => {
      const input = {
        ...(await sourceOf(folder)),
        host: options.host,
        secrets: secretsOf(options.secret),
        prompt: thisPrompt(),
      };
      const { warnings, ...added } = await operate("packAdd", input);
      const done = added.replaces ? `Added, in place of ${added.replaces}.` : "Added.";
      show(options, added, () => [
        ...packLines(added),
        done,
        ...(added.connector ? reportLines(added.connector) : nextAfter(added)),
      ]);
      warnAll(warnings);
    });

  command(pack, "list", "List the packs and their entries.", "--json")
    .option(...JSON_FLAG)
    .action(async (options) =>
      show(options, await operate("packList", {}, (fault) => warn(`Warning: ${fault}`)), (packs) =>
        packs.length > 0 ? packs.flatMap(packLines) : ["There is no pack. Add one with: postern pack add FOLDER"],
      ),
    );

  removeCommand(pack, "packRemove", "Remove a pack, and end what runs of it.", "lab");

  command(pack, "trust <name>", "Accept what a key signs.", "build --key build.jwk")
    .requiredOption("--key <file>", "the signer's `postern id`, or - for stdin")
    .action(async (name: string, { key }: { key: string }) => {
      const kid = await operate("packTrust", { name, key: await readKeyFile(key) });
      print(`Packs and rules of engagement that ${name} (${kid}) signs can now be added.`);
    });

  command(pack, "distrust <name>", "Turn off all that a key has signed.", "build").action(async (name: string) => {
    const off = await operate("packDistrust", { name });
    print(`${name} is no longer trusted.${off.length > 0 ? ` These packs are off: ${off.join(", ")}.` : ""}`);
  });

  shows(command(pack, "signers", "List the trusted keys."), "packSigners", (keys) =>
    table([["NAME", "KEY"], ...keys.map(({ name, kid }) => [name, kid])]),
  );
}
