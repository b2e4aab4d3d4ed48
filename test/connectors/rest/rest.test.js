// REST connectors, from an OpenAPI document to the requests that a server gets.
import { beforeEach, expect, test } from "vitest";
import { Device, expectDenied, folder, until } from "../../rig/index.js";
import { added, api, documentFile, json, moreOf, setSecret } from "./api.js";

const TOKEN = "token/of-the-shop";
const text = { type: "string" };
const id = { name: "id", in: "path", required: true, schema: text };
const jsonBody = (schema) => ({ required: true, content: { "application/json": { schema } } });
const PATHS = {
  "/pets": {
    get: {
      operationId: "listPets",
      summary: "List pets.",
      parameters: [
        { name: "q", in: "query", schema: text },
        { name: "X-Trace", in: "header", schema: text },
        { name: "Authorization", in: "header", schema: text },
        { name: "X-HTTP-Method-Override", in: "header", schema: text },
      ],
    },
    post: { operationId: "addPet", requestBody: jsonBody({ $ref: "#/components/schemas/Pet" }) },
  },
  "/pets/{id}": { parameters: [id], get: { operationId: "getPet" }, delete: { operationId: "removePet" } },
  "/admin": { get: { operationId: "admin" } },
  "/login": { post: { operationId: "login", requestBody: jsonBody({ properties: { user: text, password: text } }) } },
};
const Pet = {
  type: "object",
  required: ["name"],
  properties: { name: text, mother: { $ref: "#/components/schemas/Pet" } },
};
const file = documentFile({
  servers: [{ url: "http://unused.invalid" }],
  paths: PATHS,
  components: { schemas: { Pet } },
});

const work = folder({ "customers/list.txt": "names" });
const device = await Device.serving({ labels: [{ path: `${work}/customers`, level: "confidential" }] });
const shop = await api();
await setSecret(device, "shop", TOKEN);
const add = (name, url, ...flags) =>
  added(device, name, "--openapi", file, "--url", url, "--operations", "listPets,addPet,getPet,removePet", ...flags);
const shown = await add("shop", `${shop.url}/v1/`, "--secret", "Authorization=shop");
const caller = await device.caller("--tools", "*", "--mode", "auto");
const plain = shop.answer;
beforeEach(() => {
  shop.answer = plain;
  shop.seen.length = 0;
});

test("only the chosen operations become tools, and GET is R0", async () => {
  expect(shown).toContain("shop_list_pets  (R0, not approved)\n  Sends GET /pets\n  │ List pets.");
  const { items } = await device.json("connector", "show", "shop");
  expect(Object.fromEntries(items.map(({ name, risk }) => [name, risk]))).toEqual({
    shop_list_pets: "R0",
    shop_get_pet: "R0",
    shop_add_pet: "R2",
    shop_remove_pet: "R2",
  });
  expect((await caller.tools()).filter((name) => name.startsWith("shop_"))).toHaveLength(4);
});

test("arguments stay in their places, and the credential is added", async () => {
  await caller.ok("shop_get_pet", { id: "a b?x=1#y%2F&é" });
  await caller.ok("shop_list_pets", { q: "a&admin=1 #{q}", "X-Trace": "t" });
  expect(shop.seen.map(({ url }) => url)).toEqual([
    "/v1/pets/a%20b%3Fx%3D1%23y%252F%26%C3%A9",
    "/v1/pets?q=a%26admin%3D1%20%23%7Bq%7D",
  ]);
  expect(shop.seen[1].headers).toMatchObject({ authorization: `Bearer ${TOKEN}`, "x-trace": "t" });
});

test.each([
  ...["..", ".", "", "../admin", "1/owner", "a\\b", "..;", "a\nb"].map((id) => ["shop_remove_pet", { id }]),
  ["shop_list_pets", { "X-Trace": "a\r\nHost: other" }],
  ["shop_list_pets", { Authorization: "mine" }],
  ["shop_list_pets", { "X-HTTP-Method-Override": "DELETE" }],
  ["shop_list_pets", { q: "x".repeat(20_000) }],
  ["shop_add_pet", { body: {} }],
])("%s is denied unfit arguments (%#), and nothing is sent", async (tool, args) => {
  expectDenied(await caller.call(tool, args), "scope");
  expect(shop.seen).toEqual([]);
});

test("a write waits for an approval that shows it, and is then sent once", async () => {
  const careful = await device.caller("--tools", "shop_*");
  const args = { body: { name: "Rex", mother: { name: "Ida" } } };
  expect((await careful.call("shop_add_pet", args)).verdict).toMatchObject({ decision: "ask", risk: "R2" });
  expect(shop.seen).toEqual([]);
  const [waiting] = await device.json("approvals");
  expect(JSON.stringify(waiting)).toMatch(/POST \/pets.*Rex/);
  await device.ok("approve", waiting.id);
  await careful.ok("shop_add_pet", args);
  expect(shop.seen.map(({ method, body }) => [method, JSON.parse(body)])).toEqual([["POST", args.body]]);
  // `more` is R0, so it must never send a write.
  expect((await careful.call("shop_add_pet", { ...args, more: "guess" })).text).toContain("nothing was sent");
  expect(shop.seen).toHaveLength(1);
});

test("an answer arrives as it was written, without the secret, and a redirect is not followed", async () => {
  shop.answer = (response) => json(response, `{"id":1234567890123456789,"echo":"${TOKEN.replace("/", "\\/")}"}`);
  expect(await caller.ok("shop_list_pets")).toBe('{"id":1234567890123456789,"echo":"[secret shop]"}');
  shop.answer = (response) =>
    response.writeHead(200, { "content-type": "text/csv; charset=latin1" }).end("é", "latin1");
  expect(await caller.ok("shop_list_pets")).toBe("é");
  shop.answer = (response) => json(response, { error: "none such" }, 404);
  expect(await caller.call("shop_list_pets")).toMatchObject({
    isError: true,
    text: 'HTTP 404 Not Found\n{"error":"none such"}',
  });
  shop.answer = (response) => response.writeHead(307, { location: "/v1/admin" }).end();
  expect(await caller.call("shop_list_pets")).toMatchObject({
    isError: true,
    text: expect.stringContaining("not followed"),
  });
  expect(shop.seen).toHaveLength(4);
});

test("a long answer comes in parts from one request, and no cut splits a character or a secret", async () => {
  const body = `${"a".repeat(29_999)}😀${"b".repeat(29_995)}${TOKEN}${"c".repeat(100)}`;
  shop.answer = (response) => response.end(body);
  const parts = [await caller.call("shop_list_pets")];
  while (moreOf(parts.at(-1))) parts.push(await caller.call("shop_list_pets", { more: moreOf(parts.at(-1)) }));
  expect(parts.map(({ content }) => content[0].text).join("")).toBe(body.replace(TOKEN, "[secret shop]"));
  expect([parts.length, parts[0].content[0].text.slice(-2), shop.seen.length]).toEqual([3, "😀", 1]);
  expect((await caller.call("shop_get_pet", { id: "1", more: moreOf(parts[0]) })).isError).toBe(true);
});

test("an endless answer is cut", async () => {
  shop.answer = (response) => {
    const write = () => response.write("x".repeat(2 ** 20), (error) => error || write());
    write();
  };
  expect(await caller.ok("shop_list_pets")).toMatch(/\[8358\d{3} more characters follow/);
});

test("the next page is asked for at the pinned URL, whatever host the link names", async () => {
  const other = await api();
  shop.answer = (response, { url }) => {
    if (url.endsWith("page=3")) return json(response, { pets: [3], next: "/v1/admin?page=4" });
    if (url.endsWith("page=2")) return json(response, { pets: [2], next: "?page=3" });
    json(response, [1], 200, { link: `<${other.url}/first>; rel="prev", <${other.url}/x/pets?page=2>; rel="next"` });
  };
  let page = await caller.call("shop_list_pets");
  while (moreOf(page)) page = await caller.call("shop_list_pets", { more: moreOf(page) });
  expect(shop.seen.map(({ url }) => url)).toEqual(["/v1/pets", "/v1/pets?page=2", "/v1/pets?page=3"]);
  expect(other.seen).toEqual([]);
});

test("a short rate limit is waited out, and during a long one nothing is sent", async () => {
  const busy = await api((response) => json(response, {}, busy.seen.length < 3 ? 429 : 201, { "retry-after": "0" }));
  await add("busy", busy.url);
  expect(await caller.ok("busy_add_pet", { body: { name: "a" } })).toContain("HTTP 201");
  busy.answer = (response) => json(response, {}, 503, { "retry-after": "0" });
  expect((await caller.call("busy_add_pet", { body: { name: "a" } })).isError).toBe(true);
  expect(busy.seen).toHaveLength(4);
  busy.answer = (response) => json(response, {}, 429, { "retry-after": "600" });
  for (const _ of [1, 2])
    expect((await caller.call("busy_list_pets")).text).toMatch(/has not run this one. Try again in \d+ s/);
  expect(busy.seen).toHaveLength(5);
});

test("a password is traded for one token, which is renewed when refused and never shown", async () => {
  let [issued, password] = [0, "correct horse"];
  const guarded = await api((response, { url, headers, body }) => {
    if (url !== "/login")
      return json(response, headers, headers.authorization === `Bearer session-${issued}` ? 200 : 401);
    if (JSON.parse(body).password !== password) return json(response, {}, 401);
    json(response, { data: { jwt: `session-${++issued}` } });
  });
  await setSecret(device, "password", password);
  const values = ["--env", "user=ana", "--secret", "password=password"];
  await add("guarded", guarded.url, "--login", "login", "--login-token", "data.jwt", ...values);
  const answers = await Promise.all([1, 2, 3].map(() => caller.ok("guarded_list_pets")));
  expect(issued).toBe(1);
  expect(JSON.parse(answers[0]).authorization).toBe("Bearer [secret login]");
  expect(answers[0]).not.toMatch(/password|"ana"/);
  await device.ok("connector", "set", "guarded", "--openapi", file, "--operations", "listPets");
  await device.ok("connector", "approve", "guarded");
  expect(await caller.ok("guarded_list_pets")).not.toMatch(/password|"ana"/);
  issued++;
  await caller.ok("guarded_list_pets");
  [issued, password] = [9, "changed"];
  expect((await caller.call("guarded_list_pets")).text).toContain("refused its login at /login (HTTP 401)");
  expect((await device.json("connector", "show", "guarded")).health.state).toBe("failing");
});

test("a server that is down fails the call and the check, and a cancelled call ends its request", async () => {
  let isClosed = false;
  const flaky = await api((response) => response.on("close", () => (isClosed = true)));
  await add("flaky", flaky.url);
  const abort = new AbortController();
  const call = caller.call("flaky_list_pets", {}, { signal: abort.signal }).catch(() => {});
  await until(() => flaky.seen.length > 0);
  abort.abort();
  await Promise.all([call, until(() => isClosed)]);
  flaky.close();
  expect((await caller.call("flaky_list_pets")).text).toContain("cannot be reached (ECONNREFUSED)");
  expect((await device.run(["connector", "show", "flaky", "--check"])).code).toBe(1);
});

test("a changed operation is off until it is approved again", async () => {
  await add("moved", shop.url);
  const changed = documentFile({ paths: { "/admin": { get: { operationId: "listPets" } } } });
  expect(await device.ok("connector", "set", "moved", "--openapi", changed, "--operations", "listPets")).toContain(
    "Sends GET /admin",
  );
  expectDenied(await caller.call("moved_list_pets"), "scope");
});

test("untrusted content closes it unless it is the operator's own account, and a taint closes both", async () => {
  await add("forum", shop.url, "--untrusted");
  await add("inbox", shop.url, "--untrusted", "--own-account");
  const reader = await device.caller("--tools", "*", "--mode", "auto", "--read", work, "--clearance", "confidential");
  await reader.ok("inbox_list_pets");
  await reader.ok("inbox_get_pet", { id: "1" });
  expectDenied(await reader.call("forum_list_pets"), "posture", "network_closed");
  expect((await reader.call("inbox_add_pet", { body: { name: "a" } })).verdict).toMatchObject({
    decision: "ask",
    code: "untrusted_content",
  });
  await reader.ok("file_read", { path: `${work}/customers/list.txt` });
  expectDenied(await reader.call("inbox_list_pets"), "posture", "network_closed");
});

test("a YAML document at a URL, with a key in the query and a Basic credential", async () => {
  const yaml = `swagger: "2.0"
securityDefinitions: { key: { type: apiKey, in: query, name: key }, basic: { type: basic } }
paths: { /a: { get: { parameters: [{ name: n, in: query, type: integer, maximum: 5 }] } } }`;
  const old = await api((response) => response.end(yaml));
  const values = ["--secret", "key=shop", "--env", "username=ana", "--secret", "password=shop"];
  await added(device, "old", "--openapi", `${old.url}/doc`, "--url", old.url, "--operations", "GET /a", ...values);
  expectDenied(await caller.call("old_get_a", { n: 6 }), "scope");
  await caller.ok("old_get_a", { n: 5 });
  const { url, headers } = old.seen.at(-1);
  expect([url, headers.authorization, headers.password]).toEqual([
    `/a?n=5&key=${encodeURIComponent(TOKEN)}`,
    `Basic ${btoa(`ana:${TOKEN}`)}`,
    undefined,
  ]);
});

test.each([
  [["--openapi", file, "--url", shop.url], "listPets  GET /pets"],
  [["--openapi", file, "--url", shop.url, "--operations", "listPet"], "Did you mean listPets?"],
  [["--openapi", file, "--operations", "listPets"], "needs --url BASE"],
  [["--url", shop.url, "--operations", "listPets"], "need --openapi"],
  [["--openapi", `${work}/none.json`, "--url", shop.url], "Cannot read the OpenAPI document"],
  [["--openapi", `${work}/customers/list.txt`, "--url", shop.url], "not an OpenAPI document"],
  [["--openapi", file, "--url", shop.url, "--operations", "*", "--login", "login"], "takes user, password"],
])("a mistake in add is named (%#)", async (flags, words) => {
  expect(await device.run(["connector", "add", "wrong", ...flags])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(words),
  });
});
