// Converts one MCP server from an editor's config. Editors use different keys for much the same settings.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseEnv } from "node:util";
import * as z from "zod";
import { attempt, Failure } from "../../lib/errors.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import { MIN_REDACTED_LENGTH } from "../../lib/redactor.ts";
import { formatIssues } from "../../protocol/json.ts";
import { holdsSecret, isSecret } from "./credentials.ts";

/** What is needed to add it. `hidden` holds the values that belong in secrets, by variable or header. */
export interface Imported {
  command?: string[];
  url?: string;
  read: string[];
  env: Record<string, string>;
  hidden: Record<string, string>;
}

const word = z.union([z.string(), z.number(), z.boolean()]).transform(String);
const values = z.record(z.string(), word.nullable()).nullish();
const text = z.string().nullish();

const entrySchema = z.looseObject({
  command: z
    .union([
      z.string(),
      z.array(word),
      z.looseObject({ path: z.string(), args: z.array(word).optional(), env: values }),
    ])
    .optional(),
  args: z.array(word).nullish(),
  ...{ url: text, httpUrl: text, serverUrl: text, cwd: text, envFile: text },
  ...{ env: values, environment: values, headers: values, http_headers: values },
  // Codex names variables of its own environment.
  env_vars: z.array(z.string()).optional(),
  env_http_headers: values,
  bearer_token_env_var: z.string().optional(),
});

const PLACEHOLDER = /\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}|\{(?:env:(\w+)|(file:[^}]*))\}|^\$(\w+)$/g;

const skip = (why: string): Failure => new Failure("not_importable", why);

const statOf = (file: string): fs.Stats | undefined => attempt(() => fs.statSync(file));

/** A command line with its paths made absolute, since the sandbox has another home, and the folders that it names. */
function withPaths([program = "", ...args]: string[], cwd: string): { command: string[]; folders: string[] } {
  const absolute = (file: string): string => path.resolve(cwd, expandTilde(file));
  const folders: string[] = [];
  const resolved = args.map((arg) => {
    const [, flag = "", value = ""] = /^(--?[\w-]+=)?(.*)$/s.exec(arg) ?? [];
    const isPath = /^(\.\.?|~)(\/|$)/.test(value) || (/^[^/].*[./]/.test(value) && statOf(absolute(value))?.isFile());
    const full = isPath ? absolute(value) : value;
    if (full.startsWith("/") && statOf(full)?.isDirectory()) folders.push(full);
    return flag + full;
  });
  return { command: [program.includes("/") ? absolute(program) : program, ...resolved], folders };
}

function variablesIn(file: string): object {
  const content = attempt(() => fs.readFileSync(file, "utf8"));
  if (content === undefined) throw skip(`Its envFile, ${file}, cannot be read.`);
  return parseEnv(content);
}

/** `folder` and `env` are the user's, to fill in the editor's placeholders. Throws if it cannot be imported. */
export function imported(given: unknown, folder: string, env: NodeJS.ProcessEnv): Imported {
  const { data: entry, error } = entrySchema.safeParse(given);
  if (error) throw skip(`Its entry is not understood (${formatIssues(error)}).`);
  if (entry.disabled === true || entry.enabled === false) throw skip("It is disabled in the editor.");
  if (entry.type === "sse") throw skip("It uses the SSE transport. Add its Streamable HTTP address with --url.");
  const known: NodeJS.ProcessEnv = {
    ...env,
    ...{ workspaceFolder: folder, workspaceFolderBasename: path.basename(folder), userHome: os.homedir() },
    ...{ pathSeparator: "/", "/": "/" },
  };
  /** Values that are secret whatever they are later named or made part of. */
  const secrets: string[] = [];
  const showsSecret = (text: string): boolean =>
    secrets.some((value) => value.length >= MIN_REDACTED_LENGTH && text.includes(value));
  const lookUp = (name: string, otherwise?: string): string => {
    const value = known[name] ?? otherwise;
    if (value === undefined && /^\w+$/.test(name)) throw skip(`It needs $${name}. Set that, and import again.`);
    if (value === undefined) throw skip(`The editor fills in ${name} itself. Add it with --secret.`);
    if (isSecret(name, value)) secrets.push(value);
    return value;
  };
  /** A placeholder for one of `own` stays: a server such as mcp-remote fills it in from its own environment. */
  const filled = (text: string, own = {}): string =>
    text.replace(PLACEHOLDER, (all, name, otherwise, ...others) =>
      all === `\${${name}}` && Object.hasOwn(own, name) ? all : lookUp(name ?? others.find(Boolean), otherwise),
    );
  const pathOf = (text: string): string => path.resolve(folder, expandTilde(filled(text)));

  const { command, args, bearer_token_env_var: bearer } = entry;
  const nested = typeof command === "object" && !Array.isArray(command) ? command : undefined;
  const words = (
    nested ? [nested.path, nested.args ?? []] : [command ?? [], (command && args) || []]
  ).flat() as string[];
  const url = entry.httpUrl ?? entry.url ?? entry.serverUrl;
  if (!url && !words[0]) throw skip("It has neither a command nor a URL.");
  if (/(^|\/)(docker|podman)$/.test(words[0] ?? ""))
    throw skip("It starts a container, which a sandbox cannot. Run that yourself, and add it with --url.");

  const written = url
    ? { ...entry.headers, ...entry.http_headers }
    : { ...(entry.envFile && variablesIn(pathOf(entry.envFile))), ...entry.env, ...entry.environment, ...nested?.env };
  const named = url
    ? Object.entries({ ...entry.env_http_headers, ...(bearer && { Authorization: bearer }) })
    : (entry.env_vars ?? []).map((name) => [name, name]);
  const all = [
    ...Object.entries(written).flatMap(([key, value]) => (value === null ? [] : [[key, filled(value)] as const])),
    ...named.map(([key, name]) => [key ?? "", lookUp(name ?? "")] as const),
  ];
  const plain: Imported["env"] = {};
  const hidden: Imported["hidden"] = {};
  for (const [key, value] of all) {
    // The sandbox sets these two itself.
    if (key === "PATH" || key === "HOME") continue;
    if (!isSecret(key, value) && !showsSecret(value)) plain[key] = value;
    // The token alone is stored, so that it is found wherever it is repeated.
    else hidden[key] = /^authorization$/i.test(key) ? value.replace(/^Bearer +/i, "") : value;
  }

  const line = (url ? [url] : words).map((word) => filled(word, hidden));
  secrets.push(...Object.values(hidden));
  if (holdsSecret(line.join(" ")) || line.some(showsSecret)) {
    throw skip(
      `Its ${url ? "URL seems" : "arguments seem"} to hold a secret, where others could read it. Add it with --secret.`,
    );
  }
  if (url) return { url: line[0], read: [], env: plain, hidden };
  // A connector starts in its first folder.
  const cwd = entry.cwd ? [pathOf(entry.cwd)] : [];
  const { command: resolved, folders } = withPaths(line, cwd[0] ?? folder);
  return { command: resolved, read: [...new Set([...cwd, ...folders])], env: plain, hidden };
}
