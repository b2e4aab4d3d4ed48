// Reads and edits git's config files, and knows which settings make git run nothing. git itself does the parsing, so
// that postern cannot read a file differently. It is given copies, outside any repository, and follows no include.
import { execFile, execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { attempt } from "../../lib/errors.ts";
import { gitFolderAt, makeFolder, realPath } from "../../lib/fs/files.ts";
import { within } from "../../lib/paths.ts";
import { isHarmlessKey } from "../../trust/git-settings.ts";
import { randomId, sha256 } from "../../trust/keys.ts";
import { SYSTEM_PATH } from "../system.ts";

const TIMEOUT_MS = 10_000;
/** Each value that is set or unset takes one run of git. */
const MAX_EDITS = 1000;
const MAX_CACHED = 100;

/** Each key with its values. A key with no values is unset. */
export type Settings = Map<string, string[]>;

const OPTIONS = { cwd: "/", env: { PATH: SYSTEM_PATH.join(":") }, timeout: TIMEOUT_MS, maxBuffer: 2 ** 23 };

async function config(args: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
  const options = { ...OPTIONS, env: { ...OPTIONS.env, ...env } };
  return (await promisify(execFile)("git", ["config", ...args], options)).stdout;
}

function settingsOf(listing: string): Settings {
  const settings: Settings = new Map();
  for (const entry of listing.split("\0").slice(0, -1)) {
    // A key with no `=` is true.
    const [, key = "", value = "true"] = /^([^\n]*)(?:\n(.*))?$/s.exec(entry) ?? [];
    if (!settings.get(key)?.push(value)) settings.set(key, [value]);
  }
  return settings;
}

const parsed = new Map<string, Settings>();

/** For the gate's lookups, which cannot wait. git runs once for each content. Empty if git cannot parse it. */
export function parseSync(input: Buffer): Settings {
  const key = sha256(input);
  if (!parsed.has(key)) {
    const args = ["config", "--file", "-", "--no-includes", "--list", "-z"];
    const listing = attempt(() => execFileSync("git", args, { ...OPTIONS, input, stdio: "pipe" }));
    if (!listing) return new Map();
    if (parsed.size >= MAX_CACHED) parsed.clear();
    parsed.set(key, settingsOf(String(listing)));
  }
  return parsed.get(key) as Settings;
}

/** The global settings of the service's user, as they apply in a folder. */
export async function globalSettings(folder: string): Promise<Settings> {
  const { HOME, XDG_CONFIG_HOME, GIT_CONFIG_GLOBAL } = process.env;
  // GIT_DIR decides `includeIf`. `--global` would read only one of the two files.
  const env = { HOME, XDG_CONFIG_HOME, GIT_CONFIG_GLOBAL, GIT_DIR: gitFolderAt(`${folder}/.git`) };
  const files = [GIT_CONFIG_GLOBAL ?? [`${XDG_CONFIG_HOME || `${HOME}/.config`}/git/config`, `${HOME}/.gitconfig`]];
  const listings = files
    .flat()
    .filter((file) => fs.existsSync(file))
    .map((file) => config(["--file", file, "--includes", "--list", "-z"], env).catch(() => ""));
  return settingsOf((await Promise.all(listings)).join(""));
}

export class GitConfig {
  /** `scratch` is a private folder, and `home` is postern's. */
  constructor(
    private readonly scratch: string,
    private readonly home: string,
  ) {}

  /** Rejects if git cannot parse it. */
  async parse(content: Buffer): Promise<Settings> {
    if (content.length === 0) return new Map();
    return settingsOf(await this.#withCopy(content, (file) => config(["--file", file, "--list", "-z"])));
  }

  /** The content with these keys changed. Its comments and layout stay. */
  async edit(content: Buffer, changes: Settings): Promise<Buffer> {
    if (changes.size === 0) return content;
    const now = await this.parse(content);
    const edits = [...changes].flatMap(([key, values]) => {
      if (values.length === 1) return [["--replace-all", "--", key, ...values]];
      const added = values.map((value) => ["--add", "--", key, value]);
      return now.has(key) ? [["--unset-all", "--", key], ...added] : added;
    });
    if (edits.length > MAX_EDITS) throw new Error(`over ${MAX_EDITS} settings changed at once`);
    return this.#withCopy(content, async (file) => {
      for (const edit of edits) await config(["--file", file, ...edit]);
      return fs.readFileSync(file);
    });
  }

  /** Sorts the keys that differ by whether they may be set unasked in this repository, with their values in `after`. */
  compare(gitDir: string, before: Settings, after: Settings): { harmless: Settings; other: Settings } {
    const sorted = { harmless: new Map() as Settings, other: new Map() as Settings };
    for (const key of new Set([...before.keys(), ...after.keys()])) {
      const values = after.get(key) ?? [];
      if (JSON.stringify(before.get(key) ?? []) === JSON.stringify(values)) continue;
      const isHarmless = isHarmlessKey(key) && values.every((value) => this.#isHarmlessValue(gitDir, key, value));
      sorted[isHarmless ? "harmless" : "other"].set(key, values);
    }
    return sorted;
  }

  #isHarmlessValue(gitDir: string, key: string, value: string): boolean {
    if (/[\p{Cc}\uFFFD]/u.test(key + value)) return key.endsWith(".description");
    // A submodule needs this. Any other work tree would have the operator's git check files out elsewhere.
    if (key === "core.worktree") return gitFolderAt(`${path.resolve(gitDir, value)}/.git`) === gitDir;
    if (key.endsWith(".update")) return /^(checkout|rebase|merge|none)$/.test(value);
    if (!namesRemote(key)) return true;
    // Any other scheme, and `NAME::`, start a helper program. A push to a repository in a sandbox's /tmp runs its hooks.
    if (/^[-~]|^[\w+.-]*::|^(?!(https?|ssh|git|file):)[\w+.-]+:\/\/|^file:.*%/.test(value)) return false;
    return !within(this.home, realPath(path.resolve(gitDir, "..", value.replace(/^file:\/\/[^/]*/, ""))));
  }

  async #withCopy<T>(content: Buffer, use: (file: string) => Promise<T>): Promise<T> {
    const file = `${this.scratch}/${randomId()}.config`;
    makeFolder(this.scratch);
    fs.writeFileSync(file, content, { mode: 0o600 });
    return use(file).finally(() => fs.rmSync(file, { force: true }));
  }
}

/** Whether a key's value can be a remote's address. */
export const namesRemote = (key: string): boolean => /\.(url|pushurl|remote|pushremote|pushdefault)$/.test(key);
