// `connect --relay`, and the local relay that it sets up. test/e2e/editors.test.js runs the real editors on it.
import { execFile } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { promisify } from "node:util";
import { parse as parseToml } from "@decimalturn/toml-patch";
import { expect, test } from "vitest";
import { atEnd, Device, folder, server, until } from "../rig/index.js";

let held;
const provider = await server((response, { body }) => {
  if (!JSON.parse(body).stream) return response.end('{"output":[],"content":[]}');
  held = response;
  response.write('data: {"type":"response.created"}\n\n');
});
const device = await Device.serving({ models: { first: { url: provider.url }, second: { url: provider.url } } });
const laptop = await device.paired("laptop", "--role", "coder", "--read", folder(), "--models", "*");

const read = (file) => fs.readFileSync(file, "utf8");
const run = ({ command, args }) => promisify(execFile)(command, args).then(({ stdout }) => stdout.trim());

/** Codex's config in a folder of its own, and what Codex would do with it. */
function codex(before = "", { from = laptop, target = ["--peer", "gateway"] } = {}) {
  const file = `${folder({ "config.toml": before })}/config.toml`;
  const values = () => parseToml(read(file));
  const relay = () => values().model_providers.postern;
  return {
    file,
    values,
    relay,
    connect: (...flags) =>
      from.run(["connect", "codex", ...target, "--file", file, ...flags], { env: { HOME: folder() } }),
    ask: (token, body = {}, init = {}) =>
      fetch(`${relay().base_url}/responses`, {
        method: "POST",
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify({ model: "first", input: "Hello.", ...body }),
        ...init,
      }),
  };
}

test("the relay signs for whoever has its token, only to /v1, under the entry's flags, until it is removed", async () => {
  const before =
    '# mine\nmodel = "second" # good\nmodel_provider = "other"\n\n[model_providers.other]\nname = "other"\n';
  const { file, values, relay, connect, ask } = codex(before);
  expect((await connect("--relay")).code).toBe(0);
  expect(values()).toMatchObject({ model: "second", model_provider: "postern", web_search: "disabled" });
  const [token, same] = await Promise.all([run(relay().auth), run(relay().auth)]);
  expect([same, read(file).includes(token)]).toEqual([token, false]);
  expect((await ask(token)).status).toBe(200);
  expect((await ask("another")).status).toBe(401);
  const { origin, port } = new URL(relay().base_url);
  const options = { host: "127.0.0.1", port, method: "POST", path: "/v1/../mcp", headers: { "x-api-key": token } };
  expect((await once(http.request(options).end("{}"), "response"))[0].resume().statusCode).toBe(404);
  expect((await ask(token, { input: "x".repeat(9 << 20) })).status).toBe(413);

  const leaving = new AbortController();
  await ask(token, { stream: true }, { signal: leaving.signal });
  const cancelled = once(held, "close");
  leaving.abort();
  await cancelled;

  await connect("--models", "second");
  expect((await (await ask(token)).json()).error.code).toBe("model_not_granted");
  await connect("--relay", "--model", "first");
  expect([values().model, (await ask(token)).status]).toEqual(["first", 200]);

  await connect("--remove");
  expect(read(file)).toBe(before);
  await until(() =>
    fetch(origin).then(
      () => false,
      () => true,
    ),
  );
});

test.each(["", "# mine\n[tui]\nx = 1", "# mine\r\nweb_search = 'live' # why\r\n# next\r\n[tui]\r\n"])(
  "%j is as it was after connecting twice and removing",
  async (before) => {
    const { file, values, connect } = codex(before);
    for (const model of ["first", "second"]) await connect("--relay", "--model", model);
    expect(values()).toMatchObject({ model: "second", web_search: "disabled" });
    await connect("--remove");
    expect(read(file)).toBe(before);
  },
);

test("another program on the port is given no token, and connecting again moves away from it", async () => {
  const { relay, connect } = codex();
  await connect("--relay");
  const taken = relay().base_url;
  const other = http.createServer((_, response) => response.end("hello")).listen(new URL(taken).port, "127.0.0.1");
  atEnd(() => other.close());
  await expect(run(relay().auth)).rejects.toMatchObject({
    stdout: "",
    stderr: expect.stringContaining("another program"),
  });
  await connect("--relay");
  expect(relay().base_url).not.toBe(taken);
});

test("an editor on the device uses its own key, and hears why a query fails", async () => {
  const { relay, connect, ask } = codex("", { from: device, target: [] });
  expect((await connect("--relay", "--tools", "model_query", "--models", "first")).code).toBe(0);
  const token = await run(relay().auth);
  expect((await ask(token)).status).toBe(200);
  expect((await device.journal()).findLast(({ tool }) => tool === "model_chat").caller).toBe("codex");
  await device.ok("revoke", "codex");
  const refused = await ask(token);
  expect([refused.status, (await refused.json()).error.message]).toEqual([
    403,
    expect.stringContaining("postern grant"),
  ]);
});

test("Claude Code's settings are put back, but for one that the user has changed since", async () => {
  const before = { model: "opus", env: { MINE: "1", ANTHROPIC_AUTH_TOKEN: "mine" } };
  const HOME = folder({ ".claude/settings.json": JSON.stringify(before) });
  const file = `${HOME}/.claude/settings.json`;
  const connect = (flag) => laptop.run(["connect", "claude-code", "--peer", "gateway", flag], { env: { HOME } });
  expect((await connect("--relay")).stderr).toContain("unset ANTHROPIC_AUTH_TOKEN");
  fs.writeFileSync(file, read(file).replace(/"model": ?"first"/, '"model":"second"'));
  await connect("--remove");
  expect(JSON.parse(read(file))).toEqual({ ...before, model: "second" });
});

test("Claude Code reaches the relay in TLS, under a certificate that is added to those it trusted", async () => {
  const HOME = folder({ "company.pem": "the company's certificates" });
  const env = { HOME, NODE_EXTRA_CA_CERTS: `${HOME}/company.pem` };
  const connect = (flag) => laptop.run(["connect", "claude-code", "--peer", "gateway", flag], { env });
  await connect("--relay");
  const settings = JSON.parse(read(`${HOME}/.claude/settings.json`));
  const { ANTHROPIC_BASE_URL: url, NODE_EXTRA_CA_CERTS: file } = settings.env;
  const token = await run({ command: "sh", args: ["-c", settings.apiKeyHelper] });
  // Connecting again keeps the certificate of the relay that is running.
  await connect("--relay");
  const request = https.get(`${url}/v1/models`, { ca: read(file), agent: false, headers: { "x-api-key": token } });
  expect((await once(request, "response"))[0].resume().statusCode).toBe(200);
  expect(read(file)).toContain("the company's certificates");
  await connect("--remove");
  expect(fs.existsSync(file)).toBe(false);
});

test.each([
  [["--relay", "--role", "reader"], "would hold no model"],
  [["--relay", "--model", "third"], "not among the editor's models (first, second)"],
  [["--relay", "--peer", "@all"], "needs one device"],
  [["--model", "first"], "for --relay"],
])("%j is refused, and nothing is written", async (flags, said) => {
  const { file, connect } = codex();
  expect(await connect(...flags)).toMatchObject({ code: 2, stderr: expect.stringContaining(said) });
  expect(read(file)).toBe("");
});
