// @module-tag slow
// The file tools and undo leave nothing behind that a command could not, also with a command's help.

import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, until } from "../../rig/index.js";
import { coderOn, git, repository } from "../commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving();
});

const TASKS = ".vscode/tasks.json";
const read = (file) => (fs.existsSync(file) ? fs.readFileSync(file, "utf8") : undefined);
const idIn = ({ text }) => /"id":"(\w+)"/.exec(text)[1];
const write = (coder, path, content = "unapproved\n") => coder.call("file_write", { path, content });

/** The paths among these whose write waits for approval. */
async function waiting(coder, paths) {
  const asked = [];
  for (const path of paths) if (/R3.*postern approve/s.test((await write(coder, path)).text)) asked.push(path);
  return asked;
}

test("a write to what a config or a protected link leads to is R3, with no sandbox running", async () => {
  const tree = repository({
    ".husky/pre-push": "",
    shared: "[include]\npath = deeper\n",
    "tools/check": "",
    "conf/a": "",
  });
  git(tree, "config", "core.hooksPath", ".husky/_");
  git(tree, "config", "include.path", "../shared");
  fs.symlinkSync("../../tools/check", `${tree}/.git/hooks/pre-commit`);
  fs.symlinkSync("conf", `${tree}/.vscode`);
  const guarded = [".husky/_/pre-commit", ".husky/pre-push", "shared", "deeper", "tools/check", TASKS];
  const ordinary = [".husky/README.md", "tools/other", "conf/a", "src/pre-commit", "src/config"];
  expect(await waiting(await coderOn(device, tree), [...guarded, ...ordinary])).toEqual(guarded);
});

test("a write that makes a repository under another name, or sets one up, is R3", async () => {
  const tree = repository({ "half/HEAD": "ref: refs/heads/main\n" });
  git(tree, "init", "--bare", "bare");
  const guarded = ["sub/.git", "new/HEAD", "half/objects/x", "bare/config", "bare/hooks/update", ".git/x/HEAD"];
  const ordinary = ["bare/description", "other/.git/HEAD", "new/config", "src/hooks/use.ts", "src/objects/a.c"];
  expect(await waiting(await coderOn(device, tree), [...guarded, ...ordinary])).toEqual(guarded);
});

test("a command cannot put a link in the place of the hooks' folder", async () => {
  const tree = repository({ "tools/hooks/pre-commit": "own" });
  git(tree, "config", "core.hooksPath", "tools/hooks");
  const { sh } = await coderOn(device, tree);
  await sh("mkdir -p other/hooks && echo unapproved >other/hooks/pre-commit && mv tools was && ln -s other tools");
  expect(read(`${tree}/tools/hooks/pre-commit`)).toBeUndefined();
});

test("a hard link that a command made does not carry an undo into an editor's file", async () => {
  const coder = await coderOn(device, { [TASKS]: "own", plain: "unapproved" });
  const id = idIn(await coder.sh("printf own >plain"));
  await coder.out(`ln -f plain ${TASKS}`);
  await coder.ok("file_undo", { id });
  expect([read(`${coder.work}/${TASKS}`), read(`${coder.work}/plain`)]).toEqual(["own", "unapproved"]);
});

const byWrite = (coder, commit) => write(coder, ".git/refs/heads/side", `${commit}\n`);

async function byUndo(coder, commit) {
  await coder.out(`echo ${commit} >plain`);
  const id = idIn(await coder.sh("git rev-parse HEAD >plain"));
  await coder.out("ln plain .git/refs/heads/side");
  await coder.ok("file_undo", { id });
}

test.each([
  ["a file tool writes", byWrite],
  ["an undo writes through a hard link", byUndo],
])("a ref that %s vouches for nothing", async (_, moveRef) => {
  const coder = await coderOn(device, repository({ [TASKS]: "own" }));
  const commit = await coder.out(`export GIT_COMMITTER_EMAIL=op@example.com GIT_INDEX_FILE=/tmp/index
    git update-index --add --cacheinfo "100644,$(echo unapproved | git hash-object -w --stdin),${TASKS}"
    git commit-tree -p HEAD -m x $(git write-tree)`);
  await moveRef(coder, commit);
  await coder.sh(`git checkout ${commit} -- ${TASKS}`);
  expect(read(`${coder.work}/${TASKS}`)).toBe("own");
});

test("an undo does not move an editor's file out of a dependency folder", async () => {
  const coder = await coderOn(device, { "build/CACHEDIR.TAG": "", [TASKS]: "own" });
  const id = idIn(await coder.sh("mv build node_modules"));
  await coder.out(`mkdir node_modules/.vscode && echo moved >node_modules/${TASKS}`);
  await coder.call("file_undo", { id });
  await coder.sh(`echo moved >${TASKS}`);
  expect([read(`${coder.work}/${TASKS}`), read(`${coder.work}/build/${TASKS}`)]).toEqual(["own", undefined]);
});

test("an undo that brings back a link in the place of .vscode is R3", async () => {
  const coder = await coderOn(device, { "conf/a": "" });
  fs.symlinkSync("conf", `${coder.work}/.vscode`);
  const id = idIn(await coder.sh("rm .vscode"));
  expect((await coder.call("file_undo", { id })).text).toMatch(/R3.*postern approve/s);
});

test("a change that stands when the service is killed is put back and held at the next start", async () => {
  const killed = await Device.spawned();
  const coder = await coderOn(killed, { [TASKS]: "own" });
  const [file, pending] = [`${coder.work}/${TASKS}`, `${killed.home}/state/guard/pending`];
  const isStopped = () => /\) T /.test(read(`/proc/${killed.process.pid}/stat`));
  const isRecorded = () => fs.existsSync(pending) && fs.readdirSync(pending).some((name) => name.endsWith(".json"));
  await coder.job(`echo unapproved >plain; while cp plain new && mv new ${TASKS}; do sleep 0.2; done`);
  await until(async () => {
    killed.process.kill("SIGSTOP");
    await until(isStopped);
    if (isRecorded() && read(file) !== "own") return true;
    killed.process.kill("SIGCONT");
  });
  await killed.stop("SIGKILL");
  await killed.serve();
  await until(() => killed.log.includes("held for approval"));
  expect([read(file), isRecorded()]).toEqual(["own", false]);
});

test("a repository loses its mount point with the last sandbox that uses it", async () => {
  const tree = repository({ "a.txt": "" });
  const [first, second] = [await coderOn(device, tree), await coderOn(device, tree)];
  for (const { out } of [first, second]) await out("true");
  await device.ok("revoke", first.name);
  expect(fs.existsSync(`${tree}/.git/postern`)).toBe(true);
  await device.ok("revoke", second.name);
  expect(fs.existsSync(`${tree}/.git/postern`)).toBe(false);
});
