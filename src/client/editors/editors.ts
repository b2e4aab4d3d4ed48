// Where each editor keeps its MCP servers, and what an entry looks like there.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

export type Entry = Record<string, unknown>;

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
  /** What its user should know after connecting. */
  note?: string;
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
  },
  "claude-desktop": {
    title: "Claude Desktop",
    file: () => settings("Claude", "claude_desktop_config.json"),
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
    note: 'Codex asks before each change, so `codex exec` makes none. To leave that to the grant, add to the entry: default_tools_approval_mode = "approve"',
  },
  gemini: {
    title: "Gemini CLI",
    file: () => inHome(".gemini", "settings.json"),
    projectFile: () => ".gemini/settings.json",
    key: "mcpServers",
    entry: plain,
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
  },
};
