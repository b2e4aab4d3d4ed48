import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";
import { coderOn, waitFor } from "../sandbox/commands.js";
import { idOf, treeOf } from "./tree.js";

let device;
beforeAll(async () => {
  device = await Device.serving();
});

const TOKEN = "//registry.example.com/:_authToken=npm_0123456789abcdefghijklmnopqrstuvwxyz\n";
const regrant = (coder, ...flags) => device.ok("grant", coder.name, "--edit", ...flags);

test("the tools come with any tool that writes, and a writable folder", async () => {
  const holds = async (...flags) => {
    return (await (await device.caller(...flags)).call("file_changes", {})).verdict.decision === "allow";
  };
  expect(await holds("--tools", "file_edit", "--write", folder())).toBe(true);
  expect(await holds("--role", "reader", "--write", folder())).toBe(false);
  expect(await holds("--role", "coder", "--read", folder())).toBe(false);
});

test("a caller sees and undoes only its own calls, and cannot reach the store", async () => {
  const coder = await coderOn(device, { a: "a" });
  const other = await coderOn(device, coder.work);
  const id = idOf(await coder.sh("rm a"));
  for (const tool of ["file_changes", "file_undo"])
    expect((await other.call(tool, { id })).text).toContain("You have no call");
  expect((await other.call("file_changes", {})).text).not.toContain(id);
  expect((await coder.sh(`ls ${device.home}/state/undo`)).isError).toBe(true);
  expect(treeOf(coder.work)).toEqual({});
});

test("an undo is judged as a write, by the present grant and mode", async () => {
  const coder = await coderOn(device, { "in/a": "a", b: "b" });
  const id = idOf(await coder.sh("rm in/a b"));
  await regrant(coder, "--write", `${coder.work}/in`);
  expect((await coder.call("file_undo", { id })).verdict).toMatchObject({ decision: "deny", code: "path_outside" });
  await regrant(coder, "--write", coder.work, "--mode", "ask");
  const held = await coder.call("file_undo", { id });
  expect(held.verdict.decision).toBe("ask");
  expect(treeOf(coder.work)).toEqual({ in: "755 folder" });
  await device.ok("approve", idOf(held));
  expect((await coder.call("file_undo", { id })).text).toMatch(/^Undone/);
});

test("a protected file comes back at R3, and its approver sees the content", async () => {
  const coder = await coderOn(device, { ".vscode/tasks.json": "old task\n" });
  const write = () => coder.call("file_write", { path: ".vscode/tasks.json", content: "new task\n" });
  await device.ok("approve", idOf(await write()));
  const held = await coder.call("file_undo", { id: idOf(await write()) });
  expect(held.verdict).toMatchObject({ decision: "ask", risk: "R3" });
  expect(await device.ok("approvals", "show", idOf(held))).toContain("+old task");
});

test("a link that is swapped in for a folder is not followed, even by --force", async () => {
  const [coder, outside] = [await coderOn(device, { "in/a": "a" }), folder()];
  const id = idOf(await coder.sh("rm in/a"));
  await coder.out(`rmdir in && ln -s ${outside} in`);
  expect((await coder.call("file_undo", { id })).isError).toBe(true);
  expect((await device.run(["undo", id, "--force"])).code).toBe(1);
  expect(treeOf(outside)).toEqual({});
});

test("kept content has the label that it had then", async () => {
  const coder = await coderOn(device, { ".npmrc": TOKEN }, "--clearance", "secret", "--mode", "auto");
  const id = idOf(await coder.call("file_write", { path: ".npmrc", content: "fund=false\n" }));
  expect((await coder.call("file_changes", { id })).text).toContain("Left out: 1 labelled");
  await regrant(coder, "--clearance", "internal");
  for (const [tool, args] of [
    ["file_changes", { id, path: ".npmrc" }],
    ["file_undo", { id }],
  ]) {
    const result = await coder.call(tool, args);
    expect(result.verdict.code).toBe("not_cleared");
    expect(result.text).not.toContain("npm_0123");
  }
  await regrant(coder, "--clearance", "secret");
  expect((await coder.call("file_changes", { id, path: ".npmrc" })).text).toContain("npm_0123");
  expect((await coder.call("file_write", { path: "b", content: "" })).verdict.code).toBe("write_down");
});

test("kept content has the label that its path has now, and does not come back with a lower one", async () => {
  const coder = await coderOn(device, { "pay/march.csv": "salaries" });
  const id = idOf(await coder.sh("echo none > pay/march.csv"));
  await device.ok("label", "add", `${coder.work}/pay`, "--level", "confidential");
  for (const args of [{}, { id }]) expect((await coder.call("file_changes", args)).text).not.toMatch(/salaries|march/);
  expect((await coder.call("file_undo", { id })).verdict.code).toBe("not_cleared");

  const undone = await device.json("undo", id);
  await device.ok("label", "remove", `${coder.work}/pay`);
  expect(await device.run(["undo", undone.id])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("was labelled confidential"),
  });
});

test("a secret that no command can change is not copied, and is covered as soon as it is opened", async () => {
  const coder = await coderOn(device, { "config/.env": "KEY=hunter2", a: "a" });
  const isKept = () =>
    Object.values(treeOf(`${device.home}/state/undo`)).some((content) => content.includes("hunter2"));
  const job = await coder.job(`rm a; ${waitFor("go")}`);
  fs.writeFileSync(`${coder.work}/config/.env`, "KEY=hunter2, saved by a person");
  fs.writeFileSync(`${coder.work}/go`, "");
  await coder.result(job);
  await device.ok("undo", job);
  expect(isKept()).toBe(false);

  await device.ok("label", "add", `${coder.work}/config/.env`, "--level", "internal");
  await device.ok("undo", idOf(await coder.sh("rm config/.env")));
  expect(treeOf(coder.work)).toMatchObject({ a: "644 a", "config/.env": "644 KEY=hunter2, saved by a person" });
});
