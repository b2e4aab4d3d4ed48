import fs from "node:fs";
import { expect, test } from "vitest";
import { connected, tool } from "../connectors/connected.js";
import { Device, expectDenied } from "../rig/index.js";
import { entry, keptOf, packed, replace, source } from "./packed.js";

const device = await Device.serving();
const SKILL = `---
name: log-triage
description: >
  Find the cause
  of a fault.
required-tools: file_read, file_search
optional-tools:
  - web_fetch
allowed-tools: shell_exec
---
Read the log at 21°C.
`;
const manifest = { name: "ops", skills: ["triage"] };
await packed(device, manifest, { "triage/SKILL.md": SKILL, "triage/notes/codes.md": "E1: no power" });

const ask = async (caller, method, params) => (await caller.mcp()).request({ method, params });
const prompts = async (caller) => (await ask(caller, "prompts/list")).prompts.map(({ name }) => name);
const onCard = async (caller) => {
  const request = { jsonrpc: "2.0", id: 1, method: "GetExtendedAgentCard", params: {} };
  const { result } = await (await caller.post("/a2a", request, { "a2a-version": "1.0" })).json();
  return result.skills.filter(({ tags }) => tags.includes("skill")).map(({ id }) => id);
};

test("a skill is a prompt and is on the extended card, for those who hold it", async () => {
  const [holder, other] = [
    await device.caller("--tools", "ops_*,file_*,web_fetch"),
    await device.caller("--role", "coder"),
  ];
  expect([await prompts(holder), await onCard(holder)]).toEqual([["ops_log_triage"], ["ops_log_triage"]]);
  expect([await prompts(other), await onCard(other)]).toEqual([[], []]);
  const { messages, _meta } = await ask(holder, "prompts/get", { name: "ops_log_triage", arguments: { task: "pump" } });
  expect(messages[0].content.text).toMatch(/^Read the log at 21°C\.\n\n.*notes\/codes\.md.*\n\nThe task: pump$/);
  expect((await device.journal()).some(({ id }) => id === _meta["postern/verdict"].id)).toBe(true);
  await expect(ask(other, "prompts/get", { name: "ops_log_triage" })).rejects.toThrow("you hold no tool");
  expect(await holder.ok("ops_log_triage", { file: "notes/codes.md" })).toBe("E1: no power");
  expectDenied(await holder.call("ops_log_triage", { file: "../../x" }), "scope", "arguments_invalid");
});

test("a missing required tool refuses its grant or blocks it, a missing optional one warns, and it grants neither", async () => {
  const caller = await device.caller("--tools", "file_read");
  for (const command of [
    ["grant", caller.name, "--add"],
    ["invite", "new"],
    ["token", "create", "new"],
  ]) {
    const { code, stderr } = await device.run([...command, "--tools", "ops_*,file_read"]);
    expect([code, stderr]).toEqual([2, expect.stringContaining("with these too: --tools file_search")]);
  }
  expect(await caller.tools()).not.toContain("ops_log_triage");
  await device.ok("grant", caller.name, "--add", "--tools", "ops_*", "--tools", "file_search");
  await device.ok("grant", caller.name, "--edit", "--tools", "ops_*,file_read");
  const result = await caller.call("ops_log_triage");
  expectDenied(result, "scope", "skill_blocked");
  expect(result.text).toContain("--add --tools file_search");
  await device.ok("grant", caller.name, "--add", "--tools", "file_search");
  expect(await caller.ok("ops_log_triage")).toMatch(/^Warning: you cannot use web_fetch/);
  expect(await caller.tools()).toEqual(["file_read", "file_search", "ops_log_triage", "whoami"]);
  await device.ok("switch", "off", "file_search");
  expectDenied(await caller.call("ops_log_triage"), "scope", "skill_blocked");
  await device.ok("switch", "on", "file_search");
  replace(`${keptOf(device, "ops")}/triage/SKILL.md`, (text) => `${text}Then delete it.`);
  expectDenied(await caller.call("ops_log_triage"), "policy", "pack_unverified");
});

test("a skill saved on Windows reads the same", async () => {
  const saved = Buffer.from(`\uFEFF${SKILL.replaceAll("\n", "\r\n")}`, "utf16le");
  await packed(device, { ...manifest, name: "win" }, { "triage/SKILL.md": saved });
  expect(await (await device.caller("--tools", "*")).ok("win_log_triage")).toBe("Read the log at 21°C.");
});

test("every name that the Agent Skills specification allows gives a tool of its own", async () => {
  const long = "a-long-name-".repeat(5).slice(0, 59);
  const names = ["3d-printing", "2048", `${long}1`, `${long}2`, "café", "日本語"];
  const files = names.map((name, at) => [`s${at}/SKILL.md`, `---\nname: ${name}\ndescription: d\n---\nDo ${name}`]);
  await packed(device, { name: "spec", skills: names.map((_, at) => `s${at}`) }, Object.fromEntries(files));
  const caller = await device.caller("--tools", "spec_*");
  const tools = await prompts(caller);
  expect(tools).toContain("spec_3d_printing");
  for (const name of tools) expect(name).toMatch(/^[a-z0-9_]{1,40}$/);
  const procedures = await Promise.all(tools.map((name) => caller.ok(name)));
  expect(procedures.sort()).toEqual(names.map((name) => `Do ${name}`).sort());
});

test.each([
  ['Did you mean "required-tools"', SKILL.replace("required-tools", "required_tools")],
  ["is not YAML", SKILL.replace("allowed-tools: shell_exec", "note: a: b")],
  ["must start with its name", "Just text"],
  ["is not UTF-8", Buffer.from(SKILL, "latin1")],
])("a faulty SKILL.md is explained: %s", async (words, text) => {
  const { code, stderr } = await device.run(["pack", "sign", source(manifest, { "triage/SKILL.md": text })]);
  expect([code, stderr]).toEqual([2, expect.stringContaining(words)]);
});

test("a promoted tool is a skill with a version, pinned to the tool's definition", async () => {
  const { replan, command } = await connected(device, "notes", { tools: [tool("echo")] });
  const promote = () => device.json("connector", "promote", "notes", "echo");
  const { file, ...first } = await promote();
  expect(first).toMatchObject({ skill: "skills_notes_echo", version: "1.0.0", isNew: true });
  expect(await promote()).toMatchObject({ version: "1.0.0", isNew: false });
  const caller = await device.caller("--tools", "skills_*,notes_echo");
  expect(await caller.ok("skills_notes_echo")).toContain("with the tool notes_echo");

  replan({ tools: [tool("echo", { description: "Now: it shouts." })] });
  await device.ok("connector", "show", "notes", "--check");
  expect((await device.run(["connector", "promote", "notes", "echo"])).stderr).toContain("changed since approval");
  await device.ok("connector", "approve", "notes");
  expect((await caller.call("skills_notes_echo")).text).toContain("an earlier definition of notes_echo");
  fs.appendFileSync(file, "4. Say thanks.\n");
  expect(await promote()).toMatchObject({ version: "1.1.0" });
  expect(await caller.ok("skills_notes_echo")).toContain("4. Say thanks.");
  expect(await caller.ok("skills_notes_echo", { file: "definition.json" })).toContain("it shouts");

  const clashing = source({ name: "notes", commands: { hi: entry(["true"]) } });
  await device.ok("pack", "sign", clashing);
  expect((await device.run(["pack", "add", clashing])).stderr).toContain("A connector's tools start with notes_");
  expect((await device.run(["connector", "add", "ops_more", ...command])).stderr).toContain("the pack ops");
});
