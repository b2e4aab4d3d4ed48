// The workspace by itself, with a stand-in for the call, so that a test can act at an exact moment.
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { realPath } from "../../src/lib/fs/files.ts";
import { fileEdit } from "../../src/tools/files/edit.ts";
import { fileWrite } from "../../src/tools/files/write.ts";
import { LeftOut } from "../../src/workspace/walk.ts";
import { Workspace } from "../../src/workspace/workspace.ts";
import { folder } from "../rig/index.js";

const workspace = new Workspace(folder(), { write: async (_call, _real, work) => ({ result: await work() }) });
const DENIAL = { decision: "deny", layer: "scope", code: "path_outside", reason: "outside.", next: "" };

/** Allows what lies in `work`, except `.env`. `afterJudging` runs between a judgement and its use. */
function acting(work, afterJudging = () => {}) {
  const peek = ({ path }) => ({
    what: path,
    denial: path.startsWith(work) && !path.endsWith(".env") ? undefined : DENIAL,
  });
  const seen = [];
  return {
    seen,
    peek,
    caller: { root: "key", id: "key" },
    signal: new AbortController().signal,
    callerState: () => ({ scope: { write: [work], limits: { file_mb: 1 } } }),
    saw: async ({ what }) => void seen.push(what),
    async judge({ path }) {
      const verdict = peek({ path: realPath(path) });
      afterJudging();
      return verdict;
    },
  };
}

describe.each(["sub", "sub/x"])("%s becomes a link to the outside after it was judged", (swapped) => {
  function race(judgements) {
    const [work, outside] = [folder({ "sub/x": "inside" }), folder({ "sub/x": "OUTSIDE" })];
    let count = 0;
    const call = acting(work, () => {
      if (++count !== judgements) return;
      fs.renameSync(`${work}/${swapped}`, `${work}/aside`);
      fs.symlinkSync(`${outside}/${swapped}`, `${work}/${swapped}`);
    });
    return { call, path: `${work}/sub/x`, outside };
  }

  test("a read is denied", async () => {
    const { call, path } = race(1);
    await expect(workspace.readText(call, path, 100)).rejects.toThrow("Denied");
  });

  test.each([1, 2])("a write is denied, after judgement %i", async (judgements) => {
    const { call, path, outside } = race(judgements);
    await expect(fileWrite(workspace).run({ path, content: "new" }, call)).rejects.toThrow("Denied");
    expect(fs.readFileSync(`${outside}/sub/x`, "utf8")).toBe("OUTSIDE");
  });
});

test.each([
  ["its folder is moved out", (work, outside) => fs.renameSync(`${work}/sub`, `${outside}/sub`), "path_moved"],
  ["another program changes the file", (work) => fs.appendFileSync(`${work}/sub/x`, " and more"), "file_changed"],
])("a write stops if %s meanwhile", async (_, act, code) => {
  const work = folder({ "sub/x": "old" });
  function* content() {
    act(work, folder());
    yield Buffer.from("new");
  }
  await expect(workspace.replace(acting(work), `${work}/sub/x`, async () => ({ content }))).rejects.toMatchObject({
    code,
  });
});

test("a write that is no longer allowed when its draft is ready changes nothing", async () => {
  const work = folder({ x: "old" });
  const call = { ...acting(work), peek: () => ({ denial: DENIAL }) };
  await expect(fileWrite(workspace).run({ path: `${work}/x`, content: "new" }, call)).rejects.toThrow("Denied");
  expect([fs.readdirSync(work), fs.readFileSync(`${work}/x`, "utf8")]).toEqual([["x"], "old"]);
});

test("a granted folder that is gone is made again, but nothing above it", async () => {
  const top = folder();
  const write = (work) => fileWrite(workspace).run({ path: `${work}/x`, content: "" }, acting(work));
  await write(`${top}/gone`);
  await expect(write(`${top}/unplugged/work`)).rejects.toThrow("does not exist");
  expect(fs.readdirSync(top)).toEqual(["gone"]);
});

test("a preview gives the diff and the file's state, and changes nothing", async () => {
  const work = folder({ conf: "a\r\nb\r\n" });
  const [call, path] = [acting(work), `${work}/conf`];
  const edit = () => fileEdit(workspace).preview({ path, old: "b", new: "c" }, call);
  const first = await edit();
  expect(first.text).toBe(`--- ${path}\n+++ ${path}\n@@ -1,2 +1,2 @@\n a\n-b\n+c`);
  expect(await fileWrite(workspace).preview({ path, content: "a\nc\n" }, call)).toEqual(first);
  expect(await fileWrite(workspace).preview({ path: `${work}/new/x`, content: "a\n" }, call)).toEqual({
    text: expect.stringMatching(/@@ -0,0 \+1,1 @@\n\+a$/),
    state: "absent",
  });
  expect([fs.readdirSync(work), fs.readFileSync(path, "utf8")]).toEqual([["conf"], "a\r\nb\r\n"]);
  fs.writeFileSync(path, "A\r\nb\r\n");
  expect((await edit()).state).not.toBe(first.state);
});

test("a folder's readable files are walked without counting as read", async () => {
  const work = folder({ b: "", "a/c": "", "a/.env": "" });
  const [call, left, names] = [acting(work), new LeftOut(), []];
  for await (const { name } of workspace.files(call, work, left)) names.push(name);
  expect([names, left.denied, call.seen]).toEqual([["a/c", "b"], 1, []]);
});

test("text that is cut inside a character ends before it", async () => {
  const work = folder({ x: "\uFEFFa€" });
  expect(await workspace.readText(acting(work), `${work}/x`, 6)).toEqual({ text: "a", size: 7 });
});
