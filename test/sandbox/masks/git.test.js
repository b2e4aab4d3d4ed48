import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device } from "../../rig/index.js";
import { coderOn, git, repository } from "../commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving({ labels: [{ path: "/**/customers/**", level: "confidential" }] });
});

const MASKED = { ".env": "A=1", "conf [x]/*a b.key": "k", "customers/q3.csv": "row" };

test("git add -A beside masked, untracked paths commits the rest, with an author", async () => {
  const tree = repository({ "a.txt": "one" }, { ...MASKED, "conf [x]/plain": "" });
  const { out, name } = await coderOn(device, tree);
  expect(await out("echo two >a.txt && git add -A && git commit -qm second && git status --porcelain")).toBe("");
  expect(git(tree, "show", "--name-status", "--format=%an")).toBe(`${name}\n\nM\ta.txt\nA\tconf [x]/plain\n`);
});

test("so does a repository that the same command makes, and a linked work tree", async () => {
  const fresh = await coderOn(device, { ...MASKED, "a.txt": "" });
  expect(await fresh.out("git init -q 2>/dev/null; git add -A && git ls-files")).toBe("a.txt");
  const tree = repository({ "a.txt": "" });
  git(tree, "worktree", "add", "linked");
  fs.writeFileSync(`${tree}/linked/.env`, "A=1");
  expect(await (await coderOn(device, tree)).out("cd linked; git add -A && git status --porcelain")).toBe("");
});

test("a repository that a command has just made is its own to configure and remove", async () => {
  const { out } = await coderOn(device, {}, "--mode", "auto");
  await out("git init -q scratch");
  expect(await out("git -C scratch remote add origin ../x && rm -rf scratch && ls")).toBe("");
});
