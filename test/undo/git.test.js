// @module-tag slow
import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device } from "../rig/index.js";
import { coderOn, git, repository } from "../sandbox/commands.js";
import { idOf, treeOf, workTree } from "./tree.js";

let device;
beforeAll(async () => {
  device = await Device.serving();
});

/** A repository with a branch that is not merged, a stash, and a staged change. */
async function coderInRepository() {
  const work = repository({ a: "a\n" });
  git(work, "switch", "-qc", "feature");
  fs.writeFileSync(`${work}/f`, "f\n");
  git(work, "add", "f");
  git(work, "commit", "-m", "feature");
  git(work, "switch", "-q", "-");
  fs.writeFileSync(`${work}/a`, "stashed\n");
  git(work, "stash");
  fs.writeFileSync(`${work}/a`, "staged\n");
  git(work, "add", "a");
  return coderOn(device, work, "--mode", "auto");
}

const stateOf = (work) => ({
  files: workTree(work),
  git: ["for-each-ref", "stash list", "status --porcelain --branch", "diff --cached"].map((line) =>
    git(work, ...line.split(" ")),
  ),
  faults: git(work, "fsck", "--full", "--no-dangling"),
});

const PRUNE = "git reflog expire --expire=now --all && git gc -q --prune=now";

test.each([
  "git branch -D feature",
  "git stash clear",
  "git reset --hard",
  "git commit -qm two && git switch -q feature",
  `git branch -D feature && git stash clear && ${PRUNE}`,
])("%s is undone", async (line) => {
  const coder = await coderInRepository();
  const before = stateOf(coder.work);
  const ran = await coder.sh(line);
  expect(ran.text).toContain("git's state in .git");
  // Looking rewrites the index.
  for (const name of ["a", "f"])
    if (fs.existsSync(`${coder.work}/${name}`)) fs.utimesSync(`${coder.work}/${name}`, 5, 5);
  git(coder.work, "status");
  expect((await coder.call("file_undo", { id: idOf(ran) })).text).toMatch(/^Undone/);
  expect(stateOf(coder.work)).toEqual(before);
});

test("a .git folder that a command emptied comes back", async () => {
  const coder = await coderInRepository();
  const before = stateOf(coder.work);
  const ran = await coder.sh("rm -rf .git");
  expect(() => git(coder.work, "--git-dir=.git", "log")).toThrow();
  await device.ok("undo", idOf(ran));
  expect(stateOf(coder.work)).toEqual(before);
});

test("a repository that a command made goes whole, unless someone has worked in it", async () => {
  const coder = await coderOn(device, {});
  const make = async () =>
    idOf(await coder.sh("git init -q r && cd r && echo a > a && git add a && git commit -qm one"));
  const first = await make();
  await coder.out("git -C r log");
  await device.ok("undo", first);
  expect(treeOf(coder.work)).toEqual({});

  const id = await make();
  git(`${coder.work}/r`, "branch", "mine");
  expect((await device.run(["undo", id])).code).toBe(1);
  expect(git(`${coder.work}/r`, "log", "--format=%s", "mine")).toBe("one\n");
  git(`${coder.work}/r`, "fsck");
});

test.each(["a later call", "a person"])("a branch comes back with the objects that %s has pruned", async (who) => {
  const coder = await coderInRepository();
  const id = idOf(await coder.sh("git branch -D feature"));
  if (who === "a later call") await coder.out(PRUNE);
  else for (const line of PRUNE.split(" && ")) git(coder.work, ...line.split(" ").slice(1));
  await device.ok("undo", id);
  expect(git(coder.work, "show", "feature:f")).toBe("f\n");
  git(coder.work, "fsck", "--full");
});

test("git's state is left whole if a person has built on it", async () => {
  const coder = await coderInRepository();
  const committed = idOf(await coder.sh("git commit -qm agent && git tag agent"));
  git(coder.work, "commit", "--allow-empty", "-m", "person");
  const branched = idOf(await coder.sh("git branch new"));
  git(coder.work, "switch", "-q", "new");
  const before = stateOf(coder.work);
  for (const id of [committed, branched])
    expect(await device.run(["undo", id])).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("only as a whole"),
    });
  expect(stateOf(coder.work)).toEqual(before);
});

test("a diff of git's config shows no token", async () => {
  const coder = await coderInRepository();
  git(coder.work, "remote", "add", "origin", "https://me:hunter2hunter2@git.example.com/app.git");
  const shown = await device.ok("changes", idOf(await coder.sh("git remote add other https://git.example.com/b.git")));
  expect(shown).toContain("+[remote");
  expect(shown).not.toContain("hunter2");
});
