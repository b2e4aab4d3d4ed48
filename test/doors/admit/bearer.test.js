import { execFileSync } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { Caller, Device, expectDenied, folder, keyPair, scriptedModel, until } from "../../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n", "customers/q3.csv": "a customer\n" });
const model = await scriptedModel("An answer.");
const config = { labels: [{ path: `${work}/customers`, level: "confidential" }], models: { m: { url: model.url } } };
const device = await Device.serving(config);
const GRANT = ["--tools", "file_read", "--read", work];

async function holder(name, ...flags) {
  const token = (await device.ok("token", "create", name, ...flags)).trim();
  const caller = Object.assign(new Caller(device, name), { token });
  caller.fetch = (url, init) =>
    fetch(url, {
      ...init,
      headers: { ...Object.fromEntries(new Headers(init.headers)), authorization: `Bearer ${token}` },
    });
  return caller;
}

/** The refusal's code, or else the status. */
const answerTo = (token, { url = device.url, ...headers } = {}) =>
  new Promise((resolve, reject) => {
    const options = { headers: { authorization: `Bearer ${token}`, ...headers }, rejectUnauthorized: false };
    (url.startsWith("https") ? https : http)
      .get(`${url}/v1/models`, options, async (response) => resolve((await json(response)).code ?? response.statusCode))
      .on("error", reject);
  });

test("a token is a caller with its own grant, kept only as a hash, and unsigned in the journal", async () => {
  const dashboard = await holder("dashboard", ...GRANT);
  const { text, verdict } = await dashboard.call("file_read", { path: "notes.txt" });
  expect(text).toContain("a plain note");
  const signed = await (await device.caller(...GRANT)).call("whoami");
  const calls = (await device.journal()).filter(({ kind }) => kind === "call");
  expect(calls.find(({ id }) => id === verdict.id)).toMatchObject({ caller: "dashboard", unsigned: true });
  expect(calls.find(({ id }) => id === signed.verdict.id).unsigned).toBeUndefined();
  await device.ok("journal", "verify");
  for (const name of fs.readdirSync(device.home, { recursive: true })) {
    const file = `${device.home}/${name}`;
    if (fs.statSync(file).isFile()) expect(fs.readFileSync(file, "utf8")).not.toContain(dashboard.token.slice(8));
  }
  const [{ grant }] = await device.json("token", "list");
  expect(Math.round((grant.expires - Date.now()) / 86_400_000)).toBe(30);

  await device.stop();
  await device.serve();
  expect(await answerTo(dashboard.token)).toBe(200);
  expect(await answerTo(`${dashboard.token}x`)).toBe("token_unknown");
  await device.ok("token", "remove", "dashboard");
  expect(await answerTo(dashboard.token)).toBe("token_unknown");
});

test("the operator's commands work on a token", async () => {
  const [bot, other] = [await holder("bot", ...GRANT, "--expires", "1h"), await holder("other", ...GRANT)];
  const row = async (name) => (await device.json("roster")).callers.find((caller) => caller.name === name);
  const { expires } = (await row("bot")).grant;
  expect((await bot.call("file_read", { path: "customers/q3.csv" })).text).toContain("postern grant bot --add");
  await device.ok("grant", "bot", "--add", "--clearance", "confidential");
  expect((await device.json("check", "bot", "file_read", '{"path":"customers/q3.csv"}')).decision).toBe("allow");
  await bot.ok("file_read", { path: "customers/q3.csv" });
  expect([(await row("bot")).posture.tainted, (await row("other")).posture.tainted]).toEqual([true, false]);
  await device.ok("posture", "reset", "bot");
  expect((await row("bot")).posture.tainted).toBe(false);
  expect((await device.json("grant", "bot", ...GRANT)).expires).toBe(expires);

  await device.ok("switch", "off", "bot");
  expectDenied(await bot.call("file_read", { path: "notes.txt" }), "policy");
  await device.ok("revoke", "bot");
  expect([await answerTo(bot.token), await answerTo(other.token)]).toEqual(["grant_missing", 200]);
});

test("a token expires", { tags: "slow" }, async () => {
  const { token } = await holder("brief", ...GRANT, "--expires", "1s");
  await until(async () => (await answerTo(token)) === "grant_missing");
  expect(await device.ok("token", "list")).toMatch(/brief +expired/);
});

test("it is an API key for the OpenAI client", async () => {
  const { token } = await holder("chat", "--tools", "model_query", "--models", "m");
  const openai = new OpenAI({ baseURL: `${device.url}/v1`, apiKey: token });
  const { choices } = await openai.chat.completions.create({ model: "m", messages: [{ role: "user", content: "Hi" }] });
  expect(choices[0].message.content).toBe("An answer.");
});

test("a name means one caller, and a failed create leaves nothing", async () => {
  const peer = await device.caller(...GRANT);
  await holder("taken", ...GRANT);
  const key = `${folder({ key: JSON.stringify(keyPair().jwk) })}/key`;
  for (const [cause, ...args] of [
    ["A peer is named", "token", "create", peer.name],
    ["A token is named", "token", "create", "taken"],
    ["A token is named", "peer", "add", "taken", "--key", key],
    ["Did you mean taken?", "grant", "takn"],
    ["reserved", "token", "create", "operator"],
    ["cannot name a token", "token", "create", "../x"],
    ["no role", "token", "create", "failed", "--role", "boss"],
    ["No token is named", "token", "remove", "failed"],
  ]) {
    expect(await device.run(args)).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
  }
});

test("a grant that was edited on disk does not hold", async () => {
  const { token } = await holder("edited", ...GRANT);
  await device.stop();
  const file = `${device.home}/config/tokens/edited.json`;
  fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace('"internal"', '"secret"'));
  await device.serve();
  expect(await answerTo(token)).toBe("grant_missing");
});

test("beyond loopback it is accepted only over TLS", { tags: "slow" }, async () => {
  const { token } = await holder("remote", ...GRANT);
  const host = "gateway.example.com";
  for (const [scheme, answer] of Object.entries({ http: "token_exposed", https: 200 })) {
    await device.stop();
    device.configure({ publicUrl: `${scheme}://${host}` });
    await device.serve();
    expect(await answerTo(token, { host })).toBe(answer);
  }
  await device.stop();
  const make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout tls.key -out tls.crt";
  execFileSync("openssl", make.split(" "), { cwd: `${device.home}/certs`, stdio: "ignore" });
  device.configure({ listen: { tls: { cert: "tls.crt", key: "tls.key" } } });
  await device.serve();
  expect(await answerTo(token, { host })).toBe(200);
});

test("every 401 has a challenge", async () => {
  const device = await Device.serving();
  const challenge = async (answer) => [(await answer).status, (await answer).headers.get("www-authenticate")];
  for (const route of ["/mcp", "/a2a", "/v1/chat/completions"]) {
    const post = (headers) => challenge(fetch(device.url + route, { method: "POST", headers }));
    expect(await post({})).toEqual([401, 'Bearer realm="postern"']);
    expect(await post({ authorization: "Bearer postern_x" })).toEqual([
      401,
      'Bearer realm="postern", error="invalid_token"',
    ]);
    expect(await challenge(new Caller(device, "stranger").post(route, {}))).toEqual([401, 'Signature realm="postern"']);
  }
});
