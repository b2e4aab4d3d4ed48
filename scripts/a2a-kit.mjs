// Runs the A2A compatibility kit against the built postern, through a signing proxy.
// usage: node scripts/a2a-kit.mjs KIT_FOLDER [--model] [KIT_ARGUMENTS]
// The `python3` on the PATH needs the kit's dependencies. With --model, a scripted model answers goals in plain text.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { cleanUp, folder, scriptedModel } from "../test/rig/scratch.js";

const root = path.dirname(import.meta.dirname);
const [first, ...rest] = process.argv.slice(2);

// The kit listens on every interface, so all of this runs in a network namespace that has only loopback.
if (first !== "--inside") {
  if (!fs.existsSync(`${first}/run_tck.py`)) throw new Error("Give the folder of a checkout of a2aproject/a2a-tck.");
  const inside = [
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
    process.execPath,
    import.meta.filename,
    "--inside",
  ];
  const { status } = spawnSync("unshare", ["--map-root-user", "--net", ...inside, first, ...rest], {
    stdio: "inherit",
  });
  process.exit(status ?? 1);
}

const [kit, ...flags] = rest;
const env = { PATH: process.env.PATH, HOME: folder() };
const bundle = `${root}/build/postern.mjs`;
const postern = (args, input) => execFileSync(process.execPath, [bundle, ...args], { env, input, encoding: "utf8" });
const start = (...args) => spawn(process.execPath, args, { env, stdio: ["pipe", "pipe", "inherit"] });
const children = [];

try {
  const proxy = start(`${root}/test/connectors/signing-proxy.mjs`);
  children.push(proxy);
  const { port, jwk } = JSON.parse(await once(proxy.stdout, "data"));
  const publicUrl = `http://127.0.0.1:${port}`;
  const models = flags.includes("--model") ? { scripted: { url: (await scriptedModel("Done.")).url } } : {};
  postern(["init"]);
  fs.writeFileSync(`${env.HOME}/.postern/config/postern.jsonc`, JSON.stringify({ publicUrl, models }));
  postern(["peer", "add", "kit", "--key", "-"], JSON.stringify(jwk));
  postern([
    "grant",
    "kit",
    "--role",
    "coder",
    "--write",
    folder(),
    ...(models.scripted ? ["--models", "scripted"] : []),
  ]);
  proxy.stdin.end(JSON.stringify({ url: "http://127.0.0.1:7717", kid: JSON.parse(postern(["id"])).kid }));
  const service = start(bundle, "serve");
  children.push(service);
  await once(service.stdout, "data");

  const args = [
    "run_tck.py",
    "--sut-host",
    publicUrl,
    "--transport",
    "jsonrpc",
    ...flags.filter((flag) => flag !== "--model"),
  ];
  [process.exitCode] = await once(spawn("python3", args, { cwd: kit, env, stdio: "inherit" }), "exit");
} finally {
  await Promise.all(children.map((child) => child.kill() && once(child, "exit")));
  await cleanUp();
}
