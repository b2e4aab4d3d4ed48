// Real editors, with a fresh HOME, in a network namespace that has nothing but loopback.
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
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

const model = start(
  [
    ...["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"],
    ...[process.execPath, beside("editor-model.mjs")],
  ],
  { stdio: ["ignore", "pipe", "inherit"] },
);
const modelUrl = `http://127.0.0.1:${Number(await once(model.stdout, "data"))}/v1`;
const inside = ["nsenter", `--target=${model.pid}`, "--user", "--net", "--preserve-credentials"];
const device = await (await Device.create()).serve({}, { wrapper: inside });

const EDITORS = {
  codex: {
    program: ".bin/codex",
    config: {
      ".codex/config.toml": `model = "scripted" # mine\nmodel_provider = "here"\n\n[model_providers.here]\nname = "here"\nbase_url = "${modelUrl}"\n`,
    },
    // Nobody is there to answer Codex's own prompt before an edit.
    args: [
      "exec",
      "--skip-git-repo-check",
      "-c",
      'mcp_servers.postern-gateway.default_tools_approval_mode="approve"',
      "Check the note.",
    ],
  },
  opencode: {
    // Its makers' binary, which their opencode-ai package would pick with an install script.
    program: `opencode-linux-${process.arch === "x64" ? "x64-baseline" : process.arch}/bin/opencode`,
    config: {
      ".config/opencode/opencode.jsonc": `// mine\n${JSON.stringify({
        model: "here/scripted",
        provider: {
          here: { npm: "@ai-sdk/openai-compatible", options: { baseURL: modelUrl }, models: { scripted: {} } },
        },
      })}`,
    },
    args: ["run", "Check the note."],
  },
};

test.each(Object.keys(EDITORS))(
  "%s, configured by connect, reads and edits a file on the device",
  async (name) => {
    const serial = `serial ${randomInt(1e9)}`;
    const work = folder({ "notes.txt": `The pump has ${serial}.\n` });
    const laptop = await device.paired(name, "--role", "coder", "--write", work);
    laptop.env.HOME = folder(EDITORS[name].config);
    await laptop.ok("connect", name, "--peer", "gateway");

    const editor = start(
      [...inside, beside(`../programs/node_modules/${EDITORS[name].program}`), ...EDITORS[name].args],
      {
        cwd: folder(),
        env: laptop.env,
        stdio: ["ignore", "pipe", "pipe"],
      },
    );
    const [stdout, stderr, [code]] = await Promise.all([
      text(editor.stdout),
      text(editor.stderr),
      once(editor, "exit"),
    ]);
    expect([code, stdout], stderr).toEqual([0, expect.stringContaining("Finished")]);
    expect(fs.readFileSync(`${work}/notes.txt`, "utf8"), stdout + stderr).toBe(`The pump has ${serial}, checked.\n`);
    const calls = (await device.journal()).filter(({ kind, caller }) => kind === "call" && caller === name);
    expect(calls.map(({ tool }) => tool)).toEqual(expect.arrayContaining(["file_read", "file_edit"]));
  },
  180_000,
);
