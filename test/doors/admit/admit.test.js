import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { expect, test } from "vitest";
import { Caller, COVERED, Device, digestOf, keyPair, server, signed, until, verified } from "../../rig/index.js";

const device = await Device.serving();
const caller = await device.caller("--role", "reader");
const epoch = async () => (await fetch(`${device.url}/healthz`)).headers.get("postern-epoch");

const LIST = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
const message = (route = "/mcp", headers = {}) => ({
  url: device.url + route,
  headers: { "content-type": "application/json", ...headers },
  body: LIST,
});
const sign = async (options, key = caller.key, what = message()) =>
  signed(key, what, { audience: device.jwk.kid, epoch: await epoch(), ...options });

async function answer(request) {
  const response = await fetch(request.url, { method: "POST", ...request });
  return response.ok ? "200" : `${response.status} ${(await response.json()).code}`;
}

/** Sends through node:http, which lets a test set Host. */
async function status({ url, method, headers, body }, extra) {
  const [response] = await once(http.request(url, { method, headers: { ...headers, ...extra } }).end(body), "response");
  return response.resume().statusCode;
}

test.each(["/mcp", "/a2a", "/v1/chat/completions", "/v1/models"])(
  "%s wants a signature, and says how to get in",
  async (route) => {
    const response = await fetch(device.url + route, { method: route === "/v1/models" ? "GET" : "POST" });
    expect([response.status, response.headers.get("content-type")]).toEqual([401, "application/problem+json"]);
    expect(await response.json()).toMatchObject({
      code: "signature_missing",
      detail: expect.stringContaining("postern id"),
    });
  },
);

test("another library's signature is accepted, and it accepts the answer's", async () => {
  const request = await sign({ cover: [...COVERED, "@authority", "content-type"].reverse() });
  const response = await fetch(request.url, request);
  expect(response.status).toBe(200);
  expect(await verified(device.jwk, response, request)).toBe(true);
  expect(response.headers.get("signature-input")).toContain(
    '("@status" "signature-input";req "postern-epoch" "content-digest")',
  );
  expect(response.headers.get("content-digest")).toBe(digestOf(await response.text()));
  await expect(verified(device.jwk, response, await sign())).resolves.toBe(false);
});

test("only a pinned key's signature over the whole message gets in", async () => {
  expect(await answer(await sign({}, keyPair()))).toBe("401 key_unknown");
  expect(await answer(await sign({}, { ...keyPair(), jwk: caller.jwk }))).toBe("401 signature_invalid");
  expect(await answer({ ...(await sign()), body: `${LIST} ` })).toBe("401 signature_invalid");
  expect(await answer({ ...(await sign()), url: `${device.url}/a2a` })).toBe("401 signature_invalid");
  expect(await answer({ ...(await sign()), url: `${device.url}/mcp?x` })).toBe("401 signature_invalid");
  expect(await answer(await sign({ tag: "other" }))).toBe("401 signature_invalid");
  expect(await answer(await sign({ cover: COVERED }, caller.key, message("/mcp", { "postern-note": "x" })))).toBe(
    "401 signature_invalid",
  );
  expect(await answer(message("/mcp", { signature: "(((", "signature-input": "postern=1" }))).toBe(
    "401 signature_invalid",
  );
  for (const left of COVERED) {
    expect(await answer(await sign({ cover: COVERED.filter((name) => name !== left) })), left).toBe(
      "401 signature_invalid",
    );
  }
});

test("a message works once, at one device, whatever the sender's clock says", async () => {
  expect(await answer(await sign({ audience: keyPair().jwk.kid }))).toBe("401 audience_wrong");
  expect(await answer(await sign({ epoch: "old", nonce: "kept" }))).toBe("401 epoch_stale");
  const request = await sign({ nonce: "kept", created: new Date("1972-01-01") });
  expect([await answer(request), await answer(request)]).toEqual(["200", "401 replayed"]);
  expect(await answer(await sign({ created: new Date("2100-01-01") }))).toBe("200");
});

test("a foreign Host or Origin is refused, and a tunnel's port is not", async () => {
  expect(await status(await sign(), { host: "other.example" })).toBe(403);
  expect(await status(await sign(), { origin: "https://other.example" })).toBe(403);
  expect(await status(await sign(), { origin: "null" })).toBe(403);
  expect(await status(await sign(), { host: "localhost:9", origin: "http://[::1]:3000" })).toBe(200);
});

test("a body over 8 MiB is refused, whether its length is declared or not", async () => {
  const body = Buffer.alloc(8 * 1024 * 1024 + 1);
  for (const headers of [{ "content-length": body.length }, { "transfer-encoding": "chunked" }]) {
    const request = http.request(`${device.url}/mcp`, { method: "POST", headers, agent: false });
    request.on("error", () => {}).write(headers["content-length"] ? "{" : body);
    expect((await once(request, "response"))[0].statusCode).toBe(413);
    request.destroy();
  }
});

test("a grant counts only while it is there, unexpired and signed by the device", async () => {
  const refusal = async (who) => answer(await sign({}, who.key));
  const pinned = new Caller(device, "pinned");
  await device.pin("pinned", pinned.jwk);
  expect(await refusal(pinned)).toBe("403 grant_missing");
  await device.ok("grant", "pinned", "--role", "reader");
  expect(await refusal(pinned)).toBe("200");
  await device.ok("revoke", "pinned");
  expect((await pinned.post("/mcp", LIST)).status).toBe(403);
  await device.ok("grant", "pinned", "--role", "reader", "--expires", "0.5s");
  await until(async () => (await refusal(pinned)) === "403 grant_missing");

  await device.ok("grant", "pinned", "--role", "reader");
  const captured = await sign();
  await device.stop();
  const file = `${device.home}/config/peers/pinned.json`;
  fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace("file_read", "shell_exec"));
  await device.serve();
  expect(await refusal(pinned)).toBe("403 grant_missing");
  expect(await answer(captured)).toBe("401 epoch_stale");
});

test.each([
  ["unchanged", () => {}, 0],
  ["without its signature", (reply) => delete reply.headers.signature, 3],
  ["with another body", (reply) => Object.assign(reply, { body: reply.body.replace("You are", "You ARE") }), 3],
  [
    "passed off as a stream",
    (reply) =>
      Object.assign(reply, {
        body: `data: ${reply.body}\n\n`,
        headers: { ...reply.headers, "content-type": "text/event-stream" },
      }),
    3,
  ],
])(
  "postern's own requests verify in the other library, and an answer is believed only as signed: %s",
  async (name, tamper, code) => {
    const relay = await server(async (response, { method, url, headers: { host: _, ...headers }, body }) => {
      const real = await fetch(device.url + url, { method, headers, body: body || undefined });
      const { "content-length": __, ...kept } = Object.fromEntries(real.headers);
      const reply = { headers: kept, body: await real.text() };
      if (body.includes("tools/call")) tamper(reply);
      response.writeHead(real.status, reply.headers).end(reply.body);
    });
    const laptop = await device.paired(name.replaceAll(" ", "-"), "--role", "reader");
    await laptop.pin("gateway", device.jwk, "--url", relay.url);
    expect((await laptop.run(["call", "gateway", "whoami"])).code).toBe(code);
    const sent = relay.seen.at(-1);
    expect(await verified(laptop.jwk, { ...sent, url: relay.url + sent.url })).toBe(true);
    expect(sent.headers["content-digest"]).toBe(digestOf(sent.body));
  },
);
