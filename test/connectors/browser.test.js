// The browser template, with the real server and Chromium in a real sandbox.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, page, server, until } from "../rig/index.js";
import { beside, processesWith } from "./connected.js";
import { added, setSecret } from "./rest/api.js";

const work = folder({
  "index.html": `<body style="background:#00f"><h1>Pump 7</h1>
    <button onclick="localStorage.mark = this.textContent = 'pressed'">Press</button>
    <form><input name=email><input type=password></form>
    <p id=mark></p><script>mark.textContent = 'mark: ' + localStorage.mark</script>`,
  "customers/list.txt": "names",
});
const site = await page("<h1>Outside</h1><button>Buy</button>", "text/html");
const closed = await page("closed");
const forum = await page("<h1>Forum</h1>", "text/html");
const config = {
  labels: [{ path: `${work}/customers`, level: "confidential" }],
  hostSecrets: [{ url: site.url, secret: "site", commands: true }],
};
const device = await Device.serving(config);
await setSecret(device, "site", "the-site-token");
// A copy, since each start of a sandbox looks through the server's whole node_modules for labelled files.
const modules = `${folder()}/node_modules`;
for (const name of ["@playwright", "playwright", "playwright-core"])
  fs.cpSync(beside(`../programs/node_modules/${name}`), `${modules}/${name}`, { recursive: true });
const [SERVER, serverBin] = [`${modules}/@playwright/mcp/cli.js`, folder()];
fs.symlinkSync(SERVER, `${serverBin}/playwright-mcp`);
device.env.PATH = `${serverBin}:${device.env.PATH}`;
const shown = await added(device, "b", "--template", "browser");

const redirect = await server((response) => response.writeHead(302, { location: closed.url }).end());
const hosts = [site.host, redirect.host, forum.host].join();
const caller = await device.caller(
  ...[
    "--tools",
    "b_*,shell_exec,web_fetch,file_read",
    "--write",
    work,
    "--hosts",
    hosts,
    "--clearance",
    "confidential",
  ],
);
const go = (url, who = caller) => who.call("b_browser_navigate", { url });
const look = (who = caller) => who.ok("b_browser_snapshot");
const DEV = "http://127.0.0.1:8123/";

test("no tool runs code or uploads, and it takes no folder, host or secret", async () => {
  expect(shown).not.toMatch(/Warning|evaluate|run_code|file_upload|browser_drop/);
  for (const flag of [`--read=${work}`, "--hosts=example.com", "--secret=A=site"])
    expect((await device.run(["connector", "set", "b", flag])).stderr).toContain("no folder or secret");
});

test("a screenshot of a page that a command serves, on which acting is R1", async () => {
  await caller.ok("shell_exec", { command: "python3 -m http.server 8123 --bind 127.0.0.1", name: "dev" });
  await until(async () => !(await caller.call("web_fetch", { url: DEV })).isError);
  const opened = await go(DEV);
  expect(opened.isError, opened.text).toBeFalsy();
  const shot = await caller.call("b_browser_take_screenshot", { scale: "css" });
  expect(opened.text + shot.text).not.toMatch(/Denied|\.yml/);
  const image = Buffer.from(shot.content.find(({ type }) => type === "image").data, "base64");
  expect([shot.verdict.risk, image.toString("latin1", 1, 4), image.readUInt32BE(16)]).toEqual(["R0", "PNG", 1280]);
  expect((await caller.call("b_browser_click", { target: "button" })).verdict).toMatchObject({
    decision: "allow",
    risk: "R1",
  });
  await go(DEV);
  expect(await look()).toMatch(/Pump 7.*mark: pressed/s);
});

test("another caller has neither that page, that server nor those hosts, and its browser ends with its grant", async () => {
  const other = await device.caller("--tools", "b_*");
  const before = processesWith(SERVER).length;
  expect(await look(other)).toContain("about:blank");
  for (const url of [DEV, site.url]) expectDenied(await go(url, other), "scope", "host_not_granted");
  expect(processesWith(SERVER).length).toBeGreaterThan(before);
  await device.ok("revoke", other.name);
  expect(processesWith(SERVER)).toHaveLength(before);
});

test.each(["file:///etc/passwd", "javascript:alert(1)", "data:text/html,a"])("%s is refused", async (url) => {
  expectDenied(await go(url), "scope");
  expectDenied(await caller.call("b_browser_tabs", { action: "new", url }), "scope");
});

test("a granted host gets no stored credential, and acting on its page is R2", async () => {
  await go(site.url);
  expect(await look()).toContain("Outside");
  expect(site.seen.map(({ headers }) => headers.authorization).filter(Boolean)).toEqual([]);
  expect((await caller.call("b_browser_click", { target: "button" })).verdict).toMatchObject({
    decision: "ask",
    risk: "R2",
  });
});

test("a redirect reaches no host that is not granted", async () => {
  expect((await go(redirect.url)).text).toContain(`${closed.host} is not one of your hosts`);
  expect(closed.seen).toEqual([]);
});

test("an untrusted page closes the network and can still be read, and a reset throws the profile away", async () => {
  device.configure({ ...config, policy: { untrustedHosts: ["127.0.0.1"] } });
  await until(async () => (await go(forum.url)).verdict.decision === "deny");
  expect(await look()).toContain("Forum");
  expectDenied(await go(site.url), "posture", "network_closed");
  await device.ok("posture", "reset", caller.name);
  expect(await look()).toContain("about:blank");
});

test("a taint ends the browser, and closes it", async () => {
  const before = processesWith(SERVER).length;
  await caller.ok("file_read", { path: `${work}/customers/list.txt` });
  expect(processesWith(SERVER).length).toBeLessThan(before);
  expectDenied(await go(site.url), "posture");
  expectDenied(await caller.call("b_browser_snapshot"), "posture");
});

test("add and doctor say what is missing", async () => {
  const bin = folder({ chromium: "" });
  const add = (PATH) => device.run(["connector", "add", "c", "--template", "browser"], { env: { PATH } });
  expect((await add(bin)).stderr).toContain("npm install -g @playwright/mcp");
  expect((await add(serverBin)).stderr).toContain("apt-get install chromium");
  await device.ok("connector", "set", "b", "--env", `PLAYWRIGHT_MCP_EXECUTABLE_PATH=${bin}/chromium`);
  fs.rmSync(`${bin}/chromium`);
  expect((await device.run(["doctor"])).stdout).toContain(`b needs ${bin}/chromium, which is missing`);
});
