// Real editors, with a fresh HOME, in a network namespace that has nothing but loopback.
import { spawn, spawnSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { atEnd, Device, folder } from "../rig/index.js";

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));

function start([program, ...args], options) {
  const child = spawn(program, args, options);
  atEnd(() => child.kill("SIGKILL"));
  return child;
}

const KEY = "provider-key-0123456789";
const model = start(
  [
    ...["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"],
    ...[process.execPath, beside("editor-model.mjs"), KEY],
  ],
  { stdio: ["ignore", "pipe", "inherit"] },
);
const origin = `http://127.0.0.1:${Number(await once(model.stdout, "data"))}`;
const inside = ["nsenter", `--target=${model.pid}`, "--user", "--net", "--preserve-credentials"];
const device = await Device.create({ models: { cloud: { url: `${origin}/v1`, secret: "key" } } });
await device.run(["secret", "set", "key"], { input: KEY });
await device.serve({}, { wrapper: inside });

// The makers' own binaries, which their main packages would pick with an install script.
const bin = folder();
for (const program of [
  ".bin/codex",
  ".bin/gemini",
  `@anthropic-ai/claude-code-linux-${process.arch}/claude`,
  `opencode-linux-${process.arch === "x64" ? "x64-baseline" : process.arch}/bin/opencode`,
])
  fs.symlinkSync(beside(`../programs/node_modules/${program}`), `${bin}/${path.basename(program)}`);

/** Without --relay, an editor needs a model of its own. Nothing here is about postern's tools. */
const CASES = [
  { editor: "codex", flags: ["--relay"] },
  { editor: "claude-code", flags: ["--relay"] },
  {
    editor: "gemini",
    env: { GEMINI_API_KEY: KEY, GOOGLE_GEMINI_BASE_URL: origin, GEMINI_MODEL: "scripted" },
    files: { ".gemini/settings.json": '{"security":{"auth":{"selectedType":"gemini-api-key"}}}' },
  },
  {
    editor: "opencode",
    files: {
      ".config/opencode/opencode.jsonc": `// mine\n${JSON.stringify({
        model: "here/scripted",
        provider: {
          here: {
            npm: "@ai-sdk/openai-compatible",
            options: { baseURL: `${origin}/v1`, apiKey: KEY },
            models: { scripted: {} },
          },
        },
      })}`,
    },
  },
];

test.each(CASES)(
  "$editor, with what connect wrote and printed, reads and edits a file on the device",
  async ({ editor: name, flags = [], files, env }) => {
    const serial = `serial ${randomInt(1e9)}`;
    const work = folder({ "notes.txt": `The pump has ${serial}.\n` });
    const laptop = await device.paired(
      name,
      "--role",
      "coder",
      "--write",
      work,
      "--models",
      "cloud",
      "--hosts",
      "example.com",
    );
    const HOME = folder(files);
    const connected = await laptop.run(["connect", name, "--peer", "gateway", ...flags], {
      env: { HOME },
      wrapper: inside,
    });
    expect(connected.code, connected.stderr).toBe(0);

    const [line] = /(?<=^ {2}).*"PROMPT".*/m.exec(connected.stdout);
    const editor = start([...inside, "sh", "-c", `exec env ${line}`], {
      cwd: folder(),
      env: { HOME, PATH: `${bin}:${process.env.PATH}`, ...env },
      stdio: ["ignore", "pipe", "pipe"],
    });
    const [stdout, stderr, [code]] = await Promise.all([
      text(editor.stdout),
      text(editor.stderr),
      once(editor, "exit"),
    ]);
    expect([code, stdout], stderr).toEqual([0, expect.stringContaining("Finished with web_fetch at hand")]);
    expect(fs.readFileSync(`${work}/notes.txt`, "utf8"), stdout + stderr).toBe(`The pump has ${serial}, checked.\n`);
    const calls = (await device.journal()).filter(({ kind, caller }) => kind === "call" && caller === name);
    expect(calls.map(({ tool }) => tool)).toEqual(expect.arrayContaining(["file_read", "file_edit"]));
    if (!flags.includes("--relay")) return;
    expect(calls.filter(({ tool, unsigned }) => tool === "model_chat" && !unsigned).length).toBeGreaterThanOrEqual(3);
    expect(spawnSync("grep", ["-rq", KEY, HOME, laptop.home]).status).toBe(1);
  },
  180_000,
);
