import fs from "node:fs";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test } from "vitest";
import {
  atEnd,
  BUNDLE,
  Caller,
  Device,
  expectDenied,
  folder,
  handy,
  keyPair,
  page,
  subgrantHolder,
  until,
} from "../rig/index.js";

const work = folder({ "src/a.txt": "source", "docs/b.txt": "document", "customers/q3.csv": "a customer row" });
const outside = folder({ "a.txt": "outside" });
const site = await page("a page");
const device = await Device.serving({ labels: [{ path: `${work}/customers`, level: "confidential" }] });
const GRANT = ["--role", "coder", "--write", work, "--hosts", site.host, "--clearance", "confidential"];
const read = (caller, path) => caller.call("file_read", { path });
const LIST = { jsonrpc: "2.0", id: 1, method: "tools/list" };
const codeOf = async (caller) => (await (await caller.post("/mcp", LIST)).json()).code;

test("two sub-agents hold different powers, never more than their parent, and lose them with it", async () => {
  const parent = await device.caller(...GRANT);
  const reader = await subgrantHolder(parent, "--tools", "file_read,host_read", "--read", "src", "--read", outside);
  const writer = await subgrantHolder(parent, "--write", `${work}/docs`, "--clearance", "secret", "--mode", "auto");
  expect(await reader.tools()).toEqual(["file_read", "whoami"]);
  expect((await read(reader, "a.txt")).text).toContain("source");
  const narrowed = await read(reader, `${work}/docs/b.txt`);
  expectDenied(narrowed, "scope", "path_outside");
  expect(narrowed.text).toContain("Your sub-grant is what narrows this");
  expect((await read(reader, `${outside}/a.txt`)).text).toContain("postern grant");
  await writer.ok("file_write", { path: "c.txt", content: "x" });
  expect(await writer.ok("whoami")).toMatch(/Mode: accept-edits.*Clearance: confidential/s);

  await device.ok("grant", parent.name, "--role", "reader", "--read", work);
  expectDenied(await writer.call("file_write", { path: "c.txt", content: "x" }), "scope");
  await device.ok("revoke", parent.name);
  expect(await codeOf(reader)).toBe("grant_missing");
  await device.ok("peer", "remove", parent.name);
  expect(await codeOf(reader)).toBe("key_unknown");
  await device.ok("journal", "verify");
});

test("a sub-grant's folder is compared as its real path at each use", async () => {
  fs.symlinkSync(`${work}/src`, `${work}/current`);
  const holder = await subgrantHolder(await device.caller(...GRANT), "--read", `${work}/current`);
  expect((await read(holder, `${work}/current/a.txt`)).text).toContain("source");
  fs.rmSync(`${work}/current`);
  fs.symlinkSync(outside, `${work}/current`);
  expectDenied(await read(holder, `${work}/current/a.txt`), "scope");
});

test("a chain works only as signed, for its last key, at its device, four links deep, until it expires", {
  tags: "slow",
}, async () => {
  const parent = await device.caller(...GRANT);
  const first = await subgrantHolder(parent, "--tools", "file_read");
  const second = await subgrantHolder(first);
  const bent = (holder, change, key = holder.key) => {
    const chain = JSON.parse(Buffer.from(holder.subgrant, "base64url"));
    change(chain);
    return new Caller(device, "", key, { "postern-grant": Buffer.from(JSON.stringify(chain)).toString("base64url") });
  };
  expect(await codeOf(bent(first, () => {}))).toBeUndefined();
  expect(await codeOf(bent(first, () => {}, keyPair()))).toBe("key_unknown");
  expect(await codeOf(bent(first, ({ links }) => links[0].powers.tools.push("shell_exec")))).toBe("signature_invalid");
  expect(await codeOf(bent(second, ({ links }) => links.shift()))).toBe("signature_invalid");

  const elsewhere = await Device.serving();
  await elsewhere.pin("parent", parent.jwk);
  await elsewhere.ok("grant", "parent", "--role", "reader");
  expect(await codeOf(new Caller(elsewhere, "", first.key, { "postern-grant": first.subgrant }))).toBe(
    "signature_invalid",
  );

  const fourth = await subgrantHolder(await subgrantHolder(second));
  expect(await fourth.tools()).toEqual(["file_read", "whoami"]);
  await expect(subgrantHolder(fourth)).rejects.toThrow(/at most 4/);
  const brief = await subgrantHolder(parent, "--expires", "0.1s");
  await until(async () => (await codeOf(brief)) === "grant_missing");
});

test("a posture is shared by a key and all its sub-grants, old and new", async () => {
  const parent = await device.caller(...GRANT);
  const [one, sibling] = [await subgrantHolder(parent), await subgrantHolder(parent)];
  await read(one, "customers/q3.csv");
  for (const caller of [parent, sibling, await subgrantHolder(parent)])
    expectDenied(await caller.call("web_fetch", { url: site.url }), "posture");
});

test("a sub-agent's home takes a sub-grant, and postern mcp narrows one editor", { tags: "slow" }, async () => {
  const [laptop, agent] = [await device.paired("laptop", ...GRANT), await Device.create()];
  const key = `${folder({ key: JSON.stringify(agent.jwk) })}/key`;
  const printed = JSON.parse(await laptop.ok("subgrant", "gateway", "--key", key, "--role", "reader"));
  await agent.pin("gateway", printed);
  expect(await agent.ok("call", "gateway", "file_read", '{"path":"src/a.txt"}')).toContain("source");
  expect((await agent.run(["call", "gateway", "file_write", '{"path":"x","content":""}'])).code).toBe(1);

  const editor = new Client({ name: "editor", version: "1" });
  const args = [BUNDLE, "mcp", "gateway", "--home", laptop.home, "--tools", "file_read", "--read", "docs"];
  await editor.connect(new StdioClientTransport({ command: process.execPath, args }));
  atEnd(() => editor.close());
  expect((await editor.listTools()).tools.map(({ name }) => name).sort()).toEqual(["file_read", "whoami"]);
  expect(handy(await editor.callTool({ name: "file_read", arguments: { path: "b.txt" } })).text).toContain("document");
  expectDenied(handy(await editor.callTool({ name: "file_read", arguments: { path: "../src/a.txt" } })), "scope");
});

test("a holder is journaled under its own name, beside the peer whose grant it uses", { tags: "slow" }, async () => {
  const [lender, holder] = [await device.paired("lender", ...GRANT), await Device.create()];
  const key = `${folder({ "tester.jwk": JSON.stringify(holder.jwk) })}/tester.jwk`;
  async function lastCall(...flags) {
    await holder.pin("gateway", JSON.parse(await lender.ok("subgrant", "gateway", "--key", key, ...flags)));
    await holder.ok("call", "gateway", "whoami");
    return (await device.journal("--caller", "lender", "--tool", "whoami")).at(-1);
  }
  expect(await lastCall()).toMatchObject({ caller: "lender", holder: "tester" });
  expect(await device.ok("journal", "--caller", "tester")).toContain("tester (under lender) whoami");
  expect((await lastCall("--name", "ci")).holder).toBe("ci");
  await device.pin("known", holder.jwk);
  expect((await lastCall("--name", "ci")).holder).toBe("known");
  expect((await lender.run(["subgrant", "gateway", "--key", key, "--name", "operator"])).code).toBe(2);
});
