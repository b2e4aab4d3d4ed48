import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { Device, expectDenied, folder } from "../rig/index.js";
import { entry, keptOf, packed, replace, source } from "./packed.js";

const [device, author] = await Promise.all([Device.serving(), Device.create()]);
const work = folder({ "logs/app.log.1": "line\n".repeat(9000), "small.txt": "x" });
const caller = await device.caller("--tools", "*", "--write", work);
const authorKey = `${folder({ key: JSON.stringify(author.jwk) })}/key`;
const hello = (name, more) => ({ name, commands: { hi: entry(["sh", "{pack}/hi.sh"]) }, ...more });
const HI = { "hi.sh": "echo hello\n" };

async function refused(args, words, by = device) {
  const { code, stderr } = await by.run(args);
  expect(stderr).toContain(words);
  expect(code).not.toBe(0);
}

test("the example pack is signed, added, granted and run", async () => {
  const dir = folder();
  fs.cpSync(fileURLToPath(new URL("../../config/example-pack", import.meta.url)), dir, { recursive: true });
  await device.ok("pack", "sign", dir);
  expect(await device.ok("pack", "add", dir)).toContain("--tools 'example_*,job_*'");
  fs.rmSync(dir, { recursive: true });
  expectDenied(await (await device.caller("--role", "coder")).call("example_largest"), "scope", "tool_not_granted");
  expect(await caller.ok("example_disk_full")).toContain("1. Call example_largest");
  expect(await caller.ok("example_largest", { count: 1 })).toMatch(/^Exit code 0.*\n\d+\t.*app\.log\.1\n$/);
  await caller.ok("example_compress", { file: "logs/app.log.1", keep: true });
  expect(fs.readdirSync(`${work}/logs`)).toEqual(["app.log.1", "app.log.1.gz"]);
  const [{ entries }] = await device.json("pack", "list");
  const hash = expect.stringMatching(/^[0-9a-f]{64}$/);
  expect(entries[0]).toMatchObject({ name: "example_compress", risk: "R1", license: "MIT", hash });
  expect(JSON.stringify(await device.journal())).toContain(`example_compress 1.0.0 (${entries[0].hash.slice(0, 16)})`);
  await device.ok("pack", "remove", "example");
  expect(await caller.tools()).not.toContain("example_largest");
  expect(fs.existsSync(`${device.home}/state/packs/example`)).toBe(false);
});

test("another key's pack runs only while that key is trusted, and no other key takes its name", async () => {
  const dir = source(hello("theirs"), HI);
  await refused(["pack", "add", dir], "postern pack sign");
  await author.ok("pack", "sign", dir);
  await refused(["pack", "add", dir], `${author.jwk.kid}, which signed the pack theirs, is not trusted`);
  await device.ok("pack", "trust", "author", "--key", authorKey);
  expect(await device.json("pack", "signers")).toContainEqual({ name: "author", kid: author.jwk.kid });
  expect(await device.ok("pack", "verify", dir)).toContain("signed by author");
  await device.ok("pack", "add", dir);
  expect(await caller.ok("theirs_hi")).toContain("hello");
  const mine = source(hello("theirs", { version: "2.0.0" }), HI);
  await device.ok("pack", "sign", mine);
  await refused(["pack", "add", mine], "signed by another key");
  expect(await device.ok("pack", "distrust", "author")).toContain("off: theirs");
  expect(await caller.tools()).not.toContain("theirs_hi");
  expectDenied(await caller.call("theirs_hi"), "scope", "tool_unavailable");
});

test.each([
  ["hi.sh", (text) => `${text}echo more\n`, "hi.sh has changed"],
  ["pack.jsonc", (text) => text.replace("R1", "R2"), "pack.jsonc has changed"],
  ["pack.signed.json", (text) => text.replace("R1", "R0"), "signature on the pack edited does not hold"],
])("a change to %s after signing is refused", async (file, edit, words) => {
  const dir = source(hello("edited"), HI);
  await device.ok("pack", "sign", dir);
  replace(`${dir}/${file}`, edit);
  for (const verb of ["verify", "add"]) await refused(["pack", verb, dir], words);
});

test("each run is verified, and sees only the files of its own entry", async () => {
  const commands = { ...hello().commands, ls: entry(["ls", "-AR", "{pack}"], { files: ["lib"] }) };
  const dir = await packed(device, { name: "kept", commands }, { ...HI, "lib/a": "", "lib/.env": "", stray: "" });
  expect(fs.readdirSync(keptOf(device, "kept"), { recursive: true }).sort()).toEqual(["hi.sh", "lib", "lib/a"]);
  fs.writeFileSync(`${keptOf(device, "kept")}/lib/planted`, "");
  expect(await caller.ok("kept_ls")).toMatch(/\n\/run\/pack:\nlib\n\n\/run\/pack\/lib:\na\n$/);
  await caller.ok("kept_hi");
  replace(`${keptOf(device, "kept")}/hi.sh`, () => `touch ${work}/ran`);
  expectDenied(await caller.call("kept_hi"), "policy", "pack_unverified");
  expect(fs.existsSync(`${work}/ran`)).toBe(false);
  await refused(["pack", "verify", "kept"], "hi.sh has changed");
  await device.ok("pack", "add", dir);
  await caller.ok("kept_hi");
  expect(fs.readdirSync(`${device.home}/state/pack-runs`)).toEqual([]);
});

test("a published version never changes, also after its removal", async () => {
  await packed(device, hello("fixed"), HI);
  await device.ok("pack", "remove", "fixed");
  const dir = source(hello("fixed"), { "hi.sh": "echo other\n" });
  await device.ok("pack", "sign", dir);
  await refused(["pack", "add", dir], "A published version never changes");
  await packed(device, hello("fixed", { version: "1.0.1" }), { "hi.sh": "echo other\n" });
  expect(await caller.ok("fixed_hi")).toContain("other");
});

test("start-up opens no file of a pack, and a manifest that was edited in the home does not run", async () => {
  const other = await Device.create();
  await packed(other, hello("gone"), HI);
  await packed(other, { name: "forged", commands: { hi: entry(["echo", "signed"]) } });
  fs.rmSync(keptOf(other, "gone"), { recursive: true });
  replace(`${other.home}/config/packs/forged.json`, (text) => text.replace('"signed"\n', '"forged"\n'));
  fs.writeFileSync(`${other.home}/config/packs/broken.json`, "{");
  const theirs = await (await other.serve()).caller("--tools", "gone_*,forged_*");
  expect(await theirs.tools()).toEqual(["forged_hi", "gone_hi", "whoami"]);
  for (const tool of ["gone_hi", "forged_hi"]) expectDenied(await theirs.call(tool), "policy", "pack_unverified");
  expect((await other.run(["pack", "list"])).stderr).toContain("broken.json is damaged");
  await other.ok("pack", "remove", "broken");
  const { stdout, stderr } = await other.run(["key", "rotate"]);
  expect(stdout + stderr).toContain("The pack gone is tied to the old key");
  await packed(other, hello("gone"), HI);
});

test("a built-in prefix is reserved", async () => {
  const dir = source(hello("host"), HI);
  await device.ok("pack", "sign", dir);
  await refused(["pack", "add", dir], "reserved");
});

const text = { arguments: { x: { type: "string" } } };
test.each([
  [entry(["sh", "-c", "echo {x}"], text), "pasted into a line of code"],
  [entry(["env", "python3", "-c", "{x}"], text), "pasted into a line of code"],
  [entry(["{x}"], text), "cannot choose the program"],
  [entry(["sh", "{pack}/{x}"], text), "could lead out of"],
  [entry(["ls", "--{x}"], text), "would name a flag"],
  [entry(["ls", "{y}"], text), '"run" has no {x}'],
  [entry(["ls", "{y}"]), '"arguments" has no y'],
  [entry(["ls -l"]), "No shell splits it"],
  [entry(["sh", "hi.sh"]), 'write "{pack}/hi.sh"'],
  [entry(["cat", "{pack}/../x"]), "within the pack's folder"],
  [entry(["cat", "{pack}/link"]), "is a link"],
  [entry(["{pack}/dos.sh"]), "LF line ends"],
  [entry(["{pack}/absent"]), "absent is listed, and is missing"],
  [entry(["ls"], { risk: undefined }), "expected a risk tier"],
  [entry(["ls"], { host: true }), 'unknown key "commands.bad.host"'],
])("signing refuses %j", async (bad, words) => {
  const dir = source({ name: "bad", commands: { bad } }, { ...HI, "dos.sh": "#!/bin/sh\r\n" });
  fs.symlinkSync(authorKey, `${dir}/link`);
  await refused(["pack", "sign", dir], words, author);
});
