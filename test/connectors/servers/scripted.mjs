// An MCP server of the old protocol, written without the SDK so that it can misbehave. Its plan is a JSON file.
import { spawn } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import { createInterface } from "node:readline";

const text = (said) => ({ content: [{ type: "text", text: String(said) }] });
const run = crypto.randomUUID();
const cancelled = [];
let held = [];

const TOOLS = {
  echo: (args) => text(args.text),
  run: () => text(run),
  die: () => process.exit(7),
  big: () => text("x".repeat(20_000_000)),
  fail: ({ text }) => Promise.reject(new Error(text)),
  raw: ({ result }) => result,
  cat: ({ path }) => text(fs.readFileSync(path, "utf8")),
  put: ({ path }) => text(fs.writeFileSync(path, "put") ?? "done"),
  hold: (args) => new Promise((resolve) => held.push(() => resolve(text(args.text)))),
  held: () => text(held.length),
  release() {
    for (const answer of held.reverse()) answer();
    held = [];
    return text("released");
  },
  cancelled: () => text(cancelled.length),
  progress(_, { progress }) {
    progress(1, `working with ${process.env.TOKEN}`);
    return TOOLS.hold({ text: "done" });
  },
  flood(_, { progress }) {
    for (let n = 0; n < 2000; n++) progress(n, n === 0 ? "x".repeat(100_000) : "");
    return text("flooded");
  },
  leak() {
    const { TOKEN } = process.env;
    console.error(`my token is ${TOKEN}`);
    console.log(`token ${TOKEN}`);
    return { ...text(`token ${TOKEN}`), structuredContent: { [TOKEN]: TOKEN, length: TOKEN.length } };
  },
  announce(_, { send }) {
    send({ method: "notifications/tools/list_changed" });
    return text("announced");
  },
  daemon: ({ mark }) => text(spawn("setsid", ["sleep", mark], { stdio: "ignore" }).pid),
  get({ url, direct }) {
    if (direct) return fetch(url).then(async (page) => text(await page.text()), text);
    const proxy = new URL(process.env.HTTP_PROXY);
    const headers = { "proxy-authorization": `Basic ${btoa(`${proxy.username}:x`)}` };
    return new Promise((resolve) =>
      http.get({ host: proxy.hostname, port: proxy.port, path: url, headers }, ({ statusCode }) =>
        resolve({ ...text(statusCode), isError: statusCode !== 200 }),
      ),
    );
  },
};

export const tool = (name, more) => ({
  name,
  description: `The tool ${name}.`,
  inputSchema: { type: "object" },
  ...more,
});

export async function answer(plan, { id, method, params = {} }, send) {
  const { tools = Object.keys(TOOLS).map((name) => tool(name)), pages, resources } = plan;
  const progress = (progress, message) =>
    send({
      method: "notifications/progress",
      params: { progressToken: params._meta?.progressToken, progress, total: 2, message },
    });
  const methods = {
    initialize: () => ({
      protocolVersion: "2025-06-18",
      capabilities: { tools: { listChanged: true }, ...(resources && { resources: {} }) },
      serverInfo: { name: "scripted", version: "1" },
    }),
    "tools/list": () => (pages ? (pages[params.cursor ?? "first"] ?? TOOLS.fail({ text: "no such page" })) : { tools }),
    "tools/call": () =>
      (TOOLS[params.name] ?? (() => text(`ran ${params.name}`)))(params.arguments, { send, progress }),
    "resources/list": () => ({ resources }),
    "resources/read": () => ({ contents: [{ uri: params.uri, text: `scripted ${params.uri}` }] }),
  };
  if (method === "notifications/cancelled") cancelled.push(params.requestId);
  if (id === undefined || plan.silent) return;
  if (!methods[method] && plan.unknown) return plan.unknown === "exit" ? process.exit(1) : undefined;
  if (!methods[method]) return send({ id, error: { code: -32601, message: "Method not found" } });
  try {
    const result = await methods[method]();
    send(plan.idLast ? { result, id } : { id, result });
  } catch (error) {
    send({ id, error: { code: -32603, message: error.message } });
  }
}

if (process.argv[1]?.endsWith("scripted.mjs")) {
  const plan = () => JSON.parse(fs.readFileSync(process.argv[2], "utf8"));
  const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
  if (plan().banner) console.log(plan().banner);
  if (plan().crash) {
    console.error(plan().crash);
    process.exit(3);
  }
  for await (const line of createInterface(process.stdin)) void answer(plan(), JSON.parse(line), send);
}
