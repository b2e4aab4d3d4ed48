// @module-tag slow
import fs from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { beforeAll, expect, test } from "vitest";
import { atEnd, BUNDLE, Device, expectDenied, folder, handy, until } from "../rig/index.js";
import { atTerminal } from "../rig/terminal.js";
import { coderOn, git, repository, waitFor } from "../sandbox/commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving({ labels: [{ path: "/**/customers/**", level: "confidential" }] });
});

let values = 0;
/** Accepting a version holds wherever it lies, so no two tests share one. */
const secret = () => `KEY=SECRET-VALUE-${++values}\n`;
const ALL_OF_IT = "git log -p --all; git cat-file --batch-all-objects --batch; cat .git/objects/pack/*; :";
const follow = (text, verb) => device.ok(...new RegExp(`postern (label ${verb} .*)`).exec(text)[1].split(" "));

function commit(tree, files) {
  for (const [name, content] of Object.entries(files)) fs.writeFileSync(`${tree}/${name}`, content);
  git(tree, "add", "--", ...Object.keys(files));
  git(tree, "commit", "-m", "more");
}

function untracked() {
  const tree = repository({ ".env": secret(), "a.txt": "one" });
  git(tree, "rm", "--cached", ".env");
  git(tree, "commit", "-m", "stop tracking");
  return tree;
}

test("a secret that was once committed closes the history, and only the history, until that is accepted", async () => {
  const tree = untracked();
  const coder = await coderOn(device, tree);
  const { text, isError } = await coder.sh("git log -p");
  expect(isError).toBe(true);
  expect(text).toMatch(/holds labelled files: \.env\..*gives away what is in \.env now/s);
  expect(text).not.toMatch(/SECRET-VALUE|label add/);
  expect(await coder.out("ls; echo two >a.txt; ls -A .git")).toBe("a.txt");
  expect((await coder.sh("mv .git other")).isError).toBe(true);
  const denied = await coder.call("file_read", { path: ".git/HEAD" });
  expectDenied(denied, "scope", "not_cleared");
  expect(denied.text).toContain(`postern label accept ${tree}`);

  expect(await follow(text, "accept")).toMatch(/\n {2}\.env \(also as it is now\)\n/);
  expect(await coder.out("git log -p")).toMatch(/SECRET-VALUE/);
  expect((await coder.sh("cat .env")).text).toMatch(/Permission denied/);

  commit(tree, { ".env": "KEY=LATER-VALUE\n" });
  expect((await coder.sh(ALL_OF_IT)).text).not.toMatch(/-VALUE/);
  await device.ok("label", "accept", tree);
  await coder.out("git log");
  await device.ok("label", "remove", tree);
  expect((await coder.sh("git log")).isError).toBe(true);
});

const HIDING_PLACES = {
  "a pack": (tree) => [commit(tree, { ".env": secret() }), git(tree, "gc")],
  "an amended commit, with no reflog": (tree) => {
    commit(tree, { ".env": secret() });
    git(tree, "reset", "--hard", "HEAD~");
    git(tree, "reflog", "expire", "--expire=now", "--all");
  },
  "a stash that was popped": (tree) => {
    fs.writeFileSync(`${tree}/.env`, secret());
    git(tree, "stash", "-u");
    git(tree, "stash", "pop");
  },
  "the index": (tree) => [fs.writeFileSync(`${tree}/.env`, secret()), git(tree, "add", ".env")],
  "a file that was staged and unstaged": (tree) => {
    fs.writeFileSync(`${tree}/.env`, secret());
    git(tree, "add", ".env");
    git(tree, "reset");
  },
  "such a file, after git gc": (tree) => [
    HIDING_PLACES["a file that was staged and unstaged"](tree),
    git(tree, "gc", "--cruft"),
  ],
  "a repository whose list of shallow commits is damaged": (tree) => {
    commit(tree, { ".env": secret() });
    git(tree, "reset", "--hard", "HEAD~");
    fs.writeFileSync(`${tree}/.git/shallow`, "junk\n");
  },
  "a file that is secret by its content": (tree) => {
    commit(tree, { ".npmrc": "//r.example.com/:_authToken=SECRET-VALUE\n" });
    commit(tree, { ".npmrc": "save-exact=true\n" });
  },
  "a folder that a rule labels": (tree) => {
    fs.mkdirSync(`${tree}/customers`);
    commit(tree, { "customers/q3.csv": secret() });
    git(tree, "mv", "customers", "clients");
    git(tree, "commit", "-m", "rename");
  },
  "a commit that a replacement hides": (tree) => {
    commit(tree, { ".env": secret() });
    git(tree, "replace", "HEAD", "HEAD~");
  },
  "the reflog's URL": (tree) => {
    const source = folder();
    git(source, "clone", tree, ".");
    commit(source, { "b.txt": "b" });
    const url = "https://me:SECRET-VALUE@git.example.com/r";
    git(tree, "-c", `url.${source}.insteadOf=${url}`, "pull", url);
  },
};

test.each(Object.keys(HIDING_PLACES))("a secret is found in %s", async (place) => {
  const tree = repository({ "a.txt": "one" });
  const coder = await coderOn(device, tree);
  await coder.out("git log");
  HIDING_PLACES[place](tree);
  expect((await coder.sh(`${ALL_OF_IT}; git reflog`)).text).toMatch(/\.git is masked/);
});

test("a history opens again once the secret is purged from it", async () => {
  const tree = repository({ "a.txt": "one" });
  commit(tree, { ".env": secret() });
  const coder = await coderOn(device, tree);
  expect((await coder.sh("git log")).isError).toBe(true);
  git(tree, "reset", "--hard", "HEAD~");
  git(tree, "reflog", "expire", "--expire=now", "--all");
  git(tree, "gc", "--prune=now");
  await coder.out("git log");
});

test("examples, fixtures and settings without a credential leave a history open", async () => {
  const harmless = [".env.example", "test/fixtures/.env", "testdata/server.key", ".npmrc", "ca.pem"];
  const tree = repository(Object.fromEntries(harmless.map((name) => [name, "A=1\n"])), { ".env": "A=1\n" });
  expect(await (await coderOn(device, tree)).out("git ls-files | wc -l")).toBe("5");
});

test("a grant over tracked secrets is made, and one command relabels them all", async () => {
  const tree = repository({ ".env.test": secret(), "certs/server.key": secret(), "a.txt": "" });
  const coder = await coderOn(device, tree);
  const { code, stderr } = await device.run(["grant", coder.name, "--role", "coder", "--write", tree]);
  expect(code).toBe(0);
  expect(stderr).toContain("holds labelled files: .env.test, certs/server.key.");
  expect(stderr.match(/label add/g)).toHaveLength(1);
  expect(await coder.out("ls")).toBe("a.txt\ncerts");
  await follow(stderr, "add");
  expect(await coder.out("git status --short; cat .env.test certs/server.key")).toMatch(/^KEY=.*\nKEY=.*$/);
});

test("git neither deletes nor commits an accepted file that is still tracked, and sees only the accepted version", async () => {
  const tree = repository({ ".env": secret(), "customers/q3.csv": secret(), "a.txt": "one" });
  const coder = await coderOn(device, tree);
  await device.ok("label", "accept", tree);
  for (const name of [".env", "customers/q3.csv", "customers/q4.csv"])
    fs.writeFileSync(`${tree}/${name}`, "LATER-VALUE");
  expect(
    await coder.out("echo two >a.txt; git add -A; git commit -qam two; git status --short; grep -rs LATER .; :"),
  ).toBe("");
  expect(git(tree, "show", "--name-status", "--format=")).toBe("M\ta.txt\n");
  expectDenied(await coder.call("file_read", { path: ".env" }), "scope", "not_cleared");
});

test("a copy leaves out a closed history, and says so", async () => {
  const laptop = await device.paired("reader", "--role", "reader", "--read", untracked());
  const out = `${folder()}/out`;
  const { code, stderr } = await laptop.run(["cp", "gateway:.", out]);
  expect([code, fs.readdirSync(out)]).toEqual([1, ["a.txt"]]);
  expect(stderr).toMatch(/Left out: 2 entries/);
});

test("bare repositories, linked work trees and other kinds of history are closed too", async () => {
  const [tree, work] = [untracked(), folder({ ".svn/pristine/1": secret() })];
  git(work, "clone", "--bare", tree, "mirror.git");
  git(tree, "worktree", "add", `${work}/linked`);
  const coder = await coderOn(device, work, "--read", tree);
  const { text } = await coder.sh("git -C mirror.git log -p; git -C linked log -p; cat .svn/*/*");
  expect(text).not.toMatch(/SECRET-VALUE/);
  await follow((await coder.call("file_list", { path: ".svn" })).text, "add");
  expect(await coder.out("cat .svn/*/*")).toMatch(/SECRET-VALUE/);
});

test("git in a closed repository does not act on the one around it", async () => {
  const outer = repository({ "a.txt": "" });
  fs.renameSync(untracked(), `${outer}/inner`);
  const coder = await coderOn(device, outer);
  expect((await coder.sh("cd inner && git commit --allow-empty -m astray")).text).toMatch(
    /^Exit code 128.*label accept/s,
  );
});

test("a repository is checked without its own settings, and one that cannot be read is closed", async () => {
  const [tree, witness] = [repository({ "a.txt": "" }), `${folder()}/ran`];
  git(tree, "config", "core.fsmonitor", `touch ${witness}; :`);
  const reader = await device.caller("--role", "reader", "--read", tree);
  await reader.ok("file_read", { path: ".git/HEAD" });
  for (const ending of ["idx", "pack"]) fs.writeFileSync(`${tree}/.git/objects/pack/pack-1.${ending}`, "damaged");
  expect((await reader.call("file_read", { path: ".git/HEAD" })).text).toMatch(/cannot be checked/);
  expect(fs.existsSync(witness)).toBe(false);
});

test("git works beside a token in a remote's URL, and does not print it", async () => {
  const tree = repository({ "a.txt": "" });
  git(tree, "remote", "add", "origin", "https://me:SECRET-VALUE@git.example.com/app.git");
  git(tree, "config", "http.extraHeader", "Authorization: Bearer SECRET-VALUE");
  const coder = await coderOn(device, tree);
  const said = await coder.out("git remote -v; git config -l; cat .git/config; git commit -q --allow-empty -m more");
  expect(said).toContain("origin\thttps://git.example.com/app.git (fetch)");
  expect(said).not.toMatch(/SECRET-VALUE/);
  expectDenied(await coder.call("file_read", { path: ".git/config" }), "scope", "not_cleared");
});

test("a running command loses a history when a secret is committed, but a clone of its own is finished first", async () => {
  const tree = repository({ "a.txt": "" });
  const coder = await coderOn(device, tree);
  const id = await coder.job(`while git log -1 >/dev/null; do touch began; sleep 0.05; done; ${ALL_OF_IT}`);
  await until(() => fs.existsSync(`${tree}/began`));
  commit(tree, { ".env": secret() });
  expect((await coder.result(id)).text).not.toMatch(/SECRET-VALUE/);

  const bundle = `${folder()}/app.bundle`;
  git(untracked(), "bundle", "create", bundle, "--all");
  const cloner = await coderOn(device, { "app.bundle": fs.readFileSync(bundle), go: "" });
  expect(await cloner.out(`${waitFor("go")}; git clone -q app.bundle app && cat app/a.txt`)).toBe("one");
});

test("a pack is read once, also across a restart", async () => {
  const own = await Device.serving();
  const tree = repository({ "a.txt": "" });
  git(tree, "gc");
  const reader = await own.caller("--role", "reader", "--read", tree);
  await own.stop();
  // Reading it again would now fail, and close the history.
  for (const name of fs.readdirSync(`${tree}/.git/objects/pack`)) {
    fs.chmodSync(`${tree}/.git/objects/pack/${name}`, 0o644);
    fs.writeFileSync(`${tree}/.git/objects/pack/${name}`, "damaged");
  }
  await own.serve();
  await reader.ok("file_read", { path: ".git/HEAD" });
});

test("at a terminal, grant offers to accept what it lists, and nothing that is committed meanwhile", async () => {
  const tree = untracked();
  const coder = await coderOn(device, tree);
  const grant = () => atTerminal(device, "grant", coder.name, "--role", "coder", "--write", tree);
  const late = grant();
  await late.shows("Accept those versions");
  commit(tree, { "prod.env": secret() });
  await late.answer("]", "y");
  await late.shows("nothing was accepted");
  expect((await coder.sh("git log")).isError).toBe(true);
  const again = grant();
  await again.answer("[y/N/label]", "y");
  expect(await again.ended).toBe(0);
  await coder.out("git log");
});

test("an editor's upload leaves out a closed history, and takes an open one", async () => {
  const [local, work] = [folder(), folder()];
  fs.renameSync(untracked(), `${local}/app`);
  const laptop = await device.paired("uploader", "--role", "coder", "--write", work);
  const client = new Client({ name: "editor", version: "1" });
  const args = [BUNDLE, "mcp", "gateway", "--home", laptop.home, "--local", local];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }));
  atEnd(() => client.close());
  const upload = async (local) => handy(await client.callTool({ name: "upload", arguments: { local, remote: "." } }));
  expect((await upload("app")).text).toMatch(/Not copied: app\/\.git\n.*postern label accept/s);
  expect(fs.readdirSync(`${work}/app`)).toEqual(["a.txt"]);
  await laptop.ok("label", "accept", `${local}/app`);
  expect((await upload("app/.git/index")).text).toMatch(/^Copied 1 file/);
});

test("git switches between accepted versions of a tracked file", async () => {
  const tree = repository({ ".env.development": secret() });
  git(tree, "switch", "-c", "next");
  const next = secret();
  commit(tree, { ".env.development": next });
  git(tree, "switch", "-");
  const coder = await coderOn(device, tree);
  await device.ok("label", "accept", tree);
  await coder.out("git switch -q next");
  expect(await coder.out("git status --short; cat .env.development")).toBe(next.trim());
});

test("what was only stashed goes with the command that the hint prints", async () => {
  const tree = repository({ "a.txt": "" });
  HIDING_PLACES["a stash that was popped"](tree);
  const coder = await coderOn(device, tree);
  git(.../instead: git -C (.*)/.exec((await coder.sh("git log")).text)[1].split(" "));
  await coder.out("git log");
});

test("a history is closed in a separate git folder, after a submodule's deinit, and after a rename", async () => {
  const work = folder({ "app/plans/a": secret(), "old/plans/a": secret() });
  for (const name of ["app", "old"]) {
    git(`${work}/${name}`, "init", ...(name === "app" ? ["--separate-git-dir", `${work}/store`] : []));
    commit(`${work}/${name}`, { "plans/a": secret() });
  }
  git(`${work}/old`, "rm", "-r", "plans");
  git(work, "init", "outer");
  git(`${work}/outer`, "-c", "protocol.file.allow=always", "submodule", "add", untracked(), "lib");
  git(`${work}/outer`, "submodule", "deinit", "-f", "lib");
  const own = await Device.serving({
    labels: ["app", "old"].map((name) => ({ path: `${work}/${name}/plans`, level: "secret" })),
  });
  const coder = await coderOn(own, work);
  fs.renameSync(`${work}/old`, `${work}/renamed`);
  const each = "for dir in store renamed/.git outer/.git/modules/lib; do git --git-dir=$dir log -p; done";
  expect((await coder.sh(each)).text).not.toMatch(/SECRET-VALUE/);
  expect((await own.json("label", "list")).closed).toHaveLength(3);
});

test("a caller's link neither closes another's history nor makes git quote a secret", async () => {
  const theirs = repository({ "README.md": "" });
  const [other, coder] = [await coderOn(device, theirs), await coderOn(device, { ".env": secret() })];
  await coder.out(
    `ln -s ${theirs}/README.md x.key; git init -q r; cd r/.git; ln -s ../../.env shallow; ln -s ../../../../.env objects/info/alternates`,
  );
  await coder.out("cd r/.git/objects/pack; echo x | tee x.idx x.pack");
  expect((await coder.call("file_read", { path: "r/.git/HEAD" })).text).toMatch(
    /cannot be checked.*: git cannot read all of it/,
  );
  await other.out("git log");
});

test.each([
  ["that it has damaged", "echo x | tee .git/objects/pack/x.{idx,pack}", ".git", () => {}],
  ["that is cloned with no work tree", ":", "new/.git", (tree) => git(tree, "clone", "-n", untracked(), "new")],
])("a running job loses a history %s", async (_, first, gitDir, then) => {
  const tree = repository({ "a.txt": "" });
  const coder = await coderOn(device, tree);
  const id = await coder.job(`${first}; ${waitFor("go")}; while [ -e ${gitDir}/description ]; do sleep 0.05; done`);
  then(tree);
  fs.writeFileSync(`${tree}/go`, "");
  expect((await coder.result(id)).text).toMatch(/^Exit code 0/);
});
