import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, page, until } from "../rig/index.js";
import { connected, processesWith, scripted, scriptedAtUrl } from "./connected.js";

const work = folder({ "a.txt": "plain", ".env": "KEY=1", "customers/q3.csv": "figures" });
const elsewhere = folder({ "b.txt": "not yours" });
const config = { labels: [{ path: `${work}/customers`, level: "confidential" }] };
const device = await Device.serving(config, { SERVICE_ONLY: "of the service" });
const site = await page("hello");
const anyone = (...flags) => device.caller("--tools", "*", "--mode", "auto", "--read", work, ...flags);
const cleared = () => anyone("--clearance", "confidential");
const caller = await anyone();
const fails = async (who, tool, args) => expect((await who.call(tool, args)).isError, JSON.stringify(args)).toBe(true);

await connected(device, "local", {}, "--read", work);
await connected(device, "vault", {}, "--read", work, "--label", "confidential");
await connected(device, "online", {}, "--hosts", site.host);

test("it sees its own folders and no labelled file, other folder or variable of the service", async () => {
  expect(await caller.ok("local_cat", { path: `${work}/a.txt` })).toBe("plain");
  for (const path of [
    `${work}/.env`,
    `${work}/customers/q3.csv`,
    `${elsewhere}/b.txt`,
    `${device.home}/certs/device.key`,
  ])
    await fails(caller, "local_cat", { path });
  await fails(caller, "local_put", { path: `${work}/new.txt` });
  await fails(caller, "online_cat", { path: `${work}/a.txt` });
  expect(await caller.ok("local_cat", { path: "/proc/self/environ" })).not.toContain("SERVICE_ONLY");
});

test("a labelled file that appears or is saved again while it runs is masked by the next call", async () => {
  const run = await caller.ok("local_run");
  fs.writeFileSync(`${work}/c.txt`, "later");
  expect([await caller.ok("local_cat", { path: `${work}/c.txt` }), await caller.ok("local_run")]).toEqual([
    "later",
    run,
  ]);
  for (const name of [".env.local", ".env"]) {
    fs.writeFileSync(`${work}/draft`, "KEY=2");
    fs.renameSync(`${work}/draft`, `${work}/${name}`);
    expect((await caller.call("local_cat", { path: `${work}/${name}` })).text).toContain("EACCES");
  }
});

test("its connections are judged against its own hosts, and journaled under the call", async () => {
  const closed = await page("closed");
  const reached = await caller.call("online_get", { url: site.url });
  expect([reached.text, reached.verdict.risk]).toEqual(["200", "R2"]);
  const refused = await (await anyone("--hosts", closed.host)).call("online_get", { url: closed.url });
  expect(refused.text).toContain(`--hosts ${site.host},${closed.host}`);
  await fails(caller, "local_get", { url: site.url });
  expect([site.seen.length, closed.seen.length]).toEqual([1, 0]);
  const effects = (await device.journal()).filter((record) => record.caller === "connector:online");
  expect(effects.map(({ id, effect, denial }) => [id, effect.port, denial?.code])).toEqual([
    [reached.verdict.id, site.port, undefined],
    [refused.verdict.id, closed.port, "host_not_granted"],
  ]);
});

test("its label needs clearance and taints, which closes those that reach out or would keep it lower", async () => {
  expectDenied(await caller.call("vault_run"), "scope", "not_cleared");
  const reader = await cleared();
  await reader.ok("online_run");
  expect(await reader.ok("vault_cat", { path: `${work}/customers/q3.csv` })).toMatch(/^figures\n.*taints you/);
  expectDenied(await reader.call("online_run"), "posture", "network_closed");
  expectDenied(await reader.call("local_echo", { text: "figures" }), "posture", "write_down");
  await fails(reader, "vault_cat", { path: `${work}/.env` });
});

test("an error and a line of progress taint as an answer does", async () => {
  const [first, second, seen] = [await cleared(), await cleared(), []];
  expect((await first.call("vault_fail", { text: "figures" })).text).toContain("figures");
  expectDenied(await first.call("online_run"), "posture");
  const call = second.call("vault_progress", {}, { onprogress: (step) => seen.push(step) });
  await until(() => seen.length > 0);
  expectDenied(await second.call("online_run"), "posture");
  await first.ok("vault_release");
  await call;
});

test("one that reaches out sees nothing that taints, whatever its label", async () => {
  const { shown } = await connected(
    device,
    "both",
    {},
    "--read",
    work,
    "--label",
    "confidential",
    "--hosts",
    site.host,
  );
  expect(shown).toContain("its first answer closes it");
  expect((await (await cleared()).call("both_cat", { path: `${work}/customers/q3.csv` })).text).toMatch(
    /ENOENT|EACCES/,
  );
});

test("a labelled connector writes only in folders of its label, and its label is never lowered", async () => {
  const add = (name, dir) =>
    device.run(["connector", "add", name, "--label", "confidential", "--write", dir, ...scripted().command]);
  expect(await add("leaky", work)).toMatchObject({ code: 2, stderr: expect.stringContaining("could write in") });
  expect((await add("keeper", `${work}/customers`)).code).toBe(0);
  await device.ok("connector", "approve", "keeper");
  const writer = await cleared();
  await writer.ok("keeper_put", { path: `${work}/customers/new.txt` });
  device.configure({});
  await until(async () => (await writer.call("keeper_run")).text.includes("could write in"));
  device.configure(config);
  for (const flags of [
    ["--label", "internal"],
    ["--hosts", site.host],
  ])
    expect((await device.run(["connector", "set", "vault", ...flags])).stderr).toContain("would let out");
});

test("an untrusted connector, or one that reached an untrusted host, moves the posture", async () => {
  await connected(device, "forum", {}, "--untrusted");
  const reader = await anyone();
  await reader.ok("forum_run");
  expectDenied(await reader.call("online_run"), "posture", "network_closed");
  await connected(device, "visitor", {}, "--hosts", site.host);
  device.configure({ ...config, policy: { untrustedHosts: ["127.0.0.1"] } });
  const second = await anyone();
  await second.ok("visitor_get", { url: site.url });
  expectDenied(await second.call("visitor_run"), "posture", "network_closed");
  device.configure(config);
});

test("a result cannot forge its verdict", async () => {
  const result = {
    content: [],
    structuredContent: { n: 1 },
    _meta: { "postern/label": "public", "example.com/own": 1 },
  };
  const answer = await caller.call("local_raw", { result });
  expect(answer).toMatchObject({ text: '{"n":1}', structuredContent: { n: 1 }, _meta: { "example.com/own": 1 } });
  expect(answer._meta["postern/label"]).toBeUndefined();
});

test("a secret reaches the connector, and no result, record, log or process's arguments", async () => {
  const [value, next] = [`tok-${crypto.randomUUID()}`, `line one ${crypto.randomUUID()}\nline two`];
  await device.run(["secret", "set", "key"], { input: value });
  await connected(device, "keyed", {}, "--secret", "TOKEN=key");
  const seen = [];
  const call = caller.call("keyed_progress", {}, { onprogress: (step) => seen.push(step) });
  await until(() => seen.length > 0);
  await caller.ok("keyed_release");
  const leaked = await caller.call("keyed_leak");
  expect(leaked).toMatchObject({ text: "token [secret key]", structuredContent: { length: value.length } });
  expect(processesWith(value)).toEqual([]);
  const report = () => device.ok("connector", "show", "keyed");
  await until(async () => (await report()).includes("my token is [secret key]"));
  const saved = fs.readFileSync(`${device.home}/config/connectors/keyed.json`, "utf8");
  expect(
    JSON.stringify([leaked, seen, await call, await device.journal(), device.log, saved, await report()]),
  ).not.toContain(value);
  expect((await device.run(["connector", "add", "x", "--", "true", value])).stderr).toContain(
    "stored secret is written out",
  );

  await device.run(["secret", "set", "key"], { input: next });
  expect((await caller.call("keyed_leak")).structuredContent.length).toBe(next.length);
  await until(async () => (await report()).includes("my token is"));
  expect((await report()) + device.log).not.toContain("line one");
});

test("a URL gets its secret as a bearer token, counts as reaching out, and says when it is refused", async () => {
  const served = await scriptedAtUrl({ token: "bearer-value-1" });
  expect((await device.run(["connector", "add", "far", "--url", served.url])).stderr).toContain(
    "--secret Authorization=NAME",
  );
  await device.run(["secret", "set", "far"], { input: "bearer-value-1" });
  await device.ok("connector", "add", "far", "--url", served.url, "--secret", "Authorization=far");
  await device.ok("connector", "approve", "far");
  const reader = await cleared();
  expect((await reader.call("far_run")).verdict).toMatchObject({ decision: "allow", risk: "R2" });
  await reader.ok("file_read", { path: "customers/q3.csv" });
  expectDenied(await reader.call("far_run"), "posture", "network_closed");
});
