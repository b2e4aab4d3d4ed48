import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { tinyModel } from "./tiny-model.js";

const PREFIX = fileURLToPath(new URL("../programs/conda", import.meta.url));

/** The machine's own llama-server, else conda-forge's, which is installed on first use. */
function program() {
  if (!spawnSync("llama-server", ["--version"]).error) return "llama-server";
  const installed = `${PREFIX}/bin/llama-server`;
  if (!fs.existsSync(installed))
    spawnSync("micromamba", ["create", "-yq", "-p", PREFIX, "-c", "conda-forge", "llama.cpp=*=cpu*"], {
      stdio: "inherit",
    });
  if (!fs.existsSync(installed)) throw new Error("This needs llama-server or micromamba on the PATH.");
  return installed;
}

/** Serves the tiny model on loopback, with its file in `folder`. It answers with the letter z. */
export async function llamaServer(folder, width) {
  fs.writeFileSync(`${folder}/tiny.gguf`, tinyModel("z", width));
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const flags = [
    "-m",
    `${folder}/tiny.gguf`,
    "--host",
    "127.0.0.1",
    "--port",
    port,
    "-c",
    2048,
    "-t",
    1,
    "-np",
    1,
    "--jinja",
    "--chat-template-file",
    fileURLToPath(new URL("template.jinja", import.meta.url)),
  ];
  const child = spawn(program(), flags.map(String), { stdio: "ignore" });
  const origin = `http://127.0.0.1:${port}`;
  while (!(await fetch(`${origin}/health`).catch(() => {}))?.ok) {
    if (child.exitCode !== null || child.signalCode) throw new Error("llama-server did not start.");
    await sleep(50);
  }
  return { url: `${origin}/v1`, stop: () => child.kill("SIGKILL") };
}
