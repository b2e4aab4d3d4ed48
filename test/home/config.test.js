import fs from "node:fs";
import { expect, test } from "vitest";
import * as z from "zod";
import { configSchema } from "../../src/home/config/schema.ts";
import { Device, expectDenied, folder, invitationOf, until } from "../rig/index.js";

const device = await Device.create();

test.each([
  ['{\n  "firewall": {}\n}', /line 2: unknown key "firewall"\. Known: .*listen.*policy/],
  ['{\n  "polcy": {}\n}', /line 2: unknown key "polcy"\. Did you mean "policy"\?/],
  ['{\n"models": {\n"a": {\n"ulr": "http://x"}}}', /line 4: unknown key "models\.a\.ulr"\. Did you mean "url"\?/],
  ['{\n"name": "a"\n"labels": []}', /line 3: comma expected/],
  ["{\n“name”: 1}", /line 2: .*straight "quotes"/],
  ['{\r\n"listen": {"port": "80"}}', /line 2: listen\.port: .*expected number/],
  ['{"labels": [],\n"labels": []}', /line 2: "labels" is given twice/],
  ['{"labels": [\n{"path": "customers/**", "level": "secret"}]}', /line 2: labels\.0\.path: .*starts with \//],
  ['{"labels": [{"path": "/a",\n"level": "private"}]}', /line 2: labels\.0\.level: .*confidential/],
])("a broken config stops the start and names the line: %j", async (text, cause) => {
  device.configure(text);
  expect(await device.run(["serve", "--port", "0"])).toEqual({
    code: 2,
    stdout: "",
    stderr: expect.stringMatching(cause),
  });
});

test.each(["", " \r\n"])("an emptied config is not written over, and stops the next start: %j", async (text) => {
  const [live, hub] = await Promise.all([Device.serving(), Device.serving()]);
  const invitation = await invitationOf(hub, "live", "--role", "carried");
  const stderr = expect.stringMatching(/postern\.jsonc is empty\. Restore it, or write \{\}/);
  live.configure(text);
  expect(await live.run(["join", "--hub", invitation, "--name", "hub"])).toMatchObject({ stderr });
  expect(fs.readFileSync(`${live.home}/config/postern.jsonc`, "utf8")).toBe(text);
  await live.stop();
  expect(await live.run(["serve", "--port", "0"])).toEqual({ code: 2, stdout: "", stderr });
});

test("a config is read as editors save it", async () => {
  const text = '\ufeff// mine\r\n{ "name": "Café", }\r\n';
  for (const encoding of ["utf8", "utf16le"]) {
    device.configure(Buffer.from(text, encoding));
    await device.serve();
    expect((await (await fetch(`${device.url}/.well-known/agent-card.json`)).json()).name).toBe("Café");
    await device.stop();
  }
});

test("a saved change holds for the next call, and a broken or empty one keeps the last good config", async () => {
  const live = await Device.serving();
  const caller = await live.caller("--role", "reader", "--read", folder({ a: "text" }));
  await caller.ok("file_read", { path: "a" });
  for (const config of [{ policy: { deny: ["file_read"] } }, '{ "polcy": {} }', ""]) {
    live.configure(config);
    expectDenied(await caller.call("file_read", { path: "a" }), "policy");
  }
  await until(() => /last good config stays.*polcy/.test(live.log));
  live.configure({});
  await caller.ok("file_read", { path: "a" });
});

test("the published schema is current (npm run schema), and the default config's examples are valid", async () => {
  expect(JSON.parse(fs.readFileSync("config/postern.schema.json", "utf8"))).toEqual(
    z.toJSONSchema(configSchema, { io: "input" }),
  );
  device.configure(fs.readFileSync("config/postern.jsonc", "utf8").replace(/^ {2}\/\/ (?=["\]} ])/gm, ""));
  await device.ok("peer", "list");
});
