// Pairs two throwaway homes and shows the main job. It needs no account and no network.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import { fileURLToPath } from "node:url";

const bundle = fileURLToPath(new URL("../build/postern.mjs", import.meta.url));
const root = fs.realpathSync(fs.mkdtempSync(`${os.tmpdir()}/postern-demo-`));
let service;
process.on("exit", () => {
  service?.kill("SIGKILL");
  fs.rmSync(root, { recursive: true, force: true, maxRetries: 5 });
});
process.on("SIGINT", () => process.exit(130));

const options = (device) => ({ cwd: root, env: { ...process.env, POSTERN_HOME: `${root}/${device}` } });
const run = (device, ...args) =>
  new Promise((resolve) =>
    execFile(process.execPath, [bundle, ...args], options(device), (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, output: stderr + stdout }),
    ),
  );

/** Runs a command in sight, and stops the demo unless its output is as the story says. */
async function step(device, args, expected) {
  console.log(`${device}$ postern ${args.map((word) => (/^[\w./:-]+$/.test(word) ? word : `'${word}'`)).join(" ")}`);
  const { output } = await run(device, ...args);
  console.log(output.trimEnd().replace(/^/gm, "    "));
  if (expected.test(output)) return output;
  console.error(`\nThe demo stops here: that output should have matched ${expected}.`);
  process.exit(1);
}
const heading = (text) => console.log(`\n# ${text}`);
const call = (tool, args, expected) => step("laptop", ["call", "gateway", tool, JSON.stringify(args)], expected);

async function serve(answer) {
  const server = http.createServer(answer).unref();
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${server.address().port}`;
}
const vendor = await serve((_, response) =>
  response.setHeader("content-type", "text/plain").end("Error E42: the sensor is unplugged.\n"),
);
const model = await serve((_, response) => {
  const choices = [
    { index: 0, delta: { content: "(A scripted answer.) Plug the sensor back in." }, finish_reason: "stop" },
  ];
  response
    .setHeader("content-type", "text/event-stream")
    .end(`data: ${JSON.stringify({ choices })}\n\ndata: [DONE]\n\n`);
});

fs.mkdirSync(`${root}/app/customers`, { recursive: true });
fs.writeFileSync(`${root}/app/app.log`, "started\nsensor error E42\n");
fs.writeFileSync(`${root}/app/.env`, "TOKEN=not-for-agents\n");
fs.writeFileSync(`${root}/app/customers/q3.csv`, "account,total\n1001,250\n");
for (const device of ["gateway", "laptop"]) {
  await run(device, "init");
  fs.writeFileSync(`${root}/${device}.jwk`, (await run(device, "id")).output);
}
const config = {
  name: "gateway",
  labels: [{ path: `${root}/app/customers/**`, level: "confidential" }],
  models: { cloud: { url: `http://${model}/v1` } },
};
fs.writeFileSync(`${root}/gateway/config/postern.jsonc`, JSON.stringify(config));
service = spawn(process.execPath, [bundle, "serve", "--port", "0"], options("gateway"));
const [, url] = /listening on (\S+)/.exec((await once(service.stdout, "data"))[0]);

heading("Pair two devices. Each pins the other's key, and the gateway signs a grant.");
await step("gateway", ["peer", "add", "laptop", "--key", "laptop.jwk"], /Pinned/);
const grant = [
  "--role",
  "coder",
  "--write",
  "app",
  "--hosts",
  vendor,
  "--models",
  "cloud",
  "--clearance",
  "confidential",
];
const granted = await step("gateway", ["grant", "laptop", ...grant], /holds/);
const [, noSandbox] = /shell_exec does not work on this device\. (.*)/.exec(granted) ?? [];
await step("laptop", ["peer", "add", "gateway", "--key", "gateway.jwk", "--url", url], /Pinned/);

heading("Read a file, and fetch a granted page.");
await call("file_read", { path: "app.log" }, /E42/);
await call("web_fetch", { url: `http://${vendor}/e42` }, /unplugged/);

heading("A secret is refused.");
await call("file_read", { path: ".env" }, /Denied by scope/);

if (noSandbox) heading("SKIPPED: running commands. This machine has no sandbox, and postern runs none without one.");
else {
  heading("Commands run in a sandbox, where the secret is masked too.");
  await call("shell_exec", { command: "grep -c error app.log" }, /^1$/m);
  await call("shell_exec", { command: "cat .env" }, /Permission denied/);
}

heading("A mistake can be taken back.");
if (noSandbox) await call("file_write", { path: "app.log", content: "" }, /app\.log/);
else await call("shell_exec", { command: "echo oops > app.log" }, /changed/i);
await step("gateway", ["undo", "--caller", "laptop", "--since", "1h"], /app\.log/);
await call("file_read", { path: "app.log" }, /E42/);

heading("An A2A task passes the same gate.");
await step("laptop", ["send", "gateway", "--tool", "file_read", '{"path":"app.log"}'], /E42/);

heading("Ask a model, which is scripted here. It is not cleared for one of the attachments.");
const attachments = ["--attach", "app.log", "--attach", "customers/q3.csv"];
await step("laptop", ["ask", "What is wrong?", "--peer", "gateway", ...attachments], /Withheld customers/);

heading("The laptop may read confidential data. That closes its network.");
await call("file_read", { path: "customers/q3.csv" }, /1001/);
await call("web_fetch", { url: `http://${vendor}/e42` }, /Denied by posture/);

heading("All of it is on record.");
await step("gateway", ["journal", "verify"], /whole/);
if (noSandbox) heading(`The demo was not complete: it ran no command. ${noSandbox}`);
process.exit(0);
