// Converts one MCP server from an editor's config. Editors use different keys for much the same settings.
import fs from "node:fs";
import os from "node:os";
import * as z from "zod";
import { Failure } from "../../lib/errors.ts";
import { formatIssues } from "../../protocol/json.ts";

/** What is needed to add it. `hidden` holds the values that belong in secrets, by variable or header. */
export interface Imported {
  command?: string[];
  url?: string;
  read: string[];
  env: Record<string, string>;
  hidden: Record<string, string>;
}

const word = z.union([z.string(), z.number(), z.boolean()]).transform(String);
const values = z.record(z.string(), word).nullish();

const entrySchema = z.looseObject({
  command: z
    .union([
      z.string(),
      z.array(word),
      z.looseObject({ path: z.string(), args: z.array(word).optional(), env: values }),
    ])
    .optional(),
  args: z.array(word).nullish(),
  url: z.string().optional(),
  httpUrl: z.string().optional(),
  cwd: z.string().optional(),
  ...{ env: values, environment: values, headers: values, http_headers: values },
  // Codex names variables of its own environment.
  env_vars: z.array(z.string()).optional(),
  env_http_headers: values,
  bearer_token_env_var: z.string().optional(),
});

const SECRET_WORD = /key|token|secret|pass|pwd|auth|credential|cookie|session|signature|\bpin\b/i;
/** Values that stay plain. A stored secret is redacted from every result, which a path or a word must not be. */
const HARMLESS = /^(\/[\w./ -]*|[a-z]{0,12}|[A-Z]{0,8}|\d{1,5})$/;
const PLACEHOLDER = /\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}|\{(?:env:(\w+)|(file:[^}]*))\}|^\$(\w+)$/g;

const skip = (why: string): Failure => new Failure("not_importable", why);

function showsSecret(word: string, hidden: string[]): boolean {
  const url = URL.parse(word);
  const flag = /^(--?[\w-]+|\w+(?==)|[\w-]+(?=: ))/.exec(word)?.[0] ?? "";
  const named = url?.host ? [...url.searchParams.keys()] : [flag];
  return (
    Boolean(url?.password) ||
    named.some((name) => SECRET_WORD.test(name)) ||
    hidden.some((value) => word.includes(value))
  );
}

/** `folder` and `env` are the user's, to fill in the editor's placeholders. Throws if it cannot be imported. */
export function imported(given: unknown, folder: string, env: NodeJS.ProcessEnv): Imported {
  const { data: entry, error } = entrySchema.safeParse(given);
  if (error) throw skip(`Its entry is not understood (${formatIssues(error)}).`);
  if (entry.disabled === true || entry.enabled === false) throw skip("It is disabled in the editor.");
  if (entry.type === "sse") throw skip("It uses the SSE transport. Add its Streamable HTTP address with --url.");
  if (entry.envFile) throw skip("It reads an envFile. Add it with --secret for each variable.");
  const known: NodeJS.ProcessEnv = { ...env, workspaceFolder: folder, userHome: os.homedir() };
  const lookUp = (name: string, otherwise?: string): string => {
    const value = known[name] ?? otherwise;
    if (value !== undefined) return value;
    if (/^\w+$/.test(name)) throw skip(`It needs $${name}. Set that, and import again.`);
    throw skip(`The editor fills in ${name} itself. Add it with --secret.`);
  };
  const filled = (text: string): string =>
    text.replace(PLACEHOLDER, (_, name, otherwise, ...others) => lookUp(name ?? others.find(Boolean), otherwise));

  const { command, args, bearer_token_env_var: bearer } = entry;
  const nested = typeof command === "object" && !Array.isArray(command) ? command : undefined;
  const words = (
    nested ? [nested.path, nested.args ?? []] : [command ?? [], (command && args) || []]
  ).flat() as string[];
  const url = entry.httpUrl ?? entry.url;
  if (!url && !words[0]) throw skip("It has neither a command nor a URL.");
  if (/(^|\/)(docker|podman)$/.test(words[0] ?? ""))
    throw skip("It starts a container, which a sandbox cannot. Run that yourself, and add it with --url.");

  const written = url
    ? { ...entry.headers, ...entry.http_headers }
    : { ...entry.env, ...entry.environment, ...nested?.env };
  const named = url
    ? Object.entries({ ...entry.env_http_headers, ...(bearer && { Authorization: bearer }) })
    : (entry.env_vars ?? []).map((name) => [name, name]);
  const all = [
    ...Object.entries(written).map(([key, value]) => [key, filled(value)] as const),
    ...named.map(([key = "", name = ""]) => [key, lookUp(name)] as const),
  ];
  const plain: Imported["env"] = {};
  const hidden: Imported["hidden"] = {};
  for (const [key, value] of all) {
    // The sandbox sets these two itself.
    if (key === "PATH" || key === "HOME") continue;
    const harmless = value === "" || (!SECRET_WORD.test(key) && HARMLESS.test(value));
    if (harmless || /^content-type$|^accept$/i.test(key)) plain[key] = value;
    // The token alone is stored, so that it is found wherever it is repeated.
    else hidden[key] = /^authorization$/i.test(key) ? value.replace(/^Bearer +/i, "") : value;
  }

  const line = (url ? [url] : words).map(filled);
  const secrets = Object.values(hidden).filter(({ length }) => length > 5);
  if (line.some((one) => showsSecret(one, secrets))) {
    throw skip(
      `Its ${url ? "URL seems" : "arguments seem"} to hold a secret, where others could read it. Add it with --secret.`,
    );
  }
  const isFolder = (one: string): boolean =>
    one.startsWith("/") && fs.existsSync(one) && fs.statSync(one).isDirectory();
  const read = url ? [] : [...(entry.cwd ? [filled(entry.cwd)] : []), ...line.slice(1)].filter(isFolder);
  return { ...(url ? { url: line[0] } : { command: line }), read, env: plain, hidden };
}
