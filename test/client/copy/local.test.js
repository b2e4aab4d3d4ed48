import fs from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { expect, test } from "vitest";
import { atEnd, BUNDLE, folder, handy } from "../../rig/index.js";
import { copyRig, expectBytes, MB, noise, oddLinks } from "./rig.js";

const model = noise(MB);
const { device, laptop, work, grant } = await copyRig({
  files: { "result.bin": model, "repo/.git/hooks/pre-commit": "evil" },
});
const outside = folder({ "diary.txt": "private" });
const local = folder({ "model.bin": model, "app/.env": "TOKEN=1", "app/main.py": "pass" });
fs.symlinkSync(outside, `${local}/app/way-out`);

async function editor(...flags) {
  const client = new Client({ name: "editor", version: "1" });
  const args = [BUNDLE, "mcp", "gateway", "--home", laptop.home, ...flags];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }));
  atEnd(() => client.close());
  return {
    tools: async () => (await client.listTools()).tools.map(({ name }) => name),
    call: async (name, args, options) => handy(await client.callTool({ name, arguments: args }, undefined, options)),
  };
}
const { tools, call } = await editor("--local", local);

test("an editor copies both ways, with progress, and is told only what was copied", async () => {
  expect(await tools()).toEqual(expect.arrayContaining(["upload", "download"]));
  const heard = [];
  const sent = await call(
    "upload",
    { local: "model.bin", remote: "models/" },
    { onprogress: (one) => heard.push(one) },
  );
  expect(sent.text).toBe(`Copied 1 file(s), ${MB} bytes, to ${work}/models/model.bin.`);
  expect(heard[0].message).toContain("model.bin");
  await call("download", { remote: "result.bin", local: "." });
  for (const file of [`${work}/models/model.bin`, `${local}/result.bin`]) expectBytes(file, model);
});

test("nothing outside the folder, no secret and no hook is read or written", async () => {
  for (const path of [`${outside}/diary.txt`, "../x", "app/way-out/diary.txt"]) {
    expect((await call("upload", { local: path, remote: "leak" })).text).toContain("outside the local folder");
    expect((await call("download", { remote: "result.bin", local: path })).text).toContain("outside the local folder");
  }
  expectBytes(`${outside}/diary.txt`, "private");
  const partly = await call("upload", { local: "app", remote: "." });
  expect([partly.isError, partly.text]).toEqual([true, expect.stringContaining("labelled secret on this machine")]);
  expect(fs.readdirSync(`${work}/app`)).toEqual(["main.py"]);
  expect((await call("download", { remote: "repo", local: "." })).text).toContain("git or an editor runs");
  expect(fs.existsSync(`${local}/repo/.git/hooks/pre-commit`)).toBe(false);
  fs.mkdirSync(`${local}/own/.git`, { recursive: true });
  fs.writeFileSync(`${local}/own/.git/config`, "[core]\nhooksPath = .githooks\n");
  const hook = await call("download", { remote: "result.bin", local: "own/.githooks/pre-push" });
  expect(hook.text).toContain("git or an editor runs");
});

test("a link that cannot be followed to its end leads nowhere", async () => {
  fs.mkdirSync(`${local}/odd`);
  oddLinks(`${local}/odd`, outside);
  await call("upload", { local: "odd/chain0/diary.txt", remote: "leak" });
  await call("download", { remote: "result.bin", local: "odd/bytes/new" });
  expect([fs.existsSync(`${work}/leak`), fs.readdirSync(outside)]).toEqual([false, ["diary.txt"]]);
});

test("the tools need --local, follow a narrowed grant, and never cover the home", async () => {
  expect(await (await editor()).tools()).not.toContain("upload");
  const planner = await editor("--local", local, "--mode", "plan");
  expect((await planner.call("upload", { local: "model.bin", remote: "planned" })).text).toContain("Denied by mode");
  const { code, stderr } = await laptop.run(["mcp", "gateway", "--local", `${laptop.home}/..`]);
  expect([code, stderr]).toEqual([2, expect.stringContaining("postern's own home")]);
  const entry = await laptop.ok("connect", "cursor", "--peer", "gateway", "--local", local, "--print");
  expect(Object.values(JSON.parse(entry).mcpServers)[0].args.slice(-2)).toEqual(["--local", local]);
});

const idOf = ({ text }) => /postern approve (\w+)/.exec(text)[1];

test("in plan mode a download writes nothing, whether a flag or the grant sets the mode", async () => {
  const local = folder({ "result.bin": "mine" });
  const refusedBy = async ({ call }) => {
    for (const args of [
      { remote: "result.bin", local: "result.bin", overwrite: true },
      { remote: "result.bin", local: "new/deep/" },
      { remote: "repo", local: "new" },
    ]) {
      expect(await call("download", args)).toMatchObject({ isError: true });
    }
    expect((await call("download", { remote: "result.bin", local: "other" })).text).toContain("Denied by mode");
    expect([fs.readdirSync(local), fs.readFileSync(`${local}/result.bin`, "utf8")]).toEqual([["result.bin"], "mine"]);
  };
  await refusedBy(await editor("--local", local, "--mode", "plan"));
  await grant("--mode", "plan");
  await refusedBy(await editor("--local", local));
  await grant();
});

test("a download replaces a file that differs only when told to, and then as destroying it", async () => {
  fs.writeFileSync(`${local}/kept.bin`, "mine");
  const download = (more) => call("download", { remote: "result.bin", local: "kept.bin", ...more });
  expect((await download()).text).toContain("overwrite=true");
  const held = await download({ overwrite: true });
  expectBytes(`${local}/kept.bin`, "mine");
  await device.ok("approve", idOf(held));
  // The approval was for losing the file as it was then.
  fs.writeFileSync(`${local}/kept.bin`, "edited");
  const again = await download({ overwrite: true });
  expectBytes(`${local}/kept.bin`, "edited");
  await device.ok("approve", idOf(again));
  expect((await download({ overwrite: true })).isError).toBe(false);
  expectBytes(`${local}/kept.bin`, model);
  expect((await download()).isError).toBe(false);
});

test("in ask mode a new file waits too, and the limit on a file's size holds", async () => {
  fs.writeFileSync(`${work}/big.bin`, noise(2 * MB));
  const { call } = await editor("--local", local, "--mode", "ask", "--limits", "file_mb=1");
  expect((await call("download", { remote: "result.bin", local: "asked" })).text).toContain("Held for approval");
  expect((await call("download", { remote: "big.bin", local: "asked" })).text).toContain("your limit on a file");
  expect(fs.existsSync(`${local}/asked`)).toBe(false);
});

test("a labelled file lands only where it keeps its label", async () => {
  fs.writeFileSync(`${work}/.env`, "TOKEN=2");
  await grant("--clearance", "secret");
  expect((await call("download", { remote: ".env", local: "plain.txt" })).text).toContain("too low for a file");
  expect(fs.existsSync(`${local}/plain.txt`)).toBe(false);
  await call("download", { remote: ".env", local: "." });
  expectBytes(`${local}/.env`, "TOKEN=2");
});
