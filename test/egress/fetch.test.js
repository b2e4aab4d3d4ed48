import zlib from "node:zlib";
import { beforeAll, describe, expect, test } from "vitest";
import { Device, expectDenied, expectStopped, folder, server, until } from "../rig/index.js";
import { resolver, secureServer } from "./network.js";

const SECRET = "tok_en*0123&456789";
const JAPANESE = Buffer.from("93fa967b8cea", "hex");
const LOOPBACK = ["127.0.0.1"];
const dns = resolver({
  "wiki.test": LOOPBACK,
  "api.test": LOOPBACK,
  "secure.test": LOOPBACK,
  "mapped.test": ["::ffff:127.0.0.1"],
  localhost: ["::1", "127.0.0.1"],
});
const work = folder({ "customers/q3.csv": "ROW" });
const LONG = Array.from({ length: 3000 }, (_, line) => `line ${line} é日本`).join("\n");

const send = (response, type, body, headers) => response.writeHead(200, { "content-type": type, ...headers }).end(body);
const html = (response, body) => send(response, "text/html", body);
const packed = (response, coding, body) => send(response, "text/plain", body, { "content-encoding": coding });
const redirect = (response, location) => response.writeHead(302, { location }).end();
let hanging = 0;
const ROUTES = {
  "/": (response) =>
    html(response, '<h1>Title</h1><script>NOISE</script><a href="next">on</a><img alt=a src="data:,NOISE">'),
  "/header": (response) => send(response, "text/html; charset=Shift_JIS", JAPANESE),
  "/meta": (response) => html(response, Buffer.concat([Buffer.from('<meta charset="shift_jis">'), JAPANESE])),
  "/undeclared": (response) => html(response, "日本語"),
  "/quoting": (response) => send(response, "text/plain", '<meta charset="iso-8859-1"> für'),
  "/based": (response) =>
    html(response, '<head><base target=_top><base href="//docs.test/v2/"><base href="/no/"></head><a href="a">on</a>'),
  "/mislabelled": (response) => send(response, "text/plain", Buffer.from("für", "latin1")),
  "/zstd": (response) => packed(response, "zstd", "PACKED"),
  "/nowhere": (response) => response.writeHead(302).end("Moved"),
  "/bloated": (response) =>
    html(response, `<style>${"a{b:c}".repeat(27_000)}</style>${"<div></div>".repeat(15_000)}<p>One sentence.`),
  "/long": (response) => send(response, "text/plain", LONG),
  "/gzip": (response) => packed(response, "gzip", zlib.gzipSync("PACKED")),
  "/br": (response) => packed(response, "br", zlib.brotliCompressSync("PACKED")),
  "/damaged": (response) => packed(response, "gzip", "PACKED"),
  "/bomb": (response) => packed(response, "gzip", zlib.gzipSync(Buffer.alloc(2e7, "a"))),
  "/tangled": (response) => html(response, "<b>x".repeat(1e6)),
  "/pdf": (response) => send(response, "application/pdf", "%PDF"),
  "/missing": (response) => response.writeHead(404).end("Try /docs"),
  "/short": (response) => response.writeHead(200, { "content-length": 99 }).write("half", () => response.destroy()),
  "/loop": (response) => redirect(response, "/loop"),
  "/to": (response, { query }) => redirect(response, query.get("url")),
  "/leak": (response, { query, headers }) => redirect(response, `${query.get("url")}?${headers.authorization}`),
  "/echo": (response, { headers }) =>
    html(response, `${headers.authorization} ${headers.authorization?.replace("&", "&amp;")}`),
  "/basic"(response, { query }) {
    const credential = Buffer.from(`${query.get("user")}:${SECRET}${query.get("after")}`);
    response.end(`Basic ${credential.toString("base64")} ${credential.toString("base64url")}`);
  },
  "/hang"(response) {
    hanging++;
    response.on("close", () => hanging--).write("start");
  },
};

let device, site, other, secure, caller;
const at = (name, path = "/") => `http://${name}:${site.port}${path}`;
const granted = (hosts, ...flags) =>
  device.caller("--tools", "web_fetch,file_read", "--hosts", hosts.join(","), ...flags);
const get = (url, more, who = caller) =>
  who.call("web_fetch", { url: url.startsWith("/") ? site.url + url : url, ...more });

beforeAll(async () => {
  site = await server((response, request) => {
    const { pathname, searchParams } = new URL(request.url, "http://site");
    ROUTES[pathname](response, { ...request, query: searchParams });
  });
  other = await server((response) => response.end("OTHER"));
  secure = await secureServer("secure.test", (_, response) => response.end("SECURE"));
  device = await Device.create({
    labels: [{ path: `${work}/customers`, level: "confidential" }],
    hostSecrets: [
      { url: at("api.test"), secret: "token" },
      { url: `http://api.test:${other.port}`, secret: "token", header: "X-Api-Key" },
    ],
  });
  await device.run(["secret", "set", "token"], { input: SECRET });
  await device.serve({ ...dns.env, NODE_EXTRA_CA_CERTS: secure.ca });
  const names = [`api.test:${site.port}`, `api.test:${other.port}`, `*.test:${secure.port}`, "typo.test"];
  caller = await granted([site.host, other.host, `127.0.0.1:${secure.port}`, ...names]);
});

describe("reach", () => {
  test("an empty host list reaches nothing, and no name is looked up", async () => {
    const nobody = await device.caller("--tools", "web_fetch");
    for (const url of [site.url, at("unasked.test")])
      expectDenied(await get(url, {}, nobody), "scope", "host_not_granted");
    expect(site.seen).toEqual([]);
    expect(dns.asked()).toBe("");
  });

  test("a name is judged by the address that it resolves to", async () => {
    const named = await granted([`wiki.test:${site.port}`, `*:${site.port}`]);
    for (const name of ["wiki.test", "mapped.test", "[::ffff:127.0.0.1]", "2130706433"]) {
      const result = await get(at(name), {}, named);
      expectDenied(result, "scope", "address_private");
      expect(result.text).toContain("--add --hosts");
    }
    expect(site.seen).toEqual([]);
  });

  test("a listed private address works, and the journal has it", async () => {
    const { text, verdict } = await get(at("api.test"));
    expect(text).toBe(`200 OK from ${at("api.test")}\n\n# Title\n\n[on](${at("api.test", "/next")})![a]()`);
    const dialled = (await device.journal()).filter(({ id, kind }) => id === verdict.id && kind === "effect");
    expect(dialled).toMatchObject([{ effect: { host: "api.test", address: "127.0.0.1" } }]);
  });

  test("localhost connects when it resolves to ::1 first", async () => {
    for (const who of [caller, await granted([`localhost:${site.port}`])]) {
      expect((await get(at("localhost"), {}, who)).text).toContain("# Title");
    }
  });

  test("each redirect is judged before its name is looked up", async () => {
    expect((await get(`/to?url=${other.url}`)).text).toBe(`200 OK from ${other.url}/\n\nOTHER`);
    const result = await get(`/to?url=${at("unasked.test")}`);
    expectStopped(result, "scope", "host_not_granted");
    expect(result.text).toContain("redirects, and unasked.test");
    expect(dns.asked()).not.toContain("unasked");
  });

  test("a certificate is checked against the name", async () => {
    expect((await get(`https://secure.test:${secure.port}`)).text).toContain("SECURE");
    expect((await get(`https://wiki.test:${secure.port}`)).text).toContain("certificate is for another name");
  });

  test("a taint cuts a fetch that is under way", async () => {
    const cleared = await granted([site.host], "--read", work, "--clearance", "confidential");
    const pending = get("/hang", {}, cleared);
    await until(() => hanging === 1);
    await cleared.ok("file_read", { path: "customers/q3.csv" });
    expectStopped(await pending, "posture", "network_closed");
    await until(() => hanging === 0);
  });
});

describe("text", () => {
  test.each([
    ["/header", "日本語"],
    ["/meta", "日本語"],
    ["/undeclared", "日本語"],
    ["/quoting", '<meta charset="iso-8859-1"> für'],
    ["/mislabelled", "f\uFFFDr\n\n[Each \uFFFD may stand for bytes that are not in the page's encoding.]"],
    ["/based", "[on](http://docs.test/v2/a)"],
    ["/bloated", "One sentence."],
    ["/gzip", "PACKED"],
    ["/br", "PACKED"],
  ])("%s reads as %s", async (path, expected) => {
    expect((await get(path)).text).toBe(`200 OK from ${site.url}${path}\n\n${expected}`);
  });

  test("raw gives the source", async () => {
    expect((await get("/", { raw: true })).text).toContain("<script>NOISE");
  });

  test("many fetches at once all answer", async () => {
    for (const { text } of await Promise.all(Array.from({ length: 12 }, () => get("/gzip"))))
      expect(text).toContain("PACKED");
  });

  test.each([
    ["/missing", {}, /^404 Not Found.*Try \/docs/s],
    ["/nowhere", {}, /^302 Found/],
    ["/zstd", {}, /not asked for/],
    ["/pdf", {}, /pdf data, not text/],
    ["/damaged", {}, /compressed answer is damaged/],
    ["/short", {}, /closed the connection early/],
    ["/loop", {}, /more than 10 times/],
    ["/to?url=ftp://127.0.0.1/", {}, /redirects to an address that is not a URL that starts with http/],
    ["/hang", { timeout_s: 0.2 }, /did not finish answering in 0.2 s/],
    ["/tangled", { timeout_s: 2 }, /raw: true|did not finish/],
    ["/gzip", { page: 2 }, /ends with page 1/],
    ["http://typo.test/", {}, /no such name/],
    ["typo.test/page", {}, /starts with http/],
    ["http://me:word@typo.test/", {}, /user name or password/],
  ])("%s fails with its cause", async (url, more, cause) => {
    expect(await get(url, more)).toMatchObject({ isError: true, text: expect.stringMatching(cause) });
  });

  test("the size limit holds after decompression", async () => {
    const [, last] = /page 1 of (\d+)/.exec((await get("/bomb")).text);
    expect(Number(last)).toBeLessThan(500);
    expect((await get("/bomb", { page: Number(last) })).text).toContain("[Cut at 5 MiB.");
  });
});

describe("pages", () => {
  test("they fit a reply and add up to the document, from one request", async () => {
    const before = site.seen.length;
    let whole = "";
    for (let page = 1, more = true; more; page++) {
      const { text } = await get("/long", { page });
      expect(Buffer.byteLength(text)).toBeLessThan(12_000);
      more = text.endsWith(`page: ${page + 1}.]`);
      whole += text.replace(/^.*\n\n/, "").replace(/\n\n\[For more.*$/, "");
    }
    expect(whole).toBe(LONG);
    expect(site.seen.length).toBe(before + 1);
  });

  test("a caller keeps its last eight documents", async () => {
    for (let n = 0; n < 9; n++) await get(`/long?${n}`);
    const before = site.seen.length;
    for (const n of [1, 0]) await get(`/long?${n}`, { page: 2 });
    expect(site.seen.slice(before).map(({ url }) => url)).toEqual(["/long?0"]);
  });

  test("an untrusted document stays readable to its caller alone, and counts again after a reset", async () => {
    const roamer = await granted([`*:${site.port}`, site.host]);
    const twin = await granted([`*:${site.port}`, site.host]);
    const url = at("wiki.test", "/long");
    const before = site.seen.length;
    expect((await get(url, {}, roamer)).text).toMatch(/untrusted content.*line 0 /s);
    expectDenied(await get("/gzip", {}, roamer), "posture", "network_closed");
    for (const who of [roamer, twin]) expect((await get(url, { page: 2 }, who)).text).toContain("page 2 of");
    expect(site.seen.length).toBe(before + 2);
    await device.ok("posture", "reset", roamer.name);
    await roamer.ok("web_fetch", { url: `${site.url}/gzip` });
    await roamer.ok("web_fetch", { url, page: 2 });
    expectDenied(await get("/gzip", {}, roamer), "posture", "network_closed");
    await device.ok("grant", roamer.name, "--tools", "web_fetch", "--hosts", site.host);
    expectDenied(await get(url, { page: 2 }, roamer), "scope", "host_not_granted");
  });
});

describe("a secret that is bound to a host", () => {
  test("is sent there, and is hidden when the server echoes it", async () => {
    const { text } = await get(at("api.test", "/echo"));
    expect(site.seen.at(-1).headers.authorization).toBe(`Bearer ${SECRET}`);
    expect(text).toContain("secret token");
    expect(text).not.toContain("456789");
    expect((await get(at("api.test", "/echo"), { raw: true })).text).not.toContain("456789");
    await get(`http://api.test:${other.port}`);
    expect(other.seen.at(-1).headers["x-api-key"]).toBe(SECRET);
    expect(JSON.stringify(await device.journal())).not.toContain(SECRET);
  });

  test.each(["a", "ab", "abc"])("is hidden in Base64, after the user name %s", async (user) => {
    for (const after of ["", "\n"]) {
      const { text } = await get(`/basic?${new URLSearchParams({ user, after })}`);
      expect(text).toMatch(/Basic \S{2,6}\[secret token\]\S{0,4} \S{2,6}\[secret token\]\S{0,4}$/);
    }
  });

  test("is not carried over a redirect, in a header or in the address", async () => {
    await get(at("api.test", `/to?url=${other.url}/after`));
    expect((await get(at("api.test", `/leak?url=${other.url}`))).text).toContain("holds a stored secret");
    expect(other.seen.at(-1).url).toBe("/after");
    expect(JSON.stringify(other.seen.at(-1))).not.toContain("456789");
  });

  test("is not sent for a caller that reaches the host only through *", async () => {
    await (await granted([`*:${site.port}`, site.host])).ok("web_fetch", { url: at("api.test") });
    expect(site.seen.at(-1).headers.authorization).toBeUndefined();
  });
});
