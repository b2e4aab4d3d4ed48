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

async function dryRun(entry) {
  const file = `${folder({ config: JSON.stringify({ mcpServers: { a: entry } }) })}/config`;
  return (await device.run(["connector", "import", "cursor", "--file", file, "--dry-run"])).stdout;
}

test("only credentials become secrets", async () => {
  const plain = {
    ...{ REGION: "eu-west-1", API_URL: "https://api.example.com/v1?format=json", MODEL: "gpt-4o-mini-2024-07-18" },
    ...{ MAX_TOKENS: "4000", AUTH_MODE: "device-code", GIT_AUTHOR: "Ada Lovelace", KEYBOARD: "de-latin1" },
    ...{ TENANT_ID: "3f2b8c1e-5a4d-4e6f-9a7b-0c1d2e3f4a5b", GOOGLE_APPLICATION_CREDENTIALS: "/etc/app/sa.json" },
    ...{ TOKEN_URL: "https://login.example.com/token", USE_AUTH: "true", EMAIL: "ada@example.com" },
  };
  const secret = {
    ...{ PGPASSWORD: "swordfish", apiKey: "abcdef", DB: "postgres://me:hunter22@db/x", GITHUB_PAT: "abcdef" },
    ...{ HEADERS: '{"Authorization":"Bearer abcdef"}', CONNECTION: "Server=db;Pwd=abcdef", DB_PASS: "123456" },
    ...{ HOOK: "https://hooks.example.com/T1/aB3dE5gH7jK9mN1pQ3sT5vX7", MAPS: "0123456789abcdef0123456789abcdef" },
  };
  const shown = await dryRun({ command: "srv", env: { ...plain, ...secret, UNSET: null } });
  const named = (flag) => [...shown.matchAll(new RegExp(`${flag} '?(\\w+)=`, "g"))].map(([, name]) => name);
  expect([named("--env"), named("--secret")]).toEqual([Object.keys(plain), Object.keys(secret)]);
});

test.each([
  [true, "--config", '{"apiToken":"x"}'],
  [true, '--config={"db": {"password": "x"}}'],
  [true, "--header", "X-Api-Key: x"],
  [true, "-c", "API_TOKEN=x srv"],
  [true, "ghp_abcdefghijklmnop"],
  [false, "--max-tokens", "4000"],
  [false, "--config", '{"maxTokens":4000,"auth":{"type":"none"}}'],
  [false, "--no-auth", "serve", "--token-file", "token.txt", "--auth", "oauth", "--keyspace", "shop"],
  [false, "git+https://example.com/srv@0123456789abcdef0123456789abcdef01234567"],
])("left out for a secret, %s: %s", async (holds, ...args) => {
  expect(await dryRun({ command: "srv", args })).toContain(holds ? "seem to hold a secret" : "connector add a --");
});

test("a placeholder for the server's own secret stays, and an envFile is read", async () => {
  const envFile = `${folder({ ".env": "# mine\nAUTH_HEADER='Bearer abcdef'\nREGION=eu-west-1\n" })}/.env`;
  expect(await dryRun({ command: "srv", args: ["--header", "Authorization:${AUTH_HEADER}"], envFile })).toBe(
    "a: postern connector add a --env REGION=eu-west-1 --secret AUTH_HEADER=a.AUTH_HEADER -- srv --header 'Authorization:${AUTH_HEADER}'\n",
  );
});

test("paths are relative to the server's cwd, and ~ is the user's home", async () => {
  const { dir } = scripted({}, { "bin/serve": "#!/bin/sh\nexec node scripted.mjs plan.json\n" });
  fs.chmodSync(`${dir}/bin/serve`, 0o755);
  const HOME = folder({ "notes/a.txt": "a note" });
  const mcpServers = {
    rel: { command: "./bin/serve", args: ["--root=~/notes"], cwd: dir },
    script: { command: "node", args: ["scripted.mjs", "./plan.json", "~/notes"], cwd: dir },
  };
  const cwd = folder({ ".cursor/mcp.json": JSON.stringify({ mcpServers }), "scripted.mjs": "process.exit(9)" });
  const { code, stdout } = await device.run(["connector", "import", "cursor"], { cwd, env: { HOME } });
  expect(code, stdout).toBe(0);
  for (const name of Object.keys(mcpServers)) {
    await device.ok("connector", "approve", name);
    const caller = await device.caller("--tools", `${name}_*`);
    expect(await caller.ok(`${name}_cat`, { path: `${HOME}/notes/a.txt` })).toBe("a note");
  }
});
