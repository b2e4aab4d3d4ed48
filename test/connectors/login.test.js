// Signing in to a connector that has OAuth.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, server } from "../rig/index.js";
import { enrol, withPassphrase } from "../rig/operator.js";
import { consent, issuer, login, protectedServer, running } from "./signing-in.js";

const device = await Device.serving();
const caller = await device.caller("--tools", "*");
const healthOf = async (name) => (await device.json("connector", "show", name)).health;
const secretsOf = async (name) => (await device.json("secret", "list")).filter((one) => one.startsWith(`${name}.`));
const add = (name, { url }, on = device) => on.ok("connector", "add", name, "--url", url, "--risk", "R1");

async function added(name, issuerPlan, serverPlan, on = device) {
  const at = await issuer(issuerPlan);
  const mcp = await protectedServer(at, serverPlan);
  return { at, mcp, shown: await add(name, mcp, on) };
}

async function signedIn(name, issuerPlan, ...flags) {
  const parts = await added(name, issuerPlan);
  const { code, stdout, stderr } = await login(device, name, ...flags);
  expect(code, stderr).toBe(0);
  await device.ok("connector", "approve", name);
  return { ...parts, stdout };
}

test("add, login, approve and call; no token reaches a caller, a log or a file outside the secrets", async () => {
  const { at, mcp, shown, stdout } = await signedIn("first");
  expect(shown).toContain("Sign in with: postern connector login first");
  expect(stdout).toContain(`at the issuer ${at.url}, for: read`);
  expect(stdout).toContain("2 of 2 are off until: postern connector approve first");
  at.valid.clear();
  await caller.ok("first_echo", { text: "renews" });
  const [, firstAccess, , access, refresh] = at.issued;
  expect(await caller.ok("first_echo", { text: [firstAccess, access, refresh].join() })).toMatch(
    /^(\[secret \S+?\],?){3}$/,
  );
  const files = ["config/connectors", "state/logins"].map((dir) =>
    fs.readFileSync(`${device.home}/${dir}/first.json`, "utf8"),
  );
  const journal = await device.journal();
  expect(JSON.stringify([stdout, device.log, journal, files, await healthOf("first")])).not.toMatch(
    /(code|access|refresh)-\w{8}-/,
  );
  expect(journal).toContainEqual(
    expect.objectContaining({ action: "connector login", detail: { name: "first", issuer: at.url, scope: "read" } }),
  );
  expect(JSON.stringify(mcp.seen.map(({ headers }) => headers))).not.toMatch(/refresh-|code-/);
  expect(JSON.stringify(at.seen)).not.toContain("access-");
});

test("calls share one refresh, which comes before the token expires, also after a restart", async () => {
  const { at, mcp } = await signedIn("renew");
  at.valid.clear();
  await Promise.all([1, 2, 3, 4].map(() => caller.ok("renew_echo", { text: "a" })));
  expect(at.refreshCount()).toBe(1);
  await device.stop();
  await device.clock.advance(3_500_000);
  await device.serve();
  // A refresh goes where the sign-in went, whatever the server names now.
  const other = await issuer();
  mcp.plan.names = other.url;
  await device.ok("connector", "show", "renew", "--check");
  expect([at.refreshCount(), other.seen]).toEqual([2, []]);
  await device.stop();
  await device.clock.set(new Date());
  await device.serve();
});

test("an issuer that is down loses no sign-in, and one that refuses shows everywhere", async () => {
  const { at } = await signedIn("lapse");
  at.valid.clear();
  at.plan.down = true;
  const { text } = await caller.call("lapse_echo", { text: "a" });
  expect(text).toMatch(/could not renew its sign-in.*Try again later/);
  expect((await healthOf("lapse")).login.state).toBe("signed in");
  at.plan.down = false;
  await caller.ok("lapse_echo", { text: "a" });

  at.valid.clear();
  at.refreshes.clear();
  expect((await caller.call("lapse_echo", { text: "a" })).text).toMatch(/has expired.*connector login lapse/);
  await device.stop();
  await device.serve();
  expect(await device.ok("status")).toContain("expired: postern connector login lapse");
  expect(await healthOf("lapse")).toMatchObject({ state: "failing", login: { state: "expired", issuer: at.url } });
  expect((await device.run(["doctor"])).stdout).toMatch(/FAULT.*lapse's sign-in has expired.\n.*connector login lapse/);
  expect((await login(device, "lapse")).code).toBe(0);
  await caller.ok("lapse_echo", { text: "a" });
});

test("a token with no refresh shows as expired when its time is up, unused", async () => {
  const own = await Device.serving();
  await added("brief", { noRefresh: true }, {}, own);
  await login(own, "brief");
  expect(await own.ok("status")).not.toContain("Sign-in");
  await own.stop();
  await own.clock.advance(3_700_000);
  expect((await own.json("status")).connectors).toMatchObject([{ state: "failing", login: { state: "expired" } }]);
});

test("a call that needs more scope fails alone, and the next login asks for both", async () => {
  await signedIn("step");
  for (const _ of [1, 2, 3, 4, 5])
    expect((await caller.call("step_put")).text).toMatch(/more scope.*connector login step/);
  await caller.ok("step_echo", { text: "a" });
  expect((await login(device, "step")).stdout).toContain("for: read write");
  await caller.ok("step_put");
});

test("a server that lists its tools to anyone, or whose 401 has no challenge, can be signed in to", async () => {
  await added("open", {}, { openLists: true });
  await device.ok("connector", "approve", "open");
  expect((await caller.call("open_echo", { text: "a" })).text).toContain("connector login open");
  expect((await added("bare", {}, { bare: true })).shown).toContain("connector login bare");
  for (const name of ["open", "bare"]) expect((await login(device, name)).code).toBe(0);
  await caller.ok("open_echo", { text: "a" });
});

test("with no service and no browser here, the redirect is pasted, and only this sign-in's counts", async () => {
  const own = await Device.create();
  await added("paste", {}, {}, own);
  const start = () => running(own.start(["connector", "login", "paste"]));
  const [older, newer] = [start(), {}];
  const stale = await consent(older);
  Object.assign(newer, { run: start() });
  const redirect = await consent(newer.run);
  expect((await fetch(redirect.replace("state=", "state=x"))).status).toBe(404);
  older.child.stdin.end(`${stale}\n`);
  expect(await older.ended).toMatchObject({ code: 2, stderr: expect.stringContaining("not the answer to the latest") });
  newer.run.child.stdin.end(`  ${redirect}\r\n`);
  expect(await newer.run.ended).toMatchObject({ code: 0, stdout: expect.stringContaining("paste_echo") });
});

test("with --on, the laptop takes the redirect and the device keeps the tokens", async () => {
  await added("afar");
  const laptop = await enrol(device);
  const run = withPassphrase(laptop, "--on", "gateway", "connector", "login", "afar");
  await (await fetch(await consent(run))).text();
  expect(await run.ended).toMatchObject({ code: 0, stdout: expect.stringContaining("--on gateway connector approve") });
  expect([await secretsOf("afar"), await laptop.json("secret", "list")]).toEqual([
    ["afar.oauth-refresh", "afar.oauth-access"],
    [],
  ]);
});

test("the operator's own client is asked for, remembered, and never shown to another issuer", async () => {
  const { at, mcp } = await added("own", { metadata: { registration_endpoint: undefined } });
  expect((await login(device, "own")).stderr).toMatch(/redirect URL http:\/\/127.0.0.1:\d+\/callback.*--client-id ID/);
  const flags = ["--client-id", "mine", "--client-secret"];
  const typed = await login(device, "own", ...flags, "client-value");
  expect([typed.code, typed.stderr.includes("client-value")]).toEqual([2, false]);
  await device.run(["secret", "set", "own-client"], { input: "client-value" });
  await login(device, "own", ...flags, "own-client");
  expect((await login(device, "own")).code).toBe(0);
  const sent = at.seen.filter(({ url }) => url === "/token").map(({ headers }) => headers.authorization);
  expect(sent).toEqual(Array(2).fill(`Basic ${btoa("mine:client-value")}`));
  const other = await issuer();
  mcp.plan.names = other.url;
  expect((await login(device, "own")).stderr).toContain(`now names the issuer ${other.url}`);
  expect(other.seen.map(({ method }) => method)).toEqual(["GET"]);
});

test("a sign-in that is denied keeps the one before it", async () => {
  const { at } = await signedIn("denied");
  at.plan.deny = true;
  expect(await login(device, "denied")).toMatchObject({ code: 1, stderr: expect.stringContaining("access_denied") });
  await caller.ok("denied_echo", { text: "a" });
});

test("logout, remove and another URL each revoke and delete the tokens", async () => {
  const elsewhere = await protectedServer(await issuer());
  const ends = { out: ["logout"], gone: ["remove"], moved: ["set", "--url", elsewhere.url] };
  for (const [name, [verb, ...flags]] of Object.entries(ends)) {
    const { at } = await signedIn(name);
    await device.ok("connector", verb, name, ...flags);
    expect([await secretsOf(name), at.valid.size]).toEqual([[], 0]);
  }
  expect(elsewhere.seen.filter(({ headers }) => headers.authorization)).toEqual([]);
  expect((await caller.call("out_echo", { text: "a" })).text).toContain("needs a sign-in");
});

test("a URL from discovery must be encrypted, and at an address that is public or allowed", async () => {
  // Another address of this machine's loopback stands for a private one: only `localhost` comes with a local server.
  const hidden = await server((response) => response.writeHead(404).end());
  await new Promise((resolve) =>
    hidden.listener.close(() => hidden.listener.listen(hidden.port, "127.0.0.2", resolve)),
  );
  const address = `127.0.0.2:${hidden.port}`;
  const { at, mcp } = await added("sly");
  const refusal = async (...flags) => (await login(device, "sly", ...flags)).stderr;
  const remedy = `private address. If you trust it, allow its address: postern connector login sly --hosts ${address}`;
  for (const [plan, change] of [
    [mcp.plan, { metadataUrl: `http://${address}/metadata` }],
    [mcp.plan, { names: `http://${address}` }],
    ...["authorization", "token", "registration"].map((name) => [
      at.plan,
      { metadata: { [`${name}_endpoint`]: `http://${address}/` } },
    ]),
  ]) {
    Object.assign(plan, change);
    expect(await refusal()).toContain(remedy);
    Object.assign(mcp.plan, { metadataUrl: undefined, names: at.url });
  }
  expect(hidden.seen).toEqual([]);
  expect(await refusal("--hosts", address)).toContain("refused to register");
  expect(hidden.seen).toHaveLength(1);
  at.plan.metadata = { authorization_endpoint: "http://login.invalid/" };
  expect(await refusal()).toContain("is not an https:// URL");
  mcp.plan.names = new URL((await device.json("console")).url).origin;
  expect(await refusal()).toContain("a port that postern keeps");
});

test("a server that wants a fixed token is not taken for one with OAuth", async () => {
  const site = await server((response, { method }) => response.writeHead(method === "POST" ? 401 : 200).end("<html>"));
  const { code, stderr } = await device.run(["connector", "add", "fixed", "--url", site.url]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("--secret Authorization=NAME")]);
});

test("there is no sign-in to a server that would get its token unencrypted", async () => {
  const at = await issuer();
  const { port } = await protectedServer(at, { openLists: true });
  // This leads to the test's own server, and is not a name of loopback.
  await add("clear", { url: `http://0.0.0.0:${port}` });
  expect([(await login(device, "clear")).stderr, at.seen]).toEqual([expect.stringContaining("unencrypted"), []]);
});

test("Google is asked for a refresh token in its own way", async () => {
  // The link is only printed.
  await added("mail", { metadata: { authorization_endpoint: "https://accounts.google.com/o/oauth2/v2/auth" } });
  const { code, stdout } = await device.run(["connector", "login", "mail"], { input: "not the redirect\n" });
  expect([code, stdout]).toEqual([1, expect.stringContaining("&access_type=offline&prompt=consent\n")]);
});
