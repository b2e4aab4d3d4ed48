import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { folder } from "../rig/index.js";
import { desk, latin1, SAVED } from "./rig.js";

const { caller, work, put, get, fails } = await desk();
const write = (path, content, more) => caller.ok("file_write", { path, content, ...more });

test("a write makes missing folders, and leaves nothing else behind", async () => {
  await Promise.all(["a", "b"].map((name) => write(`new/deep/${name}`, "é\r\nas typed\n")));
  expect(get("new/deep/a", "utf8")).toBe("é\r\nas typed\n");
  expect(fs.readdirSync(`${work}/new/deep`)).toEqual(["a", "b"]);
  expect(await fails("file_write", { path: "new/deep", content: "" })).toContain("is a folder");
  expect(await fails("file_write", { path: "other/", content: "" })).toContain("names a folder");
  expect(await fails("file_write", { path: "new/deep/a/b", content: "" })).toContain("needs a folder");
});

test.each(Object.entries(SAVED))("a file saved as %s with CRLF stays so", async (_, save) => {
  expect(await write(put("kept", save("a\r\nb\r\n")), "ü\nc\n")).toContain("CRLF");
  expect(get("kept")).toEqual(save("ü\r\nc\r\n"));
  await write("kept", "plain\n", { encoding: "utf-8" });
  expect(get("kept", "utf8")).toBe("plain\r\n");
});

test("a Latin-1 file is not turned into UTF-8 unasked", async () => {
  expect(await fails("file_write", { path: put("old", latin1("21°C\n")), content: "22°C\n" })).toContain("`encoding`");
  await write("old", "22°C\n", { encoding: "latin1" });
  expect(get("old")).toEqual(latin1("22°C\n"));
});

test("a write is by rename, keeps the mode, and drops set-id bits", async () => {
  fs.chmodSync(`${work}/${put("run.sh", "old")}`, 0o4777);
  fs.linkSync(`${work}/run.sh`, `${work}/twin`);
  expect(await write("run.sh", "new")).toContain("hard links");
  expect([get("twin", "utf8"), fs.statSync(`${work}/run.sh`).mode & 0o7777]).toEqual(["old", 0o777]);
});

test("the file tools show a draft to nobody", async () => {
  const draft = put("drafts/.postern-0123456789ab.notes.draft", "TOKEN=1");
  expect(await fails("file_read", { path: draft })).toContain("draft");
  expect(await caller.ok("file_search", { path: "drafts", pattern: "TOKEN" })).toContain("No match");
});

const ROOT = process.getuid() === 0;
/** Without capabilities the service is bound by modes and owners, as an ordinary user is. */
const POWERLESS = ["bwrap", "--dev-bind", "/", "/", "--cap-drop", "ALL", "--die-with-parent"];

describe("a file that a rename cannot replace", () => {
  test.runIf(ROOT).each([
    ["root", []],
    ["a member of its group", POWERLESS],
  ])("another user's keeps its mode and owner when %s edits it (only root can set this up)", async (_, wrapper) => {
    const { caller, work, get, device } = await desk({ files: { theirs: "a long old line\n" }, options: { wrapper } });
    fs.chownSync(`${work}/theirs`, 4242, 0);
    fs.chmodSync(`${work}/theirs`, 0o775);
    await caller.ok("file_edit", { path: "theirs", old: "long old", new: "new" });
    expect(get("theirs", "utf8")).toBe("a new line\n");
    expect(fs.statSync(`${work}/theirs`)).toMatchObject({ uid: 4242, gid: 0, mode: 0o100775 });
    expect(fs.readdirSync(work)).toEqual(["theirs"]);
    expect(fs.readdirSync(device.home, { recursive: true }).filter((name) => name.includes("theirs"))).toEqual([]);
  });

  test("one in a closed folder is written in place, and a read-only one is refused", { tags: "slow" }, async () => {
    const files = { "closed/conf": "old", locked: "old" };
    const { caller, work, get, fails } = await desk({ files, options: { wrapper: POWERLESS } });
    fs.chmodSync(`${work}/locked`, 0o444);
    fs.chmodSync(`${work}/closed`, 0o555);
    await caller.ok("file_write", { path: "closed/conf", content: "newer" });
    fs.chmodSync(`${work}/closed`, 0o755);
    expect(await fails("file_write", { path: "locked", content: "new" })).toContain("mode or owner");
    expect([get("closed/conf", "utf8"), get("locked", "utf8")]).toEqual(["newer", "old"]);
  });
});

test("a full disk leaves the old file whole, by rename and in place", { tags: "slow" }, async () => {
  const work = folder();
  const prepare = `cd ${work} && mkdir closed && echo old | tee conf >closed/conf && chmod 555 closed && exec "$@"`;
  const wrapper = [...POWERLESS, "--size", "65536", "--tmpfs", work, "sh", "-c", prepare, "sh"];
  const { caller, fails } = await desk({ work, options: { wrapper } });
  for (const path of ["conf", "closed/conf"]) {
    expect(await fails("file_write", { path, content: "x".repeat(200_000) })).toContain("disk is full");
    expect(await fails("file_edit", { path, old: "old", new: "x".repeat(200_000) })).toContain("disk is full");
    expect(await caller.ok("file_read", { path })).toBe("1\told");
  }
  // No draft is left to take up the room.
  await caller.ok("file_write", { path: "conf", content: "x".repeat(40_000) });
});
