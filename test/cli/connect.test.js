import fs from "node:fs";
import path from "node:path";
import { parse as parseToml } from "@decimalturn/toml-patch";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { parse as parseJsonc } from "jsonc-parser";
import { expect, test } from "vitest";
import { atEnd, BUNDLE, Device, expectDenied, folder, handy } from "../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n", "src/a.c": "int a;\n" });
const device = await Device.serving();
const laptop = await device.paired("laptop", "--role", "coder", "--write", work);
const args = [BUNDLE, "mcp", "gateway", "--home", laptop.home];
const entry = { command: process.execPath, args };
const NAME = "postern-gateway";

const read = (file) => fs.readFileSync(file, "utf8");
const valuesIn = (file) => (file.endsWith(".toml") ? parseToml : parseJsonc)(read(file).replace("\uFEFF", ""));
const connect = (editor, flags, options) => laptop.run(["connect", editor, "--peer", "gateway", ...flags], options);

/** Starts an entry as an editor on a desktop would: with no PATH that holds Node. */
async function started({ command, args }) {
  const client = new Client({ name: "editor", version: "1" });
  await client.connect(
    new StdioClientTransport({ command, args, env: { PATH: "/nowhere" }, cwd: "/", stderr: "ignore" }),
  );
  atEnd(() => client.close());
  return async (name, args) => handy(await client.callTool({ name, arguments: args }));
}

test.each([
  ["claude-code", ".claude.json", "mcpServers", { type: "stdio", ...entry }],
  ["claude-desktop", ".config/Claude/claude_desktop_config.json", "mcpServers", entry],
  ["vscode", ".config/Code/User/mcp.json", "servers", { type: "stdio", ...entry }],
  ["cursor", ".cursor/mcp.json", "mcpServers", { type: "stdio", ...entry }],
  ["codex", ".codex/config.toml", "mcp_servers", { ...entry, required: true }],
  ["gemini", ".gemini/settings.json", "mcpServers", entry],
  ["zed", ".config/zed/settings.json", "context_servers", entry],
  ["opencode", ".config/opencode/opencode.json", "mcp", { type: "local", command: [process.execPath, ...args] }],
])("%s gets its entry in %s", async (editor, file, key, expected) => {
  const HOME = folder();
  const { stdout } = await connect(editor, ["--print"], { env: { HOME } });
  expect(fs.readdirSync(HOME)).toEqual([]);
  await connect(editor, [], { env: { HOME } });
  expect(valuesIn(path.join(HOME, file))).toMatchObject({ [key]: { [NAME]: expected } });
  expect(read(path.join(HOME, file))).toBe(stdout);
});

test("gemini follows GEMINI_CLI_HOME", async () => {
  const env = { HOME: folder(), GEMINI_CLI_HOME: folder() };
  await connect("gemini", [], { env });
  expect(read(`${env.GEMINI_CLI_HOME}/.gemini/settings.json`)).toContain(NAME);
});

const STORE = "Local/Packages/Claude_abc123";
const [OWN, SHARED] = [`${STORE}/LocalCache/Roaming`, "Roaming"].map((at) => `${at}/Claude/claude_desktop_config.json`);
test.each([
  [[OWN, SHARED], OWN],
  [[`${STORE}/Settings/settings.dat`], OWN],
  [[`${STORE}/Settings/settings.dat`, SHARED], OWN],
  [["Local/Packages/Other_abc123/file"], SHARED],
])("on Windows with %j, claude-desktop keeps it in %s", async (present, file) => {
  const files = Object.fromEntries(present.map((name) => [name, "{}"]));
  const HOME = folder({ ...files, "as.cjs": 'Object.defineProperty(process, "platform", { value: "win32" })' });
  const env = {
    HOME,
    APPDATA: `${HOME}/Roaming`,
    LOCALAPPDATA: `${HOME}/Local`,
    NODE_OPTIONS: `--require ${HOME}/as.cjs`,
  };
  await connect("claude-desktop", [], { env });
  expect(read(path.join(HOME, file))).toContain(NAME);
});

test.each([
  ["darwin", "claude-desktop", "Library/Application Support/Claude/claude_desktop_config.json"],
  ["darwin", "zed", ".config/zed/settings.json"],
  ["win32", "vscode", "Roaming/Code/User/mcp.json"],
  ["win32", "zed", "Roaming/Zed/settings.json"],
])("on %s, %s keeps it in %s", async (platform, editor, file) => {
  const HOME = folder({ "as.cjs": `Object.defineProperty(process, "platform", { value: "${platform}" })` });
  await connect(editor, [], { env: { HOME, APPDATA: `${HOME}/Roaming`, NODE_OPTIONS: `--require ${HOME}/as.cjs` } });
  expect(read(path.join(HOME, file))).toContain(NAME);
});

test.each([
  [
    "a.json",
    '\uFEFF// top\r\n{\r\n\t"x":   [1,2,], /* é */\r\n\t"servers": { // mine\r\n\t\t"a": {"command":"b"}, // why\r\n\t},\r\n}',
  ],
  ["a.json", '{"servers":{"a":{"command":"b"}},"big":12345678901234567890}'],
  ["a.json", '{\n    "servers": {\n        // none yet\n    }\n}\n'],
  ["a.toml", '\uFEFF# top\r\nmodel   = "x" # é\nn = 1.0\r\n\r\n[mcp_servers.a]\r\ncommand = "b"\r\n# the end\r\n'],
  ["a.toml", 'mcp_servers = { a = {command="x"} } # inline\n'],
  ["a.toml", 'notes = """\n[mcp_servers.other]\n"""\n'],
  ["a.toml", ""],
  ["a.toml", "a = 1 # no line break"],
])("adding to %s %j and removing again gives the same bytes", async (name, before) => {
  const file = path.join(folder({ [name]: before }), name);
  const [editor, key] = name.endsWith("toml") ? ["codex", "mcp_servers"] : ["vscode", "servers"];
  await connect(editor, ["--file", file]);
  expect(valuesIn(file)[key][NAME]).toMatchObject(entry);
  await connect(editor, ["--file", file, "--remove"]);
  expect(read(file)).toBe(before);
});

test.each(["", "// only a comment", "{}", '{"theme":"dark"}'])("%j gains the key that it lacks", async (before) => {
  const file = `${folder({ a: before })}/a`;
  await connect("zed", ["--file", file]);
  expect(valuesIn(file)).toEqual({ ...parseJsonc(before), context_servers: { [NAME]: entry } });
});

test.each([
  [
    "a.json",
    `{"servers": {"a": 1, // one\n "${NAME}": {"command": "postern", "args": ["mcp", "x"], "timeout": 9 /* slow */}}}`,
    '{"servers": {"a": 1 // one\n }}',
  ],
  [
    "a.toml",
    `# above\n[mcp_servers."${NAME}"]\ncommand = "postern"\n\nargs = [\n  "mcp",\n]\ntimeout = 9 # slow\n[mcp_servers.${NAME}.env]\nA = "b"\n\n# below\n[z]\n`,
    "# above\n\n# below\n[z]\n",
  ],
])("an entry that is in %s already keeps what the user added, and goes alone", async (name, before, after) => {
  const file = path.join(folder({ [name]: before }), name);
  const [editor, key] = name.endsWith("toml") ? ["codex", "mcp_servers"] : ["vscode", "servers"];
  expect((await connect(editor, ["--file", file])).stdout).toContain("Updated");
  expect([valuesIn(file)[key][NAME], read(file)]).toMatchObject([
    { ...entry, timeout: 9 },
    expect.stringContaining("slow"),
  ]);
  await connect(editor, ["--file", file, "--remove"]);
  expect(read(file)).toBe(after);
});

test("connecting again says so if that drops a narrowing", async () => {
  const flags = ["--file", `${folder()}/mcp.json`];
  for (const _ of [1, 2]) expect((await connect("vscode", [...flags, "--mode", "plan"])).stderr).toBe("");
  expect((await connect("vscode", flags)).stderr).toContain("no longer has --mode");
});

test("a link stays a link, and the file keeps its mode", async () => {
  const cwd = folder({ "dotfiles/mcp.json": "{}" });
  fs.chmodSync(`${cwd}/dotfiles/mcp.json`, 0o664);
  fs.symlinkSync("dotfiles/mcp.json", `${cwd}/.mcp.json`);
  await connect("claude-code", ["--project"], { cwd });
  expect([fs.readlinkSync(`${cwd}/.mcp.json`), fs.statSync(`${cwd}/.mcp.json`).mode & 0o777]).toEqual([
    "dotfiles/mcp.json",
    0o664,
  ]);
  expect(read(`${cwd}/dotfiles/mcp.json`)).toContain(NAME);
});

test.each([
  ["a.json", '{\n"servers": {"a" 1}}', /line 2: colon expected/],
  ["a.json", '{"servers": []}', /should hold servers by name/],
  ["a.json", Buffer.from("\uFEFF{}", "utf16le"), /not UTF-8/],
  ["a.json", `{"servers": {"${NAME}": {"url": "x"}}}`, /does not run postern/],
  ["a.toml", "a = 1\nb = \n", /line \d.*TOML/],
])("%s %j is left alone, with the cause", async (name, before, cause) => {
  const file = path.join(folder({ [name]: before }), name);
  expect(await connect(name.endsWith("toml") ? "codex" : "vscode", ["--file", file])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(cause),
  });
  expect(fs.readFileSync(file)).toEqual(Buffer.from(before));
});

test("flags narrow what the editor may do at the peer", async () => {
  const { stdout } = await connect("cursor", ["--print", "--role", "reader", "--read", "src", "--limits", "time_s=5"]);
  const call = await started(JSON.parse(stdout).mcpServers[NAME]);
  expect((await call("file_read", { path: `${work}/src/a.c` })).text).toContain("int a;");
  expectDenied(await call("file_read", { path: `${work}/notes.txt` }), "scope");
  expectDenied(await call("file_write", { path: "b.c", content: "" }), "scope");
});

test.each([
  [["codex"], "Did you mean: postern connect codex --peer gateway"],
  [["codx"], "Did you mean codex?"],
  [["codex", "--peer", "nobody"], "pinned: gateway"],
  [["codex", "--peer", "gateway", "--mode", "wild"], "--mode"],
  [["codex", "--role", "boss"], "no role"],
  [["claude-desktop", "--peer", "gateway", "--project"], "no config for a project"],
])("connect %j says what to do, and makes nothing", async (flags, advice) => {
  expect(await laptop.run(["connect", ...flags])).toMatchObject({ code: 2, stderr: expect.stringContaining(advice) });
  expect([fs.readdirSync(laptop.env.HOME), fs.existsSync(`${laptop.home}/editors/codex`)]).toEqual([[], false]);
});

test("an editor on the device gets a key and a grant of its own, with a warning, until it is removed", async () => {
  const { stderr } = await device.run(["connect", "gemini", "--role", "reader", "--read", "."], { cwd: work });
  expect(stderr).toMatch(/shell of its own.*is the operator.*another user/);
  await device.ok("connect", "gemini");
  const file = `${device.env.HOME}/.gemini/settings.json`;
  const call = await started(valuesIn(file).mcpServers.postern);
  expect((await call("file_read", { path: "notes.txt" })).text).toContain("a plain note");
  expect((await call("file_write", { path: "x", content: "" })).text).toContain("postern grant gemini --add");

  expect((await device.run(["connect", "gemini", "--remove", "--name", "typo"])).code).toBe(2);
  await device.ok("connect", "gemini", "--name", "second");
  await device.ok("connect", "gemini", "--remove", "--name", "second");
  expect((await call("whoami", {})).isError).toBeFalsy();

  await device.ok("connect", "gemini", "--remove");
  expect(valuesIn(file)).toEqual({ mcpServers: {} });
  expect([(await call("whoami", {})).isError, await device.ok("peer", "list")]).toEqual([
    true,
    expect.not.stringContaining("gemini"),
  ]);
});

test("the local folder of an editor on the device has the device's labels", async () => {
  const app = folder({ "customers/q3.csv": "card 4111", "plain.txt": "plain" });
  const own = await Device.serving({ labels: [{ path: `${app}/customers`, level: "confidential" }] });
  await own.ok("connect", "gemini", "--role", "coder", "--write", app, "--local", app);
  const call = await started(valuesIn(`${own.env.HOME}/.gemini/settings.json`).mcpServers.postern);
  expect((await call("upload", { local: "plain.txt", remote: "copy.txt" })).isError).toBe(false);
  const { text } = await call("upload", { local: "customers/q3.csv", remote: "washed.csv" });
  expect([text, fs.existsSync(`${app}/washed.csv`)]).toEqual([expect.stringContaining("labelled confidential"), false]);
});
