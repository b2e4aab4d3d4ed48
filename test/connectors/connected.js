// Puts the scripted server behind a device, by command or by URL.
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { folder, server } from "../rig/index.js";
import { answer } from "./servers/scripted.mjs";

export { tool } from "./servers/scripted.mjs";

export const beside = (name) => fileURLToPath(new URL(name, import.meta.url));

/** A copy of the server in a folder of its own. `replan` changes what it does from its next message on. */
export function scripted(plan = {}, files = {}) {
  const dir = folder({ "scripted.mjs": fs.readFileSync(beside("servers/scripted.mjs")), ...files });
  const replan = (next) => fs.writeFileSync(`${dir}/plan.json`, JSON.stringify(next));
  replan(plan);
  return { dir, replan, command: ["--", "node", `${dir}/scripted.mjs`, `${dir}/plan.json`] };
}

/** Adds and approves a connector. `shown` is what `add` printed. */
export async function connected(device, name, plan, ...flags) {
  const script = scripted(plan);
  const shown = await device.ok("connector", "add", name, ...flags, ...script.command);
  await device.ok("connector", "approve", name);
  return { ...script, shown };
}

/** The same server over HTTP, with sessions. `forget` is a restart that loses them. */
export async function scriptedAtUrl(plan = {}) {
  const sessions = new Set();
  const served = await server(async (response, { method, headers, body }) => {
    if (plan.token && headers.authorization !== `Bearer ${plan.token}`) return response.writeHead(401).end();
    if (method !== "POST") return response.writeHead(405).end();
    const message = JSON.parse(body);
    const session = headers["mcp-session-id"] ?? (message.method === "initialize" && crypto.randomUUID());
    if (message.method === "initialize") sessions.add(session);
    if (!sessions.has(session)) return response.writeHead(session ? 404 : 400).end();
    response.writeHead(message.id === undefined ? 202 : 200, {
      "content-type": "text/event-stream",
      "mcp-session-id": session,
    });
    if (message.params?.name === "die") return response.write(": going\n\n", () => response.destroy());
    await answer(plan, message, (sent) => response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", ...sent })}\n\n`));
    response.end();
  });
  return { ...served, plan, forget: () => sessions.clear() };
}

/** The command lines of this machine's processes that hold a text. */
export const processesWith = (mark) =>
  fs
    .readdirSync("/proc")
    .filter(Number)
    .flatMap((pid) => {
      try {
        const line = fs.readFileSync(`/proc/${pid}/cmdline`, "utf8");
        return line.includes(mark) ? [line] : [];
      } catch {
        return [];
      }
    });

/** The fixtures' server as one file, so that its sandbox needs none of this project. */
export function fixturesCommand() {
  const outfile = `${folder()}/fixtures.mjs`;
  buildSync({ entryPoints: [beside("servers/fixtures.mjs")], outfile, bundle: true, platform: "node", format: "esm" });
  return ["--", "node", outfile];
}
