// An approval means what was shown.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder } from "../../rig/index.js";

const work = folder({ ".vscode/tasks.json": "{}\n", "notes.txt": "one\n" });
const device = await Device.spawned();
const caller = await device.caller("--role", "coder", "--write", work, "--mode", "ask");
const write = async (path, content) => (await caller.call("file_write", { path, content })).verdict;
const long = (lines) => `${`${"x".repeat(97)}😀\n`.repeat(lines)}the last line\n`;

test("--always on a file that decides what is run covers that content alone", async () => {
  const path = ".vscode/tasks.json";
  expect(await device.ok("approve", (await write(path, "[1]")).id, "--always")).toContain("exactly this content");
  for (const time of [1, 2]) expect((await write(path, "[1]")).decision, `time ${time}`).toBe("allow");
  expect((await write(path, "[2]")).decision).toBe("ask");

  const edit = async (text) => (await caller.call("file_edit", { path, old: "1", new: text })).verdict;
  await device.ok("approve", (await edit("1, 2")).id, "--always");
  expect([(await edit("1, 2")).decision, (await edit("3")).decision]).toEqual(["allow", "ask"]);
});

test("--always on an ordinary file says that it covers any change", async () => {
  const { id } = await write("notes.txt", "two\n");
  expect(await device.ok("approvals", "show", id)).toContain("any change to this file");
  expect(await device.ok("approve", id, "--always")).toContain("any change to this file");
  expect((await write("notes.txt", "three\n")).decision).toBe("allow");
  expect(await device.ok("approvals", "rules")).toMatch(/notes\.txt +any change to this file/);
});

test("a long preview is listed in part, and shown whole on the device and at an approver", {
  tags: "slow",
}, async () => {
  const phone = await device.paired("phone", "--role", "approver");
  const content = long(4000);
  const { id } = await write("long.txt", content);
  await device.stop("SIGKILL");
  await device.serve();
  for (const [desk, ...flags] of [[device], [phone, "--peer", "gateway"]]) {
    const listing = await desk.ok("approvals", ...flags);
    expect(listing).toContain(["postern approvals show", id, ...flags].join(" "));
    expect(listing).not.toContain("the last line");
    const { preview, more } = await desk.json("approvals", "show", id, ...flags);
    expect([preview.endsWith(content.replace(/^(?=.)/gm, "+").trimEnd()), more]).toEqual([true, undefined]);
  }
  expect(await device.ok("approvals", "show", id)).toContain("│ +the last line\n");
  await device.ok("approve", id);
  expect((await write("long.txt", content)).decision).toBe("allow");
  expect(fs.readdirSync(`${device.home}/state/approvals`).filter((name) => name.startsWith(id))).toEqual([]);
});

test("an approver's tool says how to read on, and only to one that is cleared", async () => {
  const { id } = await write("paged.txt", long(100));
  const approver = await device.caller("--role", "approver");
  const next = JSON.parse(/approval_list (\{.*\})/.exec(await approver.ok("approval_list"))[1]);
  expect(await approver.ok("approval_list", next)).toContain("+the last line");
  const low = await device.caller("--role", "approver", "--clearance", "public");
  expect(JSON.stringify(await low.call("approval_list", { id, offset: 8000 }))).not.toContain("xxx");
});

test("a call whose preview cannot be shown whole does not wait", async () => {
  expectDenied(
    await caller.call("file_write", { path: "huge.txt", content: long(22_000) }),
    "policy",
    "preview_too_long",
  );
});

test.each([
  ["approvals", "rules", "--peer", "gateway"],
  ["approvals", "forget", "0123456789ab", "--peer", "gateway"],
  ["journal", "head", "--dir", work],
  ["journal", "verify", "--since", "1h"],
])("%s %s refuses a flag that it would ignore", async (...args) => {
  expect(await device.run(args)).toMatchObject({ code: 2, stderr: expect.stringContaining("does not apply") });
});
