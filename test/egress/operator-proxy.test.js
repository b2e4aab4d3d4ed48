import { beforeAll, expect, test } from "vitest";
import { Device, expectDenied, folder, page } from "../rig/index.js";
import { companyProxy, resolver, secureServer } from "./network.js";

// Only the proxy knows vendor.test, as in a network whose resolver answers for the inside alone.
const dns = resolver({ "inside.test": ["127.0.0.1"] });
let secure, proxy, lan, caller;

async function behind(url) {
  const env = { HTTPS_PROXY: url, http_proxy: url, NO_PROXY: "other.test, .lan.test", NODE_EXTRA_CA_CERTS: secure.ca };
  const device = await Device.serving({}, { ...dns.env, ...env });
  const hosts = `vendor.test,nas.lan.test,inside.test:${proxy.port},${lan.host}`;
  return device.caller("--role", "coder", "--write", folder({ ca: secure.cert }), "--hosts", hosts);
}

beforeAll(async () => {
  secure = await secureServer("vendor.test", (_, response) => response.end("VENDOR"));
  proxy = await companyProxy(secure.port, "me:p@ss");
  lan = await page("DIRECT");
  caller = await behind(`me:p%40ss@127.0.0.1:${proxy.port}`);
});

test("fetch and commands go through the operator's proxy", async () => {
  expect(await caller.ok("web_fetch", { url: "https://vendor.test/" })).toContain("VENDOR");
  expect(await caller.ok("web_fetch", { url: "http://vendor.test/a" })).toContain("PROXIED");
  const command = "curl -sS --cacert ca https://vendor.test http://vendor.test/b";
  expect(await caller.ok("shell_exec", { command })).toContain("VENDORPROXIED");
  const tunnel = "CONNECT vendor.test:443";
  expect(proxy.seen.splice(0)).toEqual([tunnel, "GET http://vendor.test/a", tunnel, "GET http://vendor.test/b"]);
});

test("NO_PROXY and loopback go direct, and a denied host goes nowhere", async () => {
  expect(await caller.ok("web_fetch", { url: lan.url })).toContain("DIRECT");
  expect((await caller.call("web_fetch", { url: "http://nas.lan.test" })).text).toContain("no such name");
  expectDenied(await caller.call("web_fetch", { url: "https://unlisted.test" }), "scope", "host_not_granted");
  expectDenied(await caller.call("web_fetch", { url: `http://inside.test:${proxy.port}` }), "scope", "address_private");
  expect(proxy.seen).toEqual([]);
});

test("a proxy that refuses is named as the cause, without its password", async () => {
  const refused = await behind(`http://me:WRONG@127.0.0.1:${proxy.port}`);
  for (const url of ["https://vendor.test", "http://vendor.test"]) {
    const { text } = await refused.call("web_fetch", { url });
    expect(text).toContain("proxy answered 407");
    expect(text).not.toContain("WRONG");
  }
});
