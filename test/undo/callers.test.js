// @module-tag slow
// Every other kind of call that can change a folder.
import fs from "node:fs";
import { expect, test } from "vitest";
import { entry, packed } from "../packs/packed.js";
import { Device, folder, server, until } from "../rig/index.js";
import { coderOn, git, repository } from "../sandbox/commands.js";
import { idOf, treeOf, workTree } from "./tree.js";

const TURNS = [
  ["file_write", { path: "a", content: "by a file tool" }],
  ["shell_exec", { command: "rm b" }],
];
const model = await server(async (response, { body }) => {
  const [name, args] = TURNS[JSON.parse(body).messages.filter(({ role }) => role === "assistant").length] ?? [];
  const tool_calls = name && [{ id: "c", type: "function", function: { name, arguments: JSON.stringify(args) } }];
  response.end(
    JSON.stringify({ choices: [{ message: { role: "assistant", content: name ? null : "Done.", tool_calls } }] }),
  );
});
const device = await Device.serving({ models: { cloud: { url: model.url } } });

async function codingRun(work) {
  const coder = await coderOn(device, work, "--models", "cloud");
  const submitted = await coder.call("coding_submit", { goal: "Do it." });
  const id = /Run ([\w-]+)/.exec(submitted.text)[1];
  await until(async () => (await coder.call("coding_status", { id })).text.includes("completed"));
  return { coder, task: id, call: idOf(submitted) };
}

test("a coding run that works in place is undone as one, by the call that submitted it", async () => {
  const work = folder({ a: "a", b: "b" });
  const { coder, call } = await codingRun(work);
  expect(treeOf(work)).toEqual({ a: "644 by a file tool" });
  await coder.ok("file_undo", { id: call });
  expect(treeOf(work)).toEqual({ a: "644 a", b: "644 b" });
});

test("a coding run in a repository loses its branch, by its task's id", async () => {
  const work = repository({ a: "a", b: "b" });
  const { task } = await codingRun(work);
  expect(git(work, "branch")).toContain("postern/");
  await device.ok("undo", task);
  expect(git(work, "branch")).not.toContain("postern/");
  expect(workTree(work)).toMatchObject({ a: "644 a", b: "644 b" });
});

test.each(["inside", "on_host"])("a named command is undone: %s", async (name) => {
  const work = folder({ a: "a" });
  const wipe = entry(["rm", "{file}"], { arguments: { file: { type: "write" } } });
  await packed(
    device,
    { name: `p${name.length}`, commands: { [name]: wipe } },
    {},
    ...(name === "on_host" ? ["--host", name] : []),
  );
  const tool = `p${name.length}_${name}`;
  const caller = await device.caller("--tools", tool, "--write", work, "--mode", "auto");
  let ran = await caller.call(tool, { file: "a" });
  if (ran.verdict.decision === "ask") {
    await device.ok("approve", idOf(ran));
    ran = await caller.call(tool, { file: "a" });
  }
  expect(ran.text).toContain("It removed a.");
  await caller.ok("file_undo", { id: idOf(ran) });
  expect(treeOf(work)).toEqual({ a: "644 a" });
});

test("each input to a terminal is undone by itself, while the terminal goes on", async () => {
  const coder = await coderOn(device, { a: "a", b: "b" });
  const id = idOf(await coder.sh("bash --norc", { tty: true }));
  const first = await coder.call("job_write", { id, input: "rm a\n" });
  await coder.call("job_write", { id, input: "rm b\n" });
  expect(first.text).toContain("It removed a.");
  await coder.ok("file_undo", { id: idOf(first) });
  expect(treeOf(coder.work)).toEqual({ a: "644 a" });
  await coder.call("job_cancel", { id });
});

test("what a connector's tool writes in a granted folder is undone", async () => {
  const work = folder({ a: "a" });
  const modules = fs.realpathSync("test/programs/node_modules");
  const program = ["node", `${modules}/@modelcontextprotocol/server-filesystem/dist/index.js`, work];
  await device.ok("connector", "add", "fs", "--write", work, "--tool-folders", modules, "--", ...program);
  await device.ok("connector", "approve", "fs");
  const caller = await device.caller("--tools", "fs_*", "--write", work, "--mode", "auto");
  const wrote = await caller.call("fs_write_file", { path: `${work}/a`, content: "new" });
  expect(treeOf(work), wrote.text).toEqual({ a: "644 new" });
  await device.ok("undo", idOf(wrote));
  expect(treeOf(work)).toEqual({ a: "644 a" });
});

test("a protected file that an undo restores stands, although the caller has a process running", async () => {
  const coder = await coderOn(device, { ".vscode/tasks.json": "old" });
  const write = () => coder.call("file_write", { path: ".vscode/tasks.json", content: "new" });
  await device.ok("approve", idOf(await write()));
  const id = idOf(await write());
  const job = await coder.job("sleep 600");
  await device.ok("undo", id);
  await coder.call("job_cancel", { id: job });
  expect(fs.readFileSync(`${coder.work}/.vscode/tasks.json`, "utf8")).toBe("old");
});
