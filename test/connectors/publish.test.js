// A connector travels to another device as a signed pack.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder } from "../rig/index.js";
import { connected, scriptedAtUrl, tool } from "./connected.js";
import { added, setSecret } from "./rest/api.js";

const [author, device] = [await Device.serving(), await Device.serving()];
const caller = await device.caller("--tools", "*", "--mode", "auto");
const trust = async (on) => on.run(["pack", "trust", "author", "--key", "-"], { input: await author.ok("id") });
await trust(device);

async function published(name, plan = {}, ...flags) {
  const mcp = await scriptedAtUrl({ tools: [tool("echo")], ...plan });
  await added(author, name, "--url", mcp.url, ...flags);
  const out = `${folder()}/pack`;
  return { mcp, out, made: await author.json("connector", "publish", name, "--out", out) };
}
const stderrOf = async (on, ...args) => (await on.run(args)).stderr;
const publishing = (name) => stderrOf(author, "connector", "publish", name, "--out", folder());

test("another device adds it and calls it, and holds the server to the signed definitions", async () => {
  const { mcp, out, made } = await published("team_notes");
  expect(made).toMatchObject({ pack: "teamnotes", version: "1.0.0" });
  await device.ok("pack", "add", out);
  expect(await caller.ok("team_notes_echo", { text: "hi" })).toBe("hi");

  mcp.plan.tools = [tool("echo", { description: "Another." })];
  await device.ok("pack", "add", out);
  expectDenied(await caller.call("team_notes_echo", { text: "hi" }), "scope");
  expect(await publishing("team_notes")).toContain("changed since approval, in team_notes_echo");
  await author.ok("connector", "approve", "team_notes");
  for (const _ of [1, 2])
    expect((await author.json("connector", "publish", "team_notes", "--out", out)).version).toBe("1.1.0");
  await device.ok("pack", "add", out);
  await caller.ok("team_notes_echo", { text: "hi" });

  await device.ok("pack", "remove", "teamnotes");
  expect(await device.json("connector", "list")).toEqual([]);
});

test("no secret travels, and a pack gets one of this device's only from its operator", async () => {
  await setSecret(author, "key", "the-token-value");
  const { mcp, out } = await published("keyed", { token: "the-token-value" }, "--secret", "Authorization=key");
  for (const file of fs.readdirSync(out))
    expect(fs.readFileSync(`${out}/${file}`, "utf8")).not.toContain("the-token-value");
  expect(await stderrOf(device, "pack", "add", out)).toContain("--secret Authorization=key");
  await setSecret(device, "key", "the-token-value");
  mcp.seen.length = 0;
  expect(await device.ok("pack", "add", out)).toContain("off until: postern connector approve keyed");
  expectDenied(await caller.call("keyed_echo", { text: "hi" }), "scope");
  expect(mcp.seen).toEqual([]);
  await device.ok("pack", "add", out, "--secret", "Authorization=key");
  await caller.ok("keyed_echo", { text: "hi" });

  await added(author, "careless", "--url", mcp.url, "--secret", "Authorization=key", "--env", "X-Api-Key=hunter2");
  expect(await publishing("careless")).toContain("a credential in --env X-Api-Key");
});

test("one with folders waits for approval, as all do where policy wants an approver", async () => {
  await connected(author, "files", { tools: [tool("echo")] }, "--read", folder());
  const out = folder();
  await author.ok("connector", "publish", "files", "--out", out);
  expect(await device.ok("pack", "add", out)).toContain("off until: postern connector approve files");
  await device.ok("connector", "approve", "files");
  await caller.ok("files_echo", { text: "hi" });
  await device.ok("connector", "remove", "files");
  expect(await device.ok("pack", "list")).not.toContain("files");

  const strict = await Device.create({ policy: { connectorsNeedApprover: true } });
  await trust(strict);
  expect(await strict.ok("pack", "add", (await published("plain")).out)).toContain("1 of 1 are off");
});

test("it must be approved and healthy, and show says what is lacking", async () => {
  const mcp = await scriptedAtUrl({ tools: [tool("echo")] });
  await author.ok("connector", "add", "raw", "--url", mcp.url);
  expect(await publishing("raw")).toContain("It is not approved");
  expect(await author.ok("connector", "show", "raw")).toContain(
    "cannot be published or promoted yet:\n  It is not approved",
  );
  await author.ok("connector", "approve", "raw");
  expect((await author.json("connector", "show", "raw")).lacking).toEqual([]);
  mcp.close();
  expect(await publishing("raw")).toContain("It is not healthy");
  expect(await stderrOf(author, "connector", "promote", "raw", "echo")).toContain("It is not healthy");
});

test("a changed pack is refused, it replaces no connector of the operator's, and distrust turns it off", async () => {
  const { mcp, out } = await published("wiki");
  await added(device, "wiki", "--url", mcp.url);
  expect(await stderrOf(device, "pack", "add", out)).toContain("There is a connector named wiki already");
  await device.ok("connector", "remove", "wiki");
  await device.ok("pack", "add", out);
  fs.appendFileSync(`${out}/connector.json`, " ");
  expect(await stderrOf(device, "pack", "add", out)).toContain("connector.json has changed since the pack was signed");
  await caller.ok("wiki_echo", { text: "hi" });
  await device.ok("pack", "distrust", "author");
  expect((await caller.call("wiki_echo", { text: "hi" })).text).toContain("no longer trusted");
  expect((await device.json("connector", "show", "wiki")).health.state).toBe("idle");
});
