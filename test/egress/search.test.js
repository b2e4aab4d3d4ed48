import { expect, test } from "vitest";
import { Device, expectDenied, folder, page, server } from "../rig/index.js";
import { resolver } from "./network.js";

const KEY = "key-0123456789";
const docs = await page("E42 means that the filter is blocked.");
const work = folder({ "hr/salaries.csv": "ada,100", "old/a.txt": "" });
let reply;
const provider = await server((response) => reply(response));
const answers = (value) => {
  reply = (response) => response.end(JSON.stringify(value));
};
const hit = { title: "Error E42", url: `${docs.url}/e42` };
const found = (...more) => answers({ results: [{ ...hit, content: "It's the\nfilter." }, ...more] });

const device = await Device.serving();
await device.run(["secret", "set", "search"], { input: KEY });
const labels = [{ path: `${work}/hr/**`, level: "confidential" }];
const use = (name, more) =>
  device.configure({ labels, search: { provider: name, url: provider.url, secret: "search" }, ...more });
const coder = (...flags) => device.caller("--role", "coder", "--write", work, ...flags);
const query = "E42 & pump=#1";

test("it is offered only once a provider is set", async () => {
  const caller = await coder();
  expect(await caller.tools()).not.toContain("web_search");
  expectDenied(await caller.call("web_search", { query }), "scope", "tool_unavailable");
  use("searxng");
  const listed = await (await caller.mcp()).listTools();
  expect(listed.tools.map(({ name }) => name)).toContain("web_search");
  expect(Buffer.byteLength(JSON.stringify({ tools: listed.tools }))).toBeLessThanOrEqual(9000);
});

test.each([
  ["searxng", "GET /search", "authorization", { results: [{ ...hit, content: "It's the\nfilter." }] }],
  [
    "brave",
    "GET /res/v1/web/search",
    "x-subscription-token",
    { type: "search", web: { results: [{ ...hit, description: "It&#x27;s the filter." }] } },
  ],
  ["exa", "POST /search", "x-api-key", { results: [{ ...hit, highlights: ["It's the filter."], author: null }] }],
])("%s gives the one shape of result", async (name, route, header, answer) => {
  use(name);
  answers(answer);
  const text = await (await coder()).ok("web_search", { query });
  expect(text.split("\n\n").slice(1)).toEqual([`1. Error E42\n   ${hit.url}\n   It's the filter.`]);
  const { method, url, headers, body } = provider.seen.at(-1);
  const { pathname, searchParams } = new URL(url, provider.url);
  expect([`${method} ${pathname}`, searchParams.get("q") ?? JSON.parse(body).query]).toEqual([route, query]);
  expect(headers[header]).toContain(KEY);
  expect(JSON.stringify(await device.journal())).not.toContain("pump");
});

test("a fault names its remedy, and the key is never shown or sent on", async () => {
  const caller = await coder();
  const said = async (name, status, body = KEY, headers = {}) => {
    use(name);
    reply = (response) => response.writeHead(status, headers).end(body);
    const { isError, text } = await caller.call("web_search", { query });
    expect([isError, text.includes(KEY)]).toEqual([true, false]);
    return text;
  };
  expect(await said("searxng", 403)).toContain("add json to search.formats");
  expect(await said("exa", 401)).toContain("postern secret set search");
  expect(await said("brave", 200, "<html>")).toContain("did not answer as brave does");
  expect(await said("exa", 200, "x".repeat(3 * 2 ** 20))).toContain("over 2 MiB");
  expect(await said("searxng", 200, '{"results":[],"unresponsive_engines":[["a","CAPTCHA"]]}')).toContain("engines");
  await said("brave", 307, "", { location: docs.url });
  expect(docs.seen).toEqual([]);
  answers({ type: "search" });
  expect(await caller.ok("web_search", { query })).toContain("No results");
  use("searxng");
  found({ title: null, url: `${docs.url}/b`, content: KEY }, { title: "Script", url: "javascript:alert(1)" });
  expect(await caller.ok("web_search", { query })).toMatch(/\/b\n {3}\[secret search\]$/);
});

test("after a search, granted hosts and searching still work, and R2 asks until a reset", async () => {
  use("searxng");
  found();
  const caller = await coder("--hosts", docs.host, "--mode", "auto");
  await caller.ok("web_search", { query });
  expect(await caller.ok("web_fetch", { url: `${docs.url}/other` })).toContain("filter is blocked");
  await caller.ok("web_search", { query });
  await device.stop();
  await device.serve();
  const push = () => caller.call("shell_exec", { command: "git push" });
  expect((await push()).verdict).toMatchObject({ decision: "ask", layer: "posture", code: "untrusted_content" });
  expect(await device.ok("posture", "reset", caller.name)).toContain("search results from");
  expect((await push()).verdict.decision).toBe("allow");
});

test("after a search, * reaches only a result's exact URL, with its redirects", async () => {
  // No name resolves, and this proxy plays every public host.
  const web = await server((response, { url }) =>
    url.includes("forum")
      ? response.writeHead(302, { location: "http://wiki.example/e42" }).end()
      : response.end("Blocked."),
  );
  const config = { search: { provider: "searxng", url: provider.url } };
  const own = await Device.serving(config, { ...resolver({}).env, HTTP_PROXY: web.url });
  const caller = await own.caller("--role", "coder", "--hosts", "*");
  found({ title: "Forum", url: "http://forum.example/t/1#top" });
  await caller.ok("web_search", { query });
  for (const url of ["http://forum.example/t/1?data=x", "http://wiki.example/e42"])
    expectDenied(await caller.call("web_fetch", { url }), "posture", "network_closed");
  expect(web.seen).toEqual([]);
  expect(await caller.ok("web_fetch", { url: "http://forum.example/t/1" })).toContain("Blocked.");
  expectDenied(await caller.call("web_search", { query }), "posture", "network_closed");
});

test("a taint closes it, and so do its own results if the policy lists the provider", async () => {
  found();
  const caller = await coder("--clearance", "confidential");
  await caller.ok("file_read", { path: "hr/salaries.csv" });
  const asked = provider.seen.length;
  expectDenied(await caller.call("web_search", { query }), "posture", "network_closed");
  expect(provider.seen).toHaveLength(asked);

  use("searxng", { policy: { untrustedHosts: ["127.0.0.1"] } });
  const strict = await coder();
  await strict.ok("web_search", { query });
  expectDenied(await strict.call("web_search", { query }), "posture", "network_closed");
});
