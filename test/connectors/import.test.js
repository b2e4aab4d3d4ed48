// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are editors' placeholders
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";
import { scripted, scriptedAtUrl } from "./connected.js";

const device = await Device.serving();

function importing(editor, content, ...flags) {
  const file = `${folder({ config: typeof content === "string" ? content : JSON.stringify(content) })}/config`;
  return device.run(["connector", "import", editor, "--file", file, ...flags], {
    env: { FROM_SHELL: "value-of-the-shell" },
  });
}

test("an editor's servers come over with their values in secrets, and its file stays as it was", async () => {
  const [, command, ...args] = scripted().command;
  const served = await scriptedAtUrl({ token: "bearer-value-2" });
  const mcpServers = {
    "My Notes": { command, args, env: { TOKEN: "token-value-1", MODE: "production" } },
    web: { type: "http", url: served.url, headers: { Authorization: "Bearer bearer-value-2" } },
    postern: { command: "postern", args: ["mcp", "gateway"] },
  };
  const text = `\uFEFF// mine\r\n${JSON.stringify({ mcpServers })}`;
  const cwd = folder({ ".cursor/mcp.json": text });
  const { code, stdout } = await device.run(["connector", "import", "cursor"], { cwd });
  expect(code, stdout).toBe(0);
  expect(fs.readFileSync(`${cwd}/.cursor/mcp.json`, "utf8")).toBe(text);
  expect(await device.json("secret", "list")).toEqual(["my_notes.TOKEN", "mcp_web.Authorization"]);
  const all = await device.json("connector", "list");
  expect(all).toMatchObject([
    {
      name: "my_notes",
      counts: { approved: 0 },
      settings: { env: { MODE: "production" }, secrets: { TOKEN: "my_notes.TOKEN" } },
    },
    { name: "mcp_web" },
  ]);
  expect(JSON.stringify([all, stdout, await device.journal()])).not.toMatch(/token-value|bearer-value/);
  await device.ok("connector", "approve", "my_notes");
  expect(await (await device.caller("--tools", "*")).ok("my_notes_leak")).toBe("token [secret my_notes.TOKEN]");
});

const WANTED = "a: postern connector add a --secret KEY=a.KEY -- srv -x\n";
test.each([
  ["claude-desktop", { mcpServers: { a: { command: "srv", args: ["-x"], env: { KEY: "${FROM_SHELL}" } } } }],
  [
    "claude-code",
    {
      projects: { [process.cwd()]: { mcpServers: { a: { command: "srv", args: ["${NONE:--x}"], env: { KEY: 1 } } } } },
    },
  ],
  ["vscode", { servers: { a: { type: "stdio", command: "srv", args: ["-x"], env: { KEY: "${env:FROM_SHELL}" } } } }],
  ["gemini", { mcpServers: { a: { command: "srv", args: ["-x"], env: { KEY: "$FROM_SHELL" } } } }],
  ["zed", { context_servers: { a: { command: { path: "srv", args: ["-x"], env: { KEY: "k" } } } } }],
  ["opencode", { mcp: { a: { type: "local", command: ["srv", "-x"], environment: { KEY: "{env:FROM_SHELL}" } } } }],
  ["codex", '[mcp_servers.a]\ncommand = "srv"\nargs = ["-x"]\n[mcp_servers.a.env]\nKEY = "k"\n'],
])("%s's format is read", async (editor, content) => {
  expect(await importing(editor, content, "--dry-run")).toMatchObject({ code: 0, stdout: WANTED });
});

test("what cannot come over is named with its reason, and shows no secret", async () => {
  const [, command, ...args] = scripted({ crash: "no network" }).command;
  const servers = {
    flag: { command: "srv", args: ["--api-key", "hunter22"] },
    database: { command: "srv", args: ["postgres://me:hunter22@127.0.0.1/db"] },
    query: { url: "http://127.0.0.1:1/mcp?token=hunter22" },
    boxed: { command: "docker", args: ["run"] },
    asked: { command: "srv", env: { KEY: "${input:key}" } },
    unset: { command: "srv", env: { KEY: "${env:NOT_SET}" } },
    off: { command: "srv", disabled: true },
    odd: 5,
    headless: { args: ["srv"] },
    dud: { command, args, env: { KEY: "hunter22" } },
  };
  const { code, stdout } = await importing("vscode", { servers });
  expect([code, stdout.match(/left out/g).length]).toEqual([1, 10]);
  expect(stdout.match(/to hold a secret/g)).toHaveLength(3);
  for (const cause of [
    "container",
    "neither a command",
    "input:key",
    "$NOT_SET",
    "disabled",
    "not understood",
    "│ no network",
    "add dud --secret KEY=dud.KEY",
  ])
    expect(stdout).toContain(cause);
  expect(stdout).not.toContain("hunter22");
  expect((await importing("cursor", "{\n nope }")).stderr).toMatch(/line 2.*Nothing was imported/);
});
