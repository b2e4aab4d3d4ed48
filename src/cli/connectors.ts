import fs from "node:fs";
import path from "node:path";
import type { Command } from "commander";
import { EditorFile, runsBridge, syntaxOf } from "../client/editors/config-file.ts";
import { EDITORS, type Editor } from "../client/editors/editors.ts";
import type { Choices } from "../connectors/login/login.ts";
import type { Api } from "../connectors/rest/api.ts";
import { placesIn } from "../connectors/rest/request.ts";
import { type Imported, imported } from "../connectors/setup/imported.ts";
import type { Prompt } from "../connectors/setup/program.ts";
import { type Health, itemLines, settingsLines } from "../connectors/setup/report.ts";
import { codeOf, messageOf, usage } from "../lib/errors.ts";
import { readText } from "../lib/fs/files.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { didYouMean, quoted, table } from "../lib/text.ts";
import type { OutputOf } from "../operator/actions.ts";
import { type Reviewed, type Summary, secretsFor } from "../operator/connectors/connectors.ts";
import { type ConnectorFlags, nameLike } from "../operator/connectors/settings.ts";
import { LEVELS } from "../trust/labels/labels.ts";
import {
  command,
  devicePath,
  exitWith,
  JSON_FLAG,
  operate,
  print,
  removeCommand,
  show,
  shows,
  tableOr,
} from "./common.ts";
import { remoteRun } from "./context.ts";
import { commaList, folders, limits, pathList, variable } from "./grant-flags.ts";

const folder = folders(devicePath);

const risks = (list: string, before: object = {}): object =>
  commaList(list).reduce((all, one) => variable(one.includes("=") ? one : `*=${one}`, all), before);

const withConnectorFlags = (command: Command): Command =>
  command
    .option("--url <url>", "a server that speaks Streamable HTTP, or a REST API's base, in place of a command")
    .option("--openapi <file>", "the file or URL of that API's OpenAPI document")
    .option(
      "--operations <list>",
      "those to make tools: each an operationId, which may end in *, or 'GET /path'",
      commaList,
    )
    .option("--login <operation>", "the one that trades --env and --secret values for a token")
    .option("--login-token <field>", "where its answer has the token (default: access_token)")
    .option("--issuer <url>", "who issues that API's OAuth tokens, for postern connector login")
    .option("--own-account", "below R2, what is sent to the URL stays with you, so untrusted content leaves it open")
    .option("--no-own-account", "it may not (the default)")
    .option("--read <dir>", "a folder that it may read (repeatable)", folder)
    .option("--write <dir>", "a folder that it may write (repeatable)", folder)
    .option("--tool-folders <list>", "read-only folders of programs", pathList)
    .option("--hosts <list>", "the hosts that it may reach", commaList)
    .option("--env <name=value>", "a variable, or for a URL a header (repeatable)", variable)
    .option("--secret <name=secret>", "the same, with a stored secret as its value (repeatable)", variable)
    .option("--label <level>", `the label of its answers: ${LEVELS.join(", ")} (default: internal)`)
    .option("--compartments <list>", "the compartments of that label", commaList)
    .option("--untrusted", "its answers are untrusted content")
    .option("--no-untrusted", "they are not (the default)")
    .option("--risk <list>", "R0 to R3 for all its tools, or TOOL=RISK, where a name may end in *", risks)
    .option(
      "--may-ask <list>",
      "what it may ask of a caller: elicitation, sampling, roots (default: nothing)",
      commaList,
    )
    .option("--limits <list>", "NAME=NUMBER, of memory_mb, processes, disk_mb, file_mb", limits)
    .option("--timeout <time>", "how long a call may stay silent (default: 5m)")
    .option("--idle <time>", "how long it runs on unused (default: 10m)");

type RestOptions = { openapi?: string; operations?: string[]; login?: string; loginToken?: string; issuer?: string };
type ConnectorOptions = ConnectorFlags &
  RestOptions & { secret?: Record<string, string>; dryRun?: boolean; json?: boolean };

/** The document is read here, so a large one never burdens the service, and with --on it is this machine's. */
async function apiOf({ openapi, operations, issuer, ...choice }: RestOptions, names: string[], before?: Api) {
  if (openapi === undefined && (operations ?? issuer ?? choice.login ?? choice.loginToken) !== undefined)
    throw usage("--operations, --login, --login-token and --issuer need --openapi FILE_OR_URL.");
  if (openapi === undefined) return undefined;
  // A login stays unless another is named, or else its password would become a header.
  const kept = choice.login === undefined ? before?.login : undefined;
  const bound = names.filter((name) => !placesIn(kept).includes(name));
  const document = await (await import("../connectors/rest/document.ts")).readDocument(openapi);
  const api = (await import("../connectors/rest/openapi.ts")).apiOf(document, {
    ...choice,
    operations: operations ?? [],
    bound,
  });
  return { ...api, login: api.login ?? kept, oauth: issuer === undefined ? before?.oauth : { issuer } };
}

function ownTemplate(file: string | undefined): string | undefined {
  if (!file || !/[/\\.]/.test(file)) return undefined;
  const text = readText(typedPath(file));
  if (text === undefined)
    throw usage(`There is no file ${file}. See the built-in ones with: postern connector templates`);
  return text;
}

/** `before` are the settings that it changes. */
async function inputOf(name: string, words: string[], options: ConnectorOptions, before?: Summary["settings"]) {
  const { secret, dryRun: _, json: __, openapi, operations, login, loginToken, issuer, ...flags } = options;
  const values = Object.entries({ ...before?.env, ...before?.secrets, ...flags.env, ...secret });
  const bound = values.flatMap(([key, value]) => (value === "" ? [] : key));
  const api = await apiOf({ openapi, operations, login, loginToken, issuer }, bound, before?.api);
  const templateText = ownTemplate(flags.template);
  // With --on this refuses a relative path, which the device would resolve against its root.
  for (const word of words) if (/^\.\.?\//.test(word)) devicePath(word);
  const command = words.length > 0 ? words : undefined;
  return { name, flags: { ...flags, secrets: secret, command, api, templateText }, prompt: thisPrompt() };
}

/** With --on, programs are looked up in the PATH of that device's service. */
export const thisPrompt = (): Prompt | undefined =>
  remoteRun() ? undefined : { cwd: process.cwd(), path: process.env.PATH ?? "" };

const healthText = ({ state, fault }: Health): string => (fault ? `${state}. ${fault}` : state);

export function reportLines({ name, settings, health, items, notes, digest }: Reviewed, saved = true): string[] {
  const waiting = items.filter(({ state }) => state === "new" || state === "changed");
  const flagged = waiting.filter(({ warnings }) => warnings.length > 0).map((item) => item.name);
  const approve = `${waiting.length} of ${items.length} are off until: postern connector approve ${name} --digest ${digest}`;
  const { issuer, state, scope } = health.login ?? {};
  const next = state === "signed out" ? `Sign in with: postern connector login ${name}` : "Nothing waits for approval.";
  const last =
    state === "signed out" && waiting.length > 0 ? `${approve}\n${next}` : waiting.length > 0 ? approve : next;
  return [
    `${name}: ${healthText(health)}`,
    ...settingsLines(settings),
    ...(issuer ? [`  issuer    ${issuer} (${state}${scope ? `, for: ${scope}` : ""})`] : []),
    ...(health.output.length > 0 ? ["  It last printed:", ...health.output.map((line) => `  │ ${line}`)] : []),
    ...items.flatMap((item) => ["", ...itemLines(item)]),
    "",
    ...notes.map((note) => `Warning: ${note}`),
    ...(flagged.length > 0 ? [`Warning: read these again before you approve them: ${flagged.join(", ")}`] : []),
    ...(saved ? last.split("\n") : ["Nothing was saved."]),
  ];
}

const listLines = (all: Summary[]): string[] =>
  tableOr("There is no connector. Add one with: postern connector add NAME -- COMMAND", all, (one) => ({
    NAME: one.name,
    APPROVED: one.counts.approved,
    "NOT APPROVED": one.counts.new,
    "CHANGED SINCE APPROVAL": one.counts.changed,
    HEALTH: healthText(one.health),
  }));

function approvalLines(name: string, { items, waiting }: OutputOf<"connectorApprove">): string[] {
  if (items.length === 0) return [`Nothing of ${name} waits for approval.`];
  if (waiting) {
    const answer = `An approver can answer from their own device with: postern approve ${waiting} --peer DEVICE`;
    return [`Policy needs a second person, so nothing is approved yet. ${answer}`, "Then run this command again."];
  }
  return [
    ...items
      .filter(({ difference, warnings }) => difference || warnings.length > 0)
      .flatMap((item) => itemLines({ ...item, state: "approved" })),
    `Approved ${items.map((item) => item.name).join(", ")}.`,
    `Let a peer use them with: postern grant PEER --add --tools '${name}_*'`,
  ];
}

export function connectorCommands(program: Command): void {
  const example = "notes --write /srv/notes -- notes-server --stdio";
  const connector = command(program, "connector", "Put third-party MCP servers behind the gate.", `add ${example}`);

  withConnectorFlags(
    command(connector, "add <name> [command...]", "Discover a server's tools, show them and pin them.", example),
  )
    .option("--template <name>", "start from a file, or from one of: postern connector templates")
    .option("--dry-run", "show what it offers, and save nothing")
    .option(...JSON_FLAG)
    .action(async (name: string, words: string[], options: ConnectorOptions) => {
      const input = { ...(await inputOf(name, words, options)), dryRun: options.dryRun };
      show(options, await operate("connectorAdd", input), (report) => reportLines(report, !options.dryRun));
    });

  withConnectorFlags(
    command(
      connector,
      "set <name> [command...]",
      "Change its settings. It must then be approved again.",
      "notes --hosts api.example.com",
    ),
  )
    .option(...JSON_FLAG)
    .action(async (name: string, words: string[], options: ConnectorOptions) => {
      const before = options.openapi === undefined ? undefined : (await operate("connectorShow", { name })).settings;
      show(options, await operate("connectorSet", await inputOf(name, words, options, before)), reportLines);
    });

  command(connector, "approve <name>", "Let its new and changed tools be granted.", "notes")
    .option("--tools <list>", "only these; a name may end in *", commaList)
    .option("--digest <digest>", "fail if it has changed since the listing that printed this digest")
    .option(...JSON_FLAG)
    .action(async (name: string, options: { tools?: string[]; digest?: string; json?: boolean }) => {
      const answer = await operate("connectorApprove", { name, tools: options.tools, digest: options.digest });
      show(options, answer, () => approvalLines(name, answer));
      if (answer.waiting) exitWith(1);
    });

  command(
    connector,
    "login <name>",
    "Sign in to a server that has OAuth.",
    "tracker\nmail --client-id 1234 --client-secret mail-client",
  )
    .option("--client-id <id>", "your own client at its issuer, or the URL of a client's metadata document")
    .option("--client-secret <secret>", "the name of the stored secret of that client")
    .option("--redirect-url <url>", "the one that the client has (default: http://127.0.0.1:7720/callback)")
    .option("--scope <list>", "the scopes to ask for (default: those that the server names)", (list) =>
      list.replaceAll(",", " "),
    )
    .option("--hosts <list>", "private addresses at which its issuer may be", commaList)
    .action(async (name: string, choices: Choices) => {
      const report = await (await import("./connector-login.ts")).signIn(name, choices);
      const isReviewed = report.items.every(({ state }) => state === "approved") && !report.health.fault;
      print(`Signed in to ${name}.`, ...(isReviewed ? [] : ["", ...reportLines(report)]));
      if (report.health.state === "failing") exitWith(1);
    });

  command(connector, "logout <name>", "Delete its tokens, and ask its issuer to revoke them.", "tracker").action(
    async (name: string) => {
      const { issuer, revoked } = await operate("connectorLogout", { name });
      const rest = revoked
        ? "has revoked its tokens."
        : "did not revoke its tokens, so withdraw postern's access there.";
      print(issuer ? `Signed out of ${name}. ${issuer} ${rest}` : `${name} was not signed in.`);
    },
  );

  shows(command(connector, "list", "List the connectors, with their health."), "connectorList", listLines);

  command(connector, "show <name>", "Show its settings, health and tools, and what has changed.", "notes --check")
    .option("--check", "start it, and compare its definitions now")
    .option(...JSON_FLAG)
    .action(async (name: string, options: { check?: boolean; json?: boolean }) => {
      const report = await operate("connectorShow", { name, check: options.check });
      const lacks = report.lacking.map((line) => `  ${line}`);
      const ready = lacks.length > 0 ? ["It cannot be published or promoted yet:", ...lacks] : [];
      show(options, report, () => [...reportLines(report), ...ready]);
      if (options.check && report.health.fault) exitWith(1);
    });

  removeCommand(
    connector,
    "connectorRemove",
    "Stop and forget it, and delete what it kept in its sandbox's home.",
    "notes",
  );

  const templates = command(connector, "templates", "List the settings that come ready for common servers.");
  shows(templates, "connectorTemplates", (all) =>
    table(
      all.flatMap(({ name, about, install, needs, flags, cost }) => [
        [name, about],
        ...Object.entries({ Install: install, Needs: needs, Flags: flags.join(" "), Cost: cost }).flatMap(
          ([key, text]) => (text ? [["", `${key}: ${text}`]] : []),
        ),
      ]),
    ),
  );

  command(
    connector,
    "publish <name>",
    "Write it as a signed pack, which other devices add.",
    "notes --out ./notes-pack",
  )
    .requiredOption("--out <folder>", "where the pack goes")
    .option(...JSON_FLAG)
    .action(async (name: string, options: { out: string; json?: boolean }) => {
      const folder = typedPath(options.out);
      if (fs.existsSync(path.join(folder, "pack.jsonc")) && !fs.existsSync(path.join(folder, "connector.json")))
        throw usage(`${folder} holds another pack, which this would overwrite. Give another folder.`);
      const { files, ...made } = await operate("connectorPublish", { name });
      fs.mkdirSync(folder, { recursive: true });
      // With --on the names come from another machine.
      for (const [file, content] of files.filter(([file]) =>
        /^(connector\.json|pack\.(jsonc|signed\.json))$/.test(file),
      ))
        fs.writeFileSync(path.join(folder, file), content, "base64");
      const flags = Object.entries(made.secrets).map((pair) => ` --secret ${quoted(pair.join("="))}`);
      show(options, { ...made, folder }, () => [
        `Published ${made.pack} ${made.version} in ${folder}. It holds no secret's value.`,
        "Another device trusts this one's postern id once, with: postern pack trust NAME --key FILE",
        `It then runs: postern pack add ${quoted(options.out)}${flags.join("")}`,
      ]);
    });

  command(
    connector,
    "promote <name> <tool>",
    "Publish an approved tool as a versioned skill.",
    "notes search --as find_notes",
  )
    .option("--as <skill>", "the skill's name (default: the tool's)")
    .option(...JSON_FLAG)
    .action(async (name: string, tool: string, options: { as?: string; json?: boolean }) =>
      show(options, await operate("connectorPromote", { connector: name, tool, as: options.as }), (made) => [
        `${made.isNew ? "Published" : "Already published:"} ${made.skill}, version ${made.version}.`,
        `Its procedure is ${made.file}`,
        `It grants nothing, so a peer needs both: postern grant PEER --add --tools ${made.skill},${made.tool}`,
      ]),
    );

  command(
    connector,
    "import <editor> [server...]",
    "Add the servers that an editor has. Its config is only read.",
    "cursor github",
  )
    .option("--file <file>", "read this file, in that editor's format")
    .option("--hosts <list>", "the hosts that each of them may reach", commaList)
    .option("--dry-run", "show what would be added, and start nothing")
    .action(async (id: string, names: string[], options: ImportOptions) => {
      const editor = Object.hasOwn(EDITORS, id) ? EDITORS[id] : undefined;
      if (!editor) throw usage(`"${id}" is not an editor that postern knows. Use ${Object.keys(EDITORS).join(", ")}.`);
      const servers = await serversOf(editor, options.file);
      const unknown = names.find((name) => !servers.has(name));
      if (unknown)
        throw usage(`${editor.title} has no server "${unknown}". ${didYouMean(unknown, [...servers.keys()])}`);
      for (const name of names.length > 0 ? names : servers.keys()) await importOne(name, servers.get(name), options);
    });
}

interface ImportOptions {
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

async function importOne(theirs: string, entry: unknown, { hosts, dryRun }: ImportOptions): Promise<void> {
  const name = nameLike(theirs);
  let server: Imported | undefined;
  try {
    server = imported(entry, process.cwd(), process.env);
    if (dryRun) return print(`${theirs}: ${addCommand(name, server, hosts)}`);
    const { items, notes, health } = await operate("connectorImport", { name, server, hosts, prompt: thisPrompt() });
    const flagged = items.filter(({ warnings }) => warnings.length > 0).length;
    const secrets = Object.values(secretsFor(name, server));
    print(
      `${theirs}: added as ${name}, with ${items.length} to approve${flagged > 0 ? `, ${flagged} of them flagged` : ""}.`,
      ...(secrets.length > 0
        ? [`  Its secrets: ${secrets.join(", ")}. The editor's config still holds their values.`]
        : []),
      ...notes.map((note) => `  Warning: ${note}`),
      health.login
        ? `  Sign in with: postern connector login ${name}`
        : `  Review it with: postern connector show ${name}`,
    );
  } catch (error) {
    const [first, ...rest] = messageOf(error).split("\n");
    const again =
      server && codeOf(error) === "connector_failed"
        ? [`  Add what it lacks to: ${addCommand(name, server, hosts)}`]
        : [];
    print(`${theirs}: left out. ${first}`, ...rest, ...again);
    exitWith(1);
  }
}
