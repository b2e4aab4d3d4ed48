// Where each editor keeps its MCP servers, and what an entry looks like there.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { namesIn } from "../../lib/fs/files.ts";
import { quoted } from "../../lib/text.ts";

export type Entry = Record<string, unknown>;

export type Setting = [path: string[], value: unknown];

/** How an editor is given another provider of models. */
export interface Provider {
  /** The route that it needs. */
  route: string;
  /** Where its settings are, if not with its MCP servers. */
  file?(): string;
  /** `command` starts the local relay at `url`, and prints its token. */
  settings(relay: { url: string; model: string; command: string[] }): Setting[];
  /** The setting that names a file of certificates to trust. With it, the local relay speaks TLS. */
  certificates?: [section: string, variable: string];
  /** Environment variables that win over those settings. */
  overriddenBy?: string[];
}

export interface Editor {
  title: string;
  /** The user's own config. */
  file(): string;
  /** The config of one project, from that project's folder. */
  projectFile?(): string;
  /** Its config is TOML, not JSON with comments. */
  toml?: true;
  /** The key that holds the servers. */
  key: string;
  entry(command: string, args: string[]): Entry;
  /** Settings of a new entry, which the user may change. */
  defaults?: Entry;
  /** What its user should know after connecting an entry of this name. */
  notes?(name: string): string[];
  provider?: Provider;
}

const { env } = process;
const inHome = (...names: string[]): string => path.join(os.homedir(), ...names);
const xdg = (): string => env.XDG_CONFIG_HOME || inHome(".config");

/** Where desktop programs keep their settings. */
function settings(...names: string[]): string {
  if (process.platform === "darwin") return inHome("Library", "Application Support", ...names);
  return path.join(process.platform === "win32" ? env.APPDATA || inHome("AppData", "Roaming") : xdg(), ...names);
}

function zedSettings(): string {
  if (process.platform === "darwin") return inHome(".config", "zed", "settings.json");
  return settings(process.platform === "win32" ? "Zed" : "zed", "settings.json");
}

/** The Microsoft Store's build sees a Roaming folder of its own, inside its package. */
function claudeDesktopFolder(): string {
  const packages = path.join(env.LOCALAPPDATA || inHome("AppData", "Local"), "Packages");
  const store = process.platform === "win32" && namesIn(packages).find((name) => name.startsWith("Claude_"));
  return store ? path.join(packages, store, "LocalCache", "Roaming", "Claude") : settings("Claude");
}

const shellLine = (words: string[]): string =>
  words.map((word) => (process.platform === "win32" ? `"${word}"` : quoted(word))).join(" ");

const headless = (line: string): string[] => ["To run it headless, with approvals left to the grant:", `  ${line}`];

const opencodeIn = (folder: string): string =>
  path.join(folder, fs.existsSync(path.join(folder, "opencode.jsonc")) ? "opencode.jsonc" : "opencode.json");

const plain = (command: string, args: string[]): Entry => ({ command, args });
const stdio = (command: string, args: string[]): Entry => ({ type: "stdio", command, args });

export const EDITORS: Record<string, Editor> = {
  "claude-code": {
    title: "Claude Code",
    file: () => path.join(env.CLAUDE_CONFIG_DIR || os.homedir(), ".claude.json"),
    projectFile: () => ".mcp.json",
    key: "mcpServers",
    entry: stdio,
    notes: (name) => [
      "Claude Code asks before it uses a tool, and refuses when it cannot ask.",
      ...headless(`claude -p "PROMPT" --allowedTools mcp__${name}`),
    ],
    provider: {
      route: "/v1/messages",
      file: () => path.join(env.CLAUDE_CONFIG_DIR || inHome(".claude"), "settings.json"),
      settings: ({ url, model, command }) => [
        [["model"], model],
        [["apiKeyHelper"], shellLine(command)],
        [["env", "ANTHROPIC_BASE_URL"], url],
        // It asks for these by itself, for titles, summaries and subagents.
        ...["HAIKU", "SONNET", "OPUS"].map((size): Setting => [["env", `ANTHROPIC_DEFAULT_${size}_MODEL`], model]),
      ],
      certificates: ["env", "NODE_EXTRA_CA_CERTS"],
      overriddenBy: [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_MODEL",
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_VERTEX",
      ],
    },
  },
  "claude-desktop": {
    title: "Claude Desktop",
    file: () => path.join(claudeDesktopFolder(), "claude_desktop_config.json"),
    key: "mcpServers",
    entry: plain,
  },
  vscode: {
    title: "VS Code",
    file: () => settings("Code", "User", "mcp.json"),
    projectFile: () => ".vscode/mcp.json",
    key: "servers",
    entry: stdio,
  },
  cursor: {
    title: "Cursor",
    file: () => inHome(".cursor", "mcp.json"),
    projectFile: () => ".cursor/mcp.json",
    key: "mcpServers",
    entry: stdio,
  },
  codex: {
    title: "Codex",
    file: () => path.join(env.CODEX_HOME || inHome(".codex"), "config.toml"),
    projectFile: () => ".codex/config.toml",
    toml: true,
    key: "mcp_servers",
    entry: plain,
    // Codex gives any other server one second, and then begins its turn without that server's tools.
    defaults: { required: true },
    notes: (name) => [
      'Codex asks before each change, so `codex exec` makes none unless the entry has: default_tools_approval_mode = "approve"',
      ...headless(
        `codex exec --skip-git-repo-check -c mcp_servers.${name}.default_tools_approval_mode=approve "PROMPT"`,
      ),
    ],
    provider: {
      route: "/v1/responses",
      settings: ({ url, model, command: [command, ...args] }) => [
        [["model"], model],
        [["model_provider"], "postern"],
        // Otherwise every query offers the provider's search, a way out, and a caller whose network closes gets no answer.
        [["web_search"], "disabled"],
        [
          ["model_providers", "postern"],
          { name: "postern", base_url: `${url}/v1`, auth: { command, args, timeout_ms: 30_000 } },
        ],
      ],
    },
  },
  gemini: {
    title: "Gemini CLI",
    file: () => path.join(env.GEMINI_CLI_HOME || os.homedir(), ".gemini", "settings.json"),
    projectFile: () => ".gemini/settings.json",
    key: "mcpServers",
    entry: plain,
    notes: (name) => [
      "Gemini CLI starts a server only in a folder that you trust. When it cannot ask, it hides each tool that is not " +
        "allowed, and it hides postern's web_fetch unless its own is allowed too.",
      ...headless(
        `GEMINI_CLI_TRUST_WORKSPACE=true gemini -p "PROMPT" --allowed-mcp-server-names ${name} --allowed-tools web_fetch`,
      ),
    ],
  },
  zed: {
    title: "Zed",
    file: zedSettings,
    projectFile: () => ".zed/settings.json",
    key: "context_servers",
    entry: plain,
  },
  opencode: {
    title: "opencode",
    file: () => opencodeIn(path.join(xdg(), "opencode")),
    projectFile: () => opencodeIn("."),
    key: "mcp",
    entry: (command, args) => ({ type: "local", command: [command, ...args] }),
    notes: () => headless('opencode run "PROMPT"'),
  },
};
