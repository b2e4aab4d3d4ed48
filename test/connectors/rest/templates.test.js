// The vendors' templates, against servers that record what they are sent.
import fs from "node:fs";
import { expect, test } from "vitest";
import { placesIn } from "../../../src/connectors/rest/request.ts";
import { Device, expectDenied, folder } from "../../rig/index.js";
import { beside } from "../connected.js";
import { issuer, login } from "../signing-in.js";
import { added, api, json, setSecret } from "./api.js";

const device = await Device.serving();
await setSecret(device, "token", "a-stored-token");
const BEARER = ["--secret", "Authorization=token"];
const templates = (await device.json("connector", "templates")).filter(({ settings }) => settings.api);
const last = ({ seen }) => ({ ...seen.at(-1), body: seen.at(-1).body && JSON.parse(seen.at(-1).body) });

test.each(templates)(
  "$name says what it needs and costs, and each argument has a place",
  ({ needs, cost, settings }) => {
    expect([needs, cost]).toEqual([expect.any(String), expect.stringMatching(/free/i)]);
    for (const { arguments: declared, requests } of Object.values(settings.api.tools)) {
      const used = requests.flatMap((one) => [
        ...placesIn([one, one.path.split(/[/:]/)]),
        ...Object.keys(one.when ?? {}),
      ]);
      expect(new Set(used)).toEqual(new Set(Object.keys(declared)));
    }
  },
);

test.each([
  [
    "superset",
    { probe: "R0", query: "R0", bind: "R2", publish: "R2", embed: "R2" },
    "--env",
    "username=a",
    "--secret",
    "password=token",
  ],
  ["grafana", { probe: "R0", query: "R2", bind: "R2", publish: "R2", embed: "R2" }, ...BEARER],
  ["slack", { channels: "R0", history: "R0", thread: "R0", user: "R0", post: "R2" }, ...BEARER],
  ["gmail", { search: "R0", read: "R0", draft: "R1", send: "R2" }],
  ["google-sheets", { describe: "R0", read: "R0", write: "R2", append: "R2" }],
])("the risks of %s", async (template, risks, ...flags) => {
  const { url } = await api();
  const { items } = await device.json(
    "connector",
    "add",
    "t",
    "--dry-run",
    "--template",
    template,
    "--url",
    url,
    ...flags,
  );
  expect(Object.fromEntries(items.map(({ name, risk }) => [name.slice(2), risk]))).toEqual(risks);
});

test("a template names the flags that it lacks", async () => {
  const { stderr } = await device.run(["connector", "add", "bi", "--template", "superset", "--env", "username=a"]);
  expect(stderr).toContain("also needs --url BASE --secret password=SECRET");
});

test("Superset's login has two steps and a cookie, and kind chooses the request", async () => {
  const bi = await api((response, { url }) =>
    url.endsWith("/login")
      ? json(response, { access_token: "the-jwt" })
      : json(response, { result: "the-csrf" }, 200, {
          "set-cookie": ["session=abc; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "b=1"],
        }),
  );
  await added(
    device,
    "bi",
    "--template",
    "superset",
    "--url",
    bi.url,
    "--env",
    "username=a",
    "--secret",
    "password=token",
  );
  const caller = await device.caller("--tools", "bi_*", "--mode", "auto");
  await caller.ok("bi_publish", { kind: "chart", title: "T", dataset: 1, options: { a: 1 } });
  expect(JSON.parse(bi.seen[0].body)).toEqual({ username: "a", password: "a-stored-token", provider: "db" });
  expect(last(bi)).toMatchObject({
    url: "/api/v1/chart/",
    headers: { authorization: "Bearer the-jwt", "x-csrftoken": "the-csrf", cookie: "session=abc; b=1" },
    body: { slice_name: "T", params: '{"a":1}' },
  });
  const query = { dataset: 1, columns: [], limit: 1 };
  const sql = { expressionType: "SQL", sqlExpression: "1" };
  for (const part of [{ metrics: [sql] }, { columns: [sql] }, { filters: [{ col: sql }] }, { order: [[sql, true]] }])
    expectDenied(await caller.call("bi_query", { ...query, ...part }), "scope");
  expect(bi.seen).toHaveLength(3);
  const mean = { expressionType: "SIMPLE", aggregate: "AVG", column: { column_name: "kw" }, label: "mean" };
  await caller.ok("bi_query", { ...query, metrics: [mean, "count"], order: [["kw", false]] });
  expect((await caller.ok("bi_probe")).match(/^GET /gm)).toHaveLength(6);
});

test("a probe shows what the credential may not do, and fails only if that is everything", async () => {
  const grafana = await api((response, { url }) => json(response, {}, url === "/api/datasources" ? 403 : 200));
  await added(device, "graphs", "--template", "grafana", "--url", grafana.url, ...BEARER);
  const caller = await device.caller("--tools", "graphs_*");
  expect(await caller.ok("graphs_probe")).toContain("GET /api/datasources\nHTTP 403");
  grafana.answer = (response) => json(response, {}, 403);
  expect((await caller.call("graphs_probe")).isError).toBe(true);
});

test("Slack can be read again and again, a post then waits in every mode, and ok: false is an error", async () => {
  const slack = await api((response, { url }) => json(response, { ok: !url.includes("nobody") }));
  await added(device, "chat", "--template", "slack", "--url", slack.url, ...BEARER);
  const caller = await device.caller("--tools", "chat_*", "--mode", "auto");
  await caller.ok("chat_channels");
  await caller.ok("chat_history", { channel: "C1" });
  expect((await caller.call("chat_user", { user: "nobody" })).isError).toBe(true);
  const post = { channel: "C1", text: "Pump 7 is hot" };
  expect((await caller.call("chat_post", post)).verdict).toMatchObject({ decision: "ask", code: "untrusted_content" });
  await device.ok("approve", (await device.json("approvals"))[0].id);
  await caller.ok("chat_post", post);
  expect(last(slack)).toMatchObject({ url: "/chat.postMessage", body: { ...post, unfurl_links: false } });
});

test("Gmail, from the operator's own copy: a sign-in, a renewal, readable mail, and a draft that needs no approval", async () => {
  const at = await issuer();
  const part = { body: { data: Buffer.from('Grüße, "Ana"').toString("base64url") } };
  const gmail = await api((response, { headers }) =>
    json(response, part, at.valid.has(headers.authorization?.slice(7)) ? 200 : 401),
  );
  const own = fs
    .readFileSync(beside("../../config/connectors/gmail.jsonc"), "utf8")
    .replace("https://accounts.google.com", at.url);
  const shown = await added(
    device,
    "mail",
    "--template",
    `${folder({ "mine.jsonc": own })}/mine.jsonc`,
    "--url",
    gmail.url,
  );
  expect(shown).toContain("Sign in with: postern connector login mail");
  const caller = await device.caller("--tools", "mail_*");
  expect((await caller.call("mail_search")).text).toContain("postern connector login mail");
  const { code, stdout, stderr } = await login(device, "mail", "--client-id", "mine");
  expect([code, stdout], stderr).toEqual([0, expect.stringContaining("auth/gmail.compose")]);
  at.valid.clear();
  expect(JSON.parse(await caller.ok("mail_read", { thread: "1" })).body.data).toBe('Grüße, "Ana"');
  const message = "To: ana@example.com\n\nGrüße";
  await caller.ok("mail_draft", { message });
  expect(last(gmail).body).toEqual({ message: { raw: Buffer.from(message).toString("base64url") } });
  expect((await caller.call("mail_send", { message })).verdict.decision).toBe("ask");
});

test("the docs' example of a template is one", async () => {
  const [, example] = /```jsonc\n(.*?)```/s.exec(fs.readFileSync(beside("../../docs/rest.md"), "utf8"));
  const acme = await api((response) => json(response, { access_token: "acme-token" }));
  const flags = ["--url", acme.url, "--env", "id=7", "--secret", "key=token"];
  await added(device, "acme", "--template", `${folder({ "a.jsonc": example })}/a.jsonc`, ...flags);
  await (await device.caller("--tools", "acme_*")).ok("acme_query", { model: "m", fields: ["a"] });
  expect(acme.seen.map(({ body }) => body)).toEqual([
    "client_id=7&client_secret=a-stored-token",
    '{"fields":["a"],"limit":500}',
  ]);
});
