import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { type Command, Option } from "commander";
import { EditorFile, runsBridge, syntaxOf } from "../../client/editors/config-file.ts";
import { EDITORS, type Editor } from "../../client/editors/editors.ts";
import { type GrantFlags, parseNarrowing } from "../../home/config/grant-flags.ts";
import { editorHome, THIS_DEVICE } from "../../home/editors.ts";
import { type Home, initHome, loadIdentity } from "../../home/home.ts";
import { Pins, peerNames, readPeer } from "../../home/pins.ts";
import { usage } from "../../lib/errors.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { didYouMean, oneLine, quoted } from "../../lib/text.ts";
import { grantableFolder } from "../../operator/grants/folders.ts";
import { remoteNamed } from "../../peers/remote.ts";
import { namesMany, resolveTarget } from "../../peers/targets.ts";
import { hasAddress } from "../../protocol/route.ts";
import { command, home, operate, print, warn, warnAll } from "../common.ts";
import { grantFlagsOf, permissionLines, withGrantFlags } from "../grant-flags.ts";
import { EditorRelay, providerOf } from "./connect-relay.ts";

interface Options extends GrantFlags {
  peer?: string;
  name?: string;
  file?: string;
  project?: boolean;
  print?: boolean;
  remove?: boolean;
  local?: string;
  relay?: boolean;
  model?: string;
}

const MAX_LIST_NAME = 24;

const OWN_SHELL_WARNING =
  "Warning: an editor that has a shell of its own runs as your user, so it is the operator: it can read the device's " +
  "key and change its own grant. The grant binds it only if the service runs as another user. Pair the two users " +
  "with `postern invite`, then connect with --peer.";

const homeOfEditor = (id: string): Home => editorHome(home(), id);

function fileOf(editor: Editor, { file, project }: Options): string {
  if (project && !editor.projectFile) throw usage(`${editor.title} has no config for a project. Leave out --project.`);
  return typedPath(file ?? (project ? editor.projectFile?.() : undefined) ?? editor.file());
}

const unaccented = (text: string): string => text.normalize("NFD").replace(/\p{M}/gu, "");

/** A list's name is cut, since editors refuse a tool whose name is long with its prefix. */
const plainName = (target: string): string =>
  unaccented(target.replaceAll("@", ""))
    .replace(/[^a-z\d]/gi, "-")
    .slice(0, target.includes(",") ? MAX_LIST_NAME : undefined);

/** Editors prefix each tool's name with it, and some refuse dots or underscores there. */
function entryName({ name, peer }: Options): string {
  if (name === undefined) return peer ? `postern-${plainName(peer)}` : "postern";
  if (/^[a-z\d][a-z\d-]{0,63}$/i.test(name)) return name;
  throw usage(`"${name}" cannot name an entry in every editor. Use ASCII letters, digits and "-".`);
}

/** The flags as `postern mcp` takes them. */
function narrowingArguments(peer: string, flags: GrantFlags): string[] {
  if (flags.env || flags.toolFolders)
    throw usage(`--env and --tool-folders cannot narrow a grant. Give them to \`postern grant\` on ${peer}.`);
  parseNarrowing(flags);
  return Object.entries(flags).flatMap(([key, value]) => {
    if (typeof value === "string") return [`--${key}`, value];
    if (key === "read" || key === "write") return (value as string[]).flatMap((folder) => [`--${key}`, folder]);
    return [`--${key}`, (Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join("="))).join()];
  });
}

/** Someone who has paired and gives no flags has most likely forgotten --peer. */
function refuseMissingPeer(id: string): void {
  const callable = peerNames(home()).filter((name) => hasAddress(readPeer(home(), name)));
  if (callable.length === 0 || fs.existsSync(homeOfEditor(id).dir)) return;
  throw usage(
    `Did you mean: postern connect ${id} --peer ${callable.slice(0, 20).join("|")}\n` +
      `To connect it to this device instead, say what it may do: postern connect ${id} --role coder --write DIR`,
  );
}

async function grantEditor(id: string, flags: GrantFlags): Promise<void> {
  initHome(home());
  const own = homeOfEditor(id);
  const isNew = initHome(own, id);
  const key = loadIdentity(own).jwk;
  const [read, write] = [flags.read?.map(typedPath), flags.write?.map(typedPath)];
  const input = { name: id, key, flags: grantFlagsOf({ ...flags, read, write }) };
  const { url, serving, powers, warnings } = await operate("editorAdmit", input).catch((error) => {
    if (isNew && !peerNames(home()).some((name) => readPeer(home(), name).key.kid === key.kid))
      fs.rmSync(own.dir, { recursive: true });
    throw error;
  });
  new Pins(own, loadIdentity(own)).save({ name: THIS_DEVICE, key: loadIdentity(home()).jwk, url });
  print(`${id} has a key of its own, and holds:`, ...permissionLines(powers));
  warnAll(warnings);
  warn(OWN_SHELL_WARNING);
  if (!serving) warn(`Nothing is serving yet. The editor will look at ${url}. Start it with: postern serve`);
}

async function removeEditorKey(id: string): Promise<boolean> {
  const own = homeOfEditor(id);
  if (!fs.existsSync(own.dir)) return false;
  const pinned = (await operate("peerList", {})).find(({ kid }) => kid === loadIdentity(own).jwk.kid);
  if (pinned) await operate("peerRemove", { name: pinned.name });
  fs.rmSync(own.dir, { recursive: true });
  print(`Removed the key and the grant of ${id}.`);
  return true;
}

/** An entry's command line, whichever keys its editor spreads that over. */
const wordsOf = (entry: unknown): string[] =>
  Object.values(Object(entry))
    .flat()
    .filter((word) => typeof word === "string");

async function remove(
  id: string,
  config: EditorFile,
  name: string,
  { peer, name: named }: Options,
  hadRelay?: boolean,
): Promise<void> {
  const present = config.entries.has(name);
  const usesOwnKey = (entry: unknown): boolean => wordsOf(entry).includes(homeOfEditor(id).dir);
  const stillUsed = [...config.entries].some(([other, entry]) => other !== name && usesOwnKey(entry));
  const removesKey = !peer && !stillUsed && (present ? usesOwnKey(config.entries.get(name)) : named === undefined);
  if (present) {
    config.remove(name);
    print(`Removed ${name} from ${config.file}.`);
  }
  if ((removesKey && (await removeEditorKey(id))) || present || hadRelay) return;
  const others = [...config.entries].filter(([, entry]) => runsBridge(entry)).map(([other]) => other);
  if (others.length === 0) return print(`${config.file} has no entry ${name}. Nothing was changed.`);
  throw usage(
    `${config.file} has no entry ${name}. It has ${others.join(", ")}. Add: --name ${quoted(others[0] ?? "")}`,
  );
}

function checkRelayFlags(editor: Editor, { relay, model, project, file, peer }: Options): void {
  if (!relay) {
    if (model !== undefined) throw usage("--model names the model for --relay. Add that, or leave it out.");
    return;
  }
  const ownFile = providerOf(editor).file;
  if (project || (file && ownFile))
    throw usage(`--relay writes your own settings of ${editor.title}. Leave out ${project ? "--project" : "--file"}.`);
  if (peer && namesMany(peer)) throw usage("An editor has one provider, so --relay needs one device in --peer.");
}

async function connect(id: string, options: Options): Promise<void> {
  const editor = Object.hasOwn(EDITORS, id) ? EDITORS[id] : undefined;
  if (!editor) throw usage(`No editor is named "${id}". ${didYouMean(id, Object.keys(EDITORS))}`);
  const [{ peer }, flags, file, name] = [options, grantFlagsOf(options), fileOf(editor, options), entryName(options)];
  const syntax = await syntaxOf(editor);
  const open = (): EditorFile => {
    const config = new EditorFile(file, editor.key, syntax);
    if (!config.entries.has(name) || runsBridge(config.entries.get(name))) return config;
    throw usage(`${file} has an entry ${name} that does not run postern. It was left alone. Pick another --name.`);
  };
  checkRelayFlags(editor, options);
  const relay = editor.provider && new EditorRelay(id, editor.provider, file, syntax, name);
  if (options.remove) {
    const hadRelay = relay?.remove();
    return remove(id, open(), name, options, hadRelay);
  }

  if (peer) for (const device of resolveTarget(home(), peer)) remoteNamed(home(), device);
  else if (Object.keys(flags).length === 0) refuseMissingPeer(id);
  const args = peer
    ? [peer, "--home", home().dir, ...narrowingArguments(peer, flags)]
    : [THIS_DEVICE, "--home", homeOfEditor(id).dir];
  if (options.local !== undefined) args.push("--local", grantableFolder(home(), typedPath(options.local), true));
  // An editor that is started from a desktop has no version manager on its PATH.
  const entry = editor.entry(process.execPath, [fileURLToPath(import.meta.url), "mcp", ...args]);
  if (options.print) {
    process.stdout.write(syntax.set("", [editor.key, name], { ...entry, ...editor.defaults }));
    warn(`This belongs in ${file}. Nothing was changed${peer ? "" : ", and no key or grant was made"}.`);
    return options.relay ? relay?.print(options.model ?? "MODEL") : undefined;
  }
  if (!peer) {
    open();
    await grantEditor(id, flags);
  }
  const route = peer ? { home: home().dir, peer, flags } : { home: homeOfEditor(id).dir, peer: THIS_DEVICE, flags: {} };
  const model = options.relay ? await relay?.chooseModel(route, options.model) : undefined;
  const config = open();
  const dropped = wordsOf(config.entries.get(name)).filter((word) => /^--[a-z]/.test(word) && !args.includes(word));
  config.set(name, entry, editor.defaults);
  if (dropped.length > 0)
    warn(
      `Warning: the entry no longer has ${oneLine([...new Set(dropped)].join(", "))}. To keep that, connect again with it.`,
    );
  print(`${config.entries.has(name) ? "Updated" : "Added"} ${name} in ${file}.`);
  if (model !== undefined) await relay?.set(route, model);
  else relay?.follow(route);
  print(`Restart ${editor.title} to use it.`, ...(editor.notes?.(name) ?? []));
}

export function connectCommand(program: Command): void {
  const example = "codex --peer gateway\nclaude-code --peer gateway --relay\nvscode --role coder --write ~/app";
  const description = `Write an editor's MCP config. Editors: ${Object.keys(EDITORS).join(", ")}.`;
  withGrantFlags(
    command(program, "connect <editor>", description, example)
      .option(
        "--peer <target>",
        "the device that it will use, or a list, @TAG or @all, where the flags below narrow your grant (default: this one)",
      )
      .option("--name <name>", "the entry's name (default: postern-PEER, or postern)")
      .option("--local <dir>", "add upload and download tools, confined to this folder of this machine")
      .option("--relay", "also make the device's model relay the editor's provider (codex, claude-code)")
      .option(
        "--model <model>",
        "with --relay (default: the editor's present one if it is granted, else the first that is)",
      )
      .option("--project", "write the config of the project in this folder, not your own")
      .addOption(new Option("--file <file>", "write this file instead").conflicts("project"))
      .option("--print", "print the entry and change nothing")
      .addOption(new Option("--remove", "take the entry out again").conflicts("print")),
    String,
  ).action(connect);
}
