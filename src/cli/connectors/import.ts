import fs from "node:fs";
import type { Command } from "commander";
import { EditorFile, runsBridge, syntaxOf } from "../../client/editors/config-file.ts";
import { EDITORS, type Editor } from "../../client/editors/editors.ts";
import { type Imported, imported } from "../../connectors/setup/imported.ts";
import { codeOf, messageOf, usage } from "../../lib/errors.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { didYouMean, quoted } from "../../lib/text.ts";
import { secretsFor } from "../../operator/connectors/connectors.ts";
import { nameLike } from "../../operator/connectors/settings.ts";
import { command, operate, print } from "../common.ts";
import { commaList } from "../grant-flags.ts";
import { thisPrompt } from "./flags.ts";

interface Options {
  file?: string;
  hosts?: string[];
  dryRun?: boolean;
}

/** The servers that an editor would have in this folder. The project's own win over the user's. */
async function serversOf(editor: Editor, given: string | undefined): Promise<Map<string, unknown>> {
  const places = (given ? [given] : [editor.file(), editor.projectFile?.() ?? []].flat()).map(typedPath);
  const files = places.filter((file) => fs.existsSync(file));
  if (files.length === 0) throw usage(`There is no ${places.join(" or ")}. Name ${editor.title}'s config with --file.`);
  const servers = new Map<string, unknown>();
  for (const file of files) {
    const entriesAt = async (key: string): Promise<Map<string, unknown>> => {
      const syntax = await syntaxOf(editor);
      try {
        return new EditorFile(file, key, syntax).entries;
      } catch (error) {
        // The advice on the second line is about adding an entry.
        throw usage(`${messageOf(error).replace(/\nThe file was not changed.*/, "")} Nothing was imported.`);
      }
    };
    // Claude Code keeps a project's private servers in the user's file.
    const local = Object((await entriesAt("projects")).get(process.cwd()))[editor.key] ?? {};
    for (const [name, entry] of [...(await entriesAt(editor.key)), ...Object.entries(local)])
      if (!runsBridge(entry)) servers.set(name, entry);
  }
  if (servers.size === 0) throw usage(`${files.join(" or ")} names no server under "${editor.key}".`);
  return servers;
}

/** The command that adds the same server. */
function addCommand(name: string, server: Imported, hosts: string[] = []): string {
  const { command: words, url, read, env } = server;
  const pairs = (flag: string, values: object): string[] =>
    Object.entries(values).flatMap((pair) => [flag, pair.join("=")]);
  const flags = [
    ...read.flatMap((folder) => ["--read", folder]),
    ...(words && hosts.length > 0 ? ["--hosts", hosts.join()] : []),
    ...pairs("--env", env),
    ...pairs("--secret", secretsFor(name, server)),
    ...(words ? ["--", ...words] : ["--url", String(url)]),
  ];
  return `postern connector add ${name} ${flags.map(quoted).join(" ")}`;
}

async function importOne(theirs: string, entry: unknown, { hosts, dryRun }: Options): Promise<void> {
  const name = nameLike(theirs);
  let server: Imported | undefined;
  try {
    server = imported(entry, process.cwd(), process.env);
    if (dryRun) return print(`${theirs}: ${addCommand(name, server, hosts)}`);
    const { items } = await operate("connectorImport", { name, server, hosts, prompt: thisPrompt() });
    const flagged = items.filter(({ warnings }) => warnings.length > 0).length;
    const secrets = Object.values(secretsFor(name, server));
    print(
      `${theirs}: added as ${name}, with ${items.length} to approve${flagged > 0 ? `, ${flagged} of them flagged` : ""}.`,
      ...(secrets.length > 0
        ? [`  Its secrets: ${secrets.join(", ")}. The editor's config still holds their values.`]
        : []),
      `  Review it with: postern connector show ${name}`,
    );
  } catch (error) {
    const [first, ...rest] = messageOf(error).split("\n");
    const again =
      server && codeOf(error) === "connector_failed"
        ? [`  Add what it lacks to: ${addCommand(name, server, hosts)}`]
        : [];
    print(`${theirs}: left out. ${first}`, ...rest, ...again);
    process.exitCode = 1;
  }
}

export function importCommand(connector: Command): void {
  command(
    connector,
    "import <editor> [server...]",
    "Add the servers that an editor has. Its config is only read.",
    "postern connector import cursor github",
  )
    .option("--file <file>", "read this file, in that editor's format")
    .option("--hosts <list>", "the hosts that each of them may reach", commaList)
    .option("--dry-run", "show what would be added, and start nothing")
    .action(async (id: string, names: string[], options: Options) => {
      const editor = Object.hasOwn(EDITORS, id) ? EDITORS[id] : undefined;
      if (!editor) throw usage(`"${id}" is not an editor that postern knows. Use ${Object.keys(EDITORS).join(", ")}.`);
      const servers = await serversOf(editor, options.file);
      const unknown = names.find((name) => !servers.has(name));
      if (unknown)
        throw usage(`${editor.title} has no server "${unknown}". ${didYouMean(unknown, [...servers.keys()])}`);
      for (const name of names.length > 0 ? names : servers.keys()) await importOne(name, servers.get(name), options);
    });
}
