// @module-tag slow
// Callers that sign in at a real oidc-provider.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { json } from "node:stream/consumers";
import { auth, Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { decodeJwt, SignJWT, UnsecuredJWT } from "jose";
import Provider from "oidc-provider";
import { expect, test } from "vitest";
import { atEnd, Caller, Device, folder, handy, server, until } from "../../rig/index.js";

const TOKEN_LIFETIME_S = 3600;
let kids = 0;

function newKey() {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return { ...privateKey.export({ format: "jwk" }), kid: `key${++kids}`, alg: "ES256" };
}

/** An issuer that signs with the first of its keys. Whoever opens its sign-in page is alice, and consents. */
async function newIssuer(keys = [newKey()]) {
  let provider;
  const listener = http.createServer(async (request, response) => {
    issuer.seen.push(request.url);
    if (issuer.isDown) return response.writeHead(502).end();
    if (!request.url.startsWith("/interaction/")) return provider.callback()(request, response);
    const { params } = await provider.interactionDetails(request, response);
    const grant = new provider.Grant({ accountId: "alice", clientId: params.client_id });
    grant.addOIDCScope("device");
    grant.addResourceScope(params.resource, "device");
    const result = { login: { accountId: "alice" }, consent: { grantId: await grant.save() } };
    await provider.interactionFinished(request, response, result);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  atEnd(() => listener.close().closeAllConnections());
  const url = `http://127.0.0.1:${listener.address().port}`;
  const getResourceServerInfo = (_, audience) => ({
    ...{ audience, scope: "device", accessTokenFormat: "jwt", accessTokenTTL: TOKEN_LIFETIME_S },
    jwt: { sign: { alg: "ES256", kid: issuer.keys[0].kid } },
  });
  const machine = { client_secret: "s", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
  const issuer = {
    url,
    seen: [],
    useKeys(...keys) {
      issuer.keys = keys;
      provider = new Provider(url, {
        jwks: { keys },
        clients: ["robot", "stranger"].map((client_id) => ({ client_id, ...machine })),
        clientDefaults: { id_token_signed_response_alg: "ES256" },
        scopes: ["openid", "device"],
        cookies: { keys: ["test"] },
        findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
        features: {
          clientCredentials: { enabled: true },
          registration: { enabled: true },
          devInteractions: { enabled: false },
          resourceIndicators: { getResourceServerInfo },
        },
      });
    },
    /** The subject of such a token is the client. */
    async token(resource, client = "robot") {
      const response = await fetch(`${url}/token`, {
        method: "POST",
        headers: { authorization: `Basic ${btoa(`${client}:s`)}` },
        body: new URLSearchParams({ grant_type: "client_credentials", resource }),
      });
      return (await response.json()).access_token;
    },
  };
  issuer.useKeys(...keys);
  return issuer;
}

const work = folder({ "notes.txt": "a plain note\n" });
const GRANT = ["--tools", "file_read", "--read", work];

async function deviceOf(issuer, ...flags) {
  const device = await Device.serving({ oauth: { issuer: issuer.url, scopes: ["device"] } });
  expect(await device.ok("token", "create", "robot", "--subject", "robot", ...GRANT, ...flags)).toBe("");
  return device;
}

const issuer = await newIssuer();
const device = await deviceOf(issuer);

/** The status, with the refusal if there is one. */
const ask = (token, { url } = device, headers = {}) =>
  new Promise((resolve, reject) => {
    const options = { headers: { authorization: `Bearer ${token}`, ...headers } };
    const answered = async (response) =>
      resolve({
        ...(await json(response)),
        status: response.statusCode,
        challenge: response.headers["www-authenticate"],
      });
    http.get(`${url}/v1/models`, options, answered).on("error", reject);
  });

/** Follows redirects with cookies, as a browser does, up to the client's own address. */
async function browse(start, end) {
  const cookies = new Map();
  for (let [url, hops] = [new URL(start), 0]; ; expect(++hops).toBeLessThan(10)) {
    if (url.href.startsWith(end)) return url.searchParams;
    const response = await fetch(url, { redirect: "manual", headers: { cookie: [...cookies.values()].join("; ") } });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    expect(response.status, await response.text()).toBe(303);
    url = new URL(response.headers.get("location"), url);
  }
}

test("the official client finds the issuer from a 401, signs in, and holds what its subject was granted", async () => {
  await device.ok("token", "create", "assistant", "--subject", "alice", ...GRANT);
  const [kept, redirectUrl, serverUrl] = [{}, "https://assistant.example/back", new URL("/mcp", device.url)];
  const stored = (name, saver) => ({
    [name]: () => kept[name],
    [saver]: (value) => void Object.assign(kept, { [name]: value }),
  });
  const authProvider = {
    redirectUrl,
    clientMetadata: {
      redirect_uris: [redirectUrl],
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code"],
    },
    ...stored("clientInformation", "saveClientInformation"),
    ...stored("tokens", "saveTokens"),
    ...stored("codeVerifier", "saveCodeVerifier"),
    ...stored("discoveryState", "saveDiscoveryState"),
    ...stored("page", "redirectToAuthorization"),
  };
  const connect = async () => {
    const client = new Client({ name: "assistant", version: "1" });
    await client.connect(new StreamableHTTPClientTransport(serverUrl, { authProvider }));
    atEnd(() => client.close());
    return client;
  };
  await expect(connect()).rejects.toThrow("Unauthorized");
  const back = await browse(kept.page, redirectUrl);
  await auth(authProvider, { serverUrl, authorizationCode: back.get("code"), iss: back.get("iss") });

  const client = await connect();
  const read = async (path) => handy(await client.callTool({ name: "file_read", arguments: { path } }));
  const { text, verdict } = await read("notes.txt");
  expect(text).toContain("a plain note");
  expect((await read("/etc/passwd")).verdict).toMatchObject({ decision: "deny", layer: "scope" });
  expect((await device.journal()).find(({ id }) => id === verdict.id)).toMatchObject({
    caller: "assistant",
    unsigned: true,
  });
  for (const name of fs.readdirSync(device.home, { recursive: true })) {
    const file = `${device.home}/${name}`;
    if (fs.statSync(file).isFile()) expect(fs.readFileSync(file, "utf8")).not.toContain(kept.tokens.access_token);
  }
});

test("it is off until an issuer is named, and the issuer must be https", async () => {
  const closed = await Device.serving();
  expect((await fetch(`${closed.url}/.well-known/oauth-protected-resource`)).status).toBe(404);
  const refused = await ask(await issuer.token(closed.url), closed);
  expect(refused).toMatchObject({ status: 401, challenge: 'Bearer realm="postern", error="invalid_token"' });
  const named = await closed.run(["token", "create", "robot", "--subject", "robot"]);
  expect(named).toMatchObject({ code: 2, stderr: expect.stringContaining('"oauth"') });
  await closed.stop();
  closed.configure({ oauth: { issuer: "http://login.example.com" } });
  expect((await closed.run(["token", "list"])).stderr).toContain("expected https://");
});

test("only a named and granted subject gets in, and only once by name", async () => {
  const token = await issuer.token(device.url, "stranger");
  const refused = await ask(token);
  expect(refused).toMatchObject({ status: 403, code: "subject_unknown" });
  await device.ok(...refused.detail.split("run: postern ")[1].replace("NAME", "guest").replace("DIR", work).split(" "));
  expect((await ask(token)).status).toBe(200);
  expect((await device.run(["token", "create", "twin", "--subject", "stranger"])).stderr).toContain("named guest");
  expect(await device.ok("token", "list")).toMatch(/^guest .* stranger$/m);
  await device.ok("revoke", "guest");
  expect((await ask(token)).code).toBe("grant_missing");
  await device.ok("token", "remove", "guest");
  expect((await ask(token)).code).toBe("subject_unknown");
});

test("a token for another audience is refused, whatever Host says", async () => {
  for (const audience of ["https://other.example.com", `${device.url}/mcp2`, `${device.url}/other`]) {
    expect(await ask(await issuer.token(audience))).toMatchObject({
      ...{ status: 401, code: "token_invalid", detail: `The token is not for ${device.url}.` },
      challenge: expect.stringContaining(`resource_metadata="${device.url}/.well-known/oauth-protected-resource"`),
    });
  }
  expect((await ask(await issuer.token("http://localhost:1"), device, { host: "localhost:1" })).status).toBe(401);
});

test("a token from another issuer is refused, even with the same key, and that issuer is never asked", async () => {
  const other = await newIssuer(issuer.keys);
  const refused = await ask(await other.token(device.url));
  expect(refused).toMatchObject({ status: 401, detail: `The token is not from ${issuer.url}.` });
  expect(other.seen).toEqual(["/token"]);
});

test("a token that is unsigned, changed, incomplete or bound to a key is refused", async () => {
  const good = await issuer.token(device.url);
  const [claims, [key]] = [decodeJwt(good), issuer.keys];
  const signed = (more) =>
    new SignJWT({ ...claims, ...more }).setProtectedHeader({ alg: "ES256", kid: key.kid }).sign(key);
  expect((await ask(await signed({}))).status).toBe(200);
  const bad = [
    "opaque",
    new UnsecuredJWT(claims).encode(),
    await new SignJWT(claims).setProtectedHeader({ alg: "HS256", kid: key.kid }).sign(Buffer.from(key.x)),
    (await issuer.token(device.url, "stranger")).replace(/\..*\./, `.${good.split(".")[1]}.`),
    ...(await Promise.all(
      [{ exp: undefined }, { iat: undefined }, { aud: undefined }, { sub: 7 }, { cnf: { jkt: "k" } }].map(signed),
    )),
  ];
  for (const token of bad) expect(await ask(token), token).toMatchObject({ status: 401, code: "token_invalid" });
});

test("a token ends at its expiry, and a clock in the past takes none", async () => {
  const own = await deviceOf(issuer);
  const token = await issuer.token(own.url);
  expect((await ask(token, own)).status).toBe(200);
  for (const late of [TOKEN_LIFETIME_S, 600]) {
    await own.clock.advance(late * 1000);
    expect(await ask(token, own)).toMatchObject({ status: 401, code: "token_expired" });
  }

  const unset = await Device.create({ oauth: { issuer: issuer.url } });
  unset.clock.set("1970-01-02");
  await unset.serve();
  await unset.ok("token", "create", "robot", "--subject", "robot", ...GRANT);
  expect(await ask(await issuer.token(unset.url), unset)).toMatchObject({ status: 503, code: "clock_behind" });
});

test("a new key works at once, a withdrawn one stops, and a flood of unknown keys is one fetch", async () => {
  const rotating = await newIssuer();
  const own = await deviceOf(rotating);
  const [first, oldToken] = [rotating.keys[0], await rotating.token(own.url)];
  expect((await ask(oldToken, own)).status).toBe(200);
  rotating.useKeys(newKey(), first);
  const newToken = await rotating.token(own.url);
  expect([(await ask(newToken, own)).status, (await ask(oldToken, own)).status]).toEqual([200, 200]);

  rotating.useKeys(rotating.keys[0]);
  await own.clock.advance(5 * 60_000);
  expect([(await ask(oldToken, own)).status, (await ask(newToken, own)).status]).toEqual([401, 200]);
  rotating.seen.length = 0;
  await Promise.all(Array.from({ length: 20 }, () => ask(oldToken, own)));
  expect(rotating.seen.filter((url) => url === "/jwks").length).toBeLessThan(4);

  rotating.isDown = true;
  expect((await ask(newToken, own)).status).toBe(200);
  await own.clock.advance(5 * 60_000);
  expect(await ask(newToken, own)).toMatchObject({ status: 503, code: "issuer_unreachable" });
  rotating.isDown = false;
  await own.clock.advance(2000);
  expect((await ask(newToken, own)).status).toBe(200);
});

test("another issuer does not inherit the subjects, whose running work ends", async () => {
  const own = await deviceOf(issuer, "--tools", "shell_exec", "--mode", "auto");
  const caller = new Caller(own, "robot");
  const authorization = `Bearer ${await issuer.token(own.url)}`;
  caller.fetch = (url, init) =>
    fetch(url, { ...init, headers: { ...Object.fromEntries(new Headers(init.headers)), authorization } });
  await caller.ok("shell_exec", { command: "sleep 1000", name: "lasting" });
  const other = await newIssuer();
  own.configure({ oauth: { issuer: other.url } });
  expect((await ask(await other.token(own.url), own)).code).toBe("subject_unknown");
  await until(async () => (await own.json("status")).running === 0);
  expect((await own.run(["doctor"])).stdout).toContain("postern token remove robot");
});

test("the resource is publicUrl, which must be https, and audience replaces it in tokens", async () => {
  const own = await deviceOf(issuer);
  const [oauth, host] = [{ issuer: issuer.url }, "gateway.example.com"];
  own.configure({ oauth, publicUrl: `https://${host}/` });
  expect(await (await fetch(`${own.url}/.well-known/oauth-protected-resource/mcp`)).json()).toEqual({
    resource: `https://${host}/mcp`,
    authorization_servers: [issuer.url],
    bearer_methods_supported: ["header"],
  });
  const answer = async (audience) => (await ask(await issuer.token(audience), own, { host })).code ?? "in";
  expect([await answer(`https://${host}/mcp`), await answer(own.url)]).toEqual(["in", "token_invalid"]);
  own.configure({ oauth: { ...oauth, audience: "api://gateway" }, publicUrl: `https://${host}` });
  expect([await answer("api://gateway"), await answer(`https://${host}`)]).toEqual(["in", "token_invalid"]);
  own.configure({ oauth, publicUrl: `http://${host}` });
  expect(await answer(`http://${host}`)).toBe("token_exposed");
});

test("a token opens no operator's route", async () => {
  const headers = { authorization: `Bearer ${await issuer.token(device.url)}` };
  const response = await fetch(`${device.url}/operator/status`, { method: "POST", headers, body: "{}" });
  expect([response.status, response.headers.get("www-authenticate")]).toEqual([401, 'Signature realm="postern"']);
});

test("doctor reads either kind of metadata, and names what is wrong with it", async () => {
  let metadata;
  const { url } = await server((response, { url }) =>
    url === "/.well-known/oauth-authorization-server/tenant"
      ? response.end(JSON.stringify(metadata))
      : response.writeHead(404).end(),
  );
  const own = await Device.create({ oauth: { issuer: `${url}/tenant` } });
  const found = async (more) => {
    metadata = { issuer: `${url}/tenant`, jwks_uri: `${issuer.url}/jwks`, ...more };
    return JSON.parse((await own.run(["doctor", "--json"])).stdout).find(({ check }) => check === "oauth").text;
  };
  expect(await found({})).toContain("publishes its keys");
  expect(await found({ issuer: `${url}/tenant/` })).toContain(`calls itself "${url}/tenant/"`);
  expect(await found({ jwks_uri: "data:,{}" })).toContain("not https");
  expect(await found({ padding: "x".repeat(300_000) })).toContain("over 256 KiB");
});
