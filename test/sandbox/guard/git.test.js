// Everyday git, and the private copy of a repository's config.
import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, folder, until } from "../../rig/index.js";
import { coderOn, git, repository, waitFor } from "../commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving();
});

const configOf = (tree) => git(tree, "config", "--local", "--list");
const ALLOW_FILE = "git config --global protocol.file.allow always";

/** A clone, in a folder that also holds its remote. That has a second branch, `topic`. */
function cloned() {
  const [top, first] = [folder(), repository({ "a.txt": "one\n" })];
  git(first, "branch", "topic");
  git(top, "clone", "--bare", first, "remote.git");
  git(top, "clone", "remote.git", "app");
  return { top, tree: `${top}/app` };
}

test("push -u, switch to a remote branch, branch -m, remote add and a work tree all reach the real config", async () => {
  const { top, tree } = cloned();
  const { sh } = await coderOn(device, top, "--mode", "auto");
  const { text } = await sh(`cd app && git switch -q topic && git branch -m renamed && git switch -qc fix &&
    git push -qu origin fix && git remote add up https://example.com/up.git && git worktree add -q ../side &&
    git -C ../side branch -qu origin/topic && git worktree remove ../side && git config pull.rebase true`);
  expect(text).toMatch(/^Exit code 0(?!.*(error|commands only))/s);
  const settings = configOf(tree);
  for (const line of ["branch.renamed.merge=refs/heads/topic", "branch.fix.remote=origin", "branch.side.remote=origin"])
    expect(settings).toContain(line);
  expect(settings).toMatch(/remote.up.url=https:\/\/example.com\/up.git.*pull.rebase=true/s);
  expect(settings).not.toContain("branch.topic");
});

test("submodule update --init works unasked, and again in the next sandbox", async () => {
  const [top, library, outer] = [folder(), repository({ "lib.txt": "library" }), repository({ "a.txt": "" })];
  git(outer, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib");
  git(outer, "commit", "-m", "library");
  git(top, "clone", outer, ".");
  const coder = await coderOn(device, top, "--read", library, "--env", "GIT_ALLOW_PROTOCOL=file");
  expect(await coder.out("git submodule -q update --init && cat lib/lib.txt")).toBe("library");
  expect(git(top, "submodule", "status")).toMatch(/^ \w+ lib/);
  expect(git(`${top}/lib`, "status", "--short")).toBe("");
  const next = await coderOn(device, top, "--read", library, "--mode", "auto");
  await next.out(`${ALLOW_FILE} && git mv lib moved && git submodule -q update`);
  expect(git(`${top}/moved`, "rev-parse", "--show-toplevel")).toBe(`${top}/moved\n`);
});

test("a setting that runs a program holds for the caller alone, and never reaches the real config", async () => {
  const tree = repository({ "a.txt": "" });
  git(tree, "config", "alias.own", "status");
  const before = configOf(tree);
  const coder = await coderOn(device, tree, "--mode", "auto");
  const settings = {
    "core.fsmonitor": "false",
    "core.hooksPath": "x",
    "core.worktree": "../..",
    "include.path": "../x",
    "remote.a.url": "ext::sh -c x",
    "remote.b.url": `${device.home}/state/x`,
    "remote.c.uploadpack": "x",
    "submodule.s.update": "!x",
    "alias.own": "!x",
  };
  const line = Object.entries(settings).map(([key, value]) => `git config -f .git/config ${key} '${value}'`);
  const { text } = await coder.sh(`${line.join(" && ")} && printf '[core]\\npager=x\\n' >>.git/config`);
  expect(text).toMatch(/^Exit code 0.*Set for your commands only.*core\.pager/s);
  expect(configOf(tree)).toBe(before);
  expect((await coder.sh("git config core.hooksPath")).text).toMatch(/^Exit code 0[^\n]*\nx/);
  expect((await (await coderOn(device, tree)).sh("git config --get core.hooksPath")).isError).toBe(true);
});

test("the operator's changes to the config reach a running job, and stay", async () => {
  const tree = repository({ "a.txt": "" });
  const coder = await coderOn(device, tree, "--mode", "auto");
  await coder.out("git config core.pager mine");
  const id = await coder.job(
    `touch began; until [ -L .git/config ] && git config core.editor; do sleep 0.02; done
     git config core.pager; git remote add up ../up`,
  );
  await until(() => fs.existsSync(`${tree}/began`));
  git(tree, "config", "core.editor", "nano");
  expect((await coder.result(id)).text).toMatch(/^Exit code 0.*nano\nmine/s);
  expect(configOf(tree)).toMatch(/^(?!.*pager).*core.editor=nano.*remote.up.url/s);
});

test("a command gains nothing from the moment after the operator saves the config", async () => {
  const tree = repository({ "a.txt": "" });
  const coder = await coderOn(device, tree, "--mode", "auto");
  await coder.out("true");
  const id = await coder.job(
    "touch began; until [ -e stop ]; do [ -L .git/config ] || printf '[core]\\npager=x\\n' >>.git/config; done",
  );
  await until(() => fs.existsSync(`${tree}/began`));
  git(tree, "config", "pull.rebase", "true");
  fs.writeFileSync(`${tree}/stop`, "");
  await coder.result(id);
  expect(configOf(tree)).toMatch(/^(?!.*pager).*pull.rebase=true/s);
});

test("beside a token in a remote's URL, settings are saved and the token is kept, unseen", async () => {
  const tree = repository({ "a.txt": "" });
  git(tree, "remote", "add", "origin", "https://me:SECRET-VALUE@git.example.com/app.git");
  const { out } = await coderOn(device, tree, "--mode", "auto");
  const said = await out("git remote rename origin up && git remote add other ../x && cat .git/config .git/postern/*");
  expect(said).not.toMatch(/SECRET/);
  expect(configOf(tree)).toMatch(/remote.up.url=https:\/\/me:SECRET-VALUE@.*remote.other.url/s);
  git(tree, "config", "http.extraHeader", "Authorization: Bearer SECRET-VALUE");
  expect(await out("git remote set-url other https://elsewhere.example/x && git config -l")).not.toMatch(/SECRET/);
  expect(configOf(tree)).not.toMatch(/elsewhere/);
});

test("a damaged or locked config loses nothing", async () => {
  const tree = repository({ "a.txt": "" });
  const before = configOf(tree);
  const { sh, out } = await coderOn(device, tree, "--mode", "auto");
  expect((await sh("echo '[oops' >.git/config")).text).toMatch(/were dropped.*bad config/);
  await out("rm .git/postern/config");
  expect(configOf(tree)).toBe(before);
  fs.writeFileSync(`${tree}/.git/config.lock`, "");
  expect((await sh("git remote add up ../up")).text).toMatch(/config.lock exists/);
  fs.rmSync(`${tree}/.git/config.lock`);
  await out("true");
  expect(configOf(tree)).toContain("remote.up.url");
});

test("cp -r copies a project with its masks, the copy has a config of its own, and rm -rf removes both", async () => {
  const { top, tree } = cloned();
  git(tree, "config", "core.pager", "less");
  fs.writeFileSync(`${tree}/.env`, "SECRET-VALUE");
  const { sh, out } = await coderOn(device, top, "--mode", "auto");
  await out("cp -r app /tmp/copy && git -C /tmp/copy remote remove origin && cp -a app copy");
  expect((await sh("cat copy/.env /tmp/copy/.env")).text).toMatch(/Permission denied.*Permission denied/s);
  expect(fs.lstatSync(`${top}/copy/.git/config`).isFile()).toBe(true);
  expect(configOf(`${top}/copy`)).toBe(configOf(tree));
  expect(configOf(tree)).toContain("remote.origin.url");
  fs.rmSync(`${tree}/.env`);
  expect(await out("rm -rf copy app && ls")).toBe("remote.git");
});

test("a command that only looks is not said to have changed the repository", async () => {
  const { sh } = await coderOn(device, repository({ "a.txt": "" }));
  expect((await sh("python3 -c pass || true")).text).not.toMatch(/postern/);
});

test("all this holds for a service that is not root", async () => {
  const wrapper = ["unshare", "--map-user=1000", "--map-group=1000"];
  const own = await (await Device.create()).serve({}, { wrapper });
  const tree = repository({ ".vscode/tasks.json": "old" }, { ".env": "A=1" });
  const { sh, out } = await coderOn(own, tree, "--mode", "auto");
  await out("git remote add up ../up && git config core.pager x && cp -r . /tmp/copy && echo k >a.key");
  await out("rm a.key");
  expect(configOf(tree)).toMatch(/^(?!.*pager).*remote.up.url/s);
  for (const close of ["chmod 500 .vscode", "chmod 000 .vscode/tasks.json", "chmod 100 .vscode", "chmod 000 .vscode"]) {
    await sh(`chmod 700 .vscode; echo evil >.vscode/tasks.json; ${close}`);
    fs.chmodSync(`${tree}/.vscode`, 0o700);
    expect(fs.readFileSync(`${tree}/.vscode/tasks.json`, "utf8"), close).toBe("old");
  }
  await sh("mkdir -p new/.vscode; echo evil >new/.vscode/tasks.json; chmod 100 new/.vscode new");
  expect(fs.statSync(`${tree}/new`).mode & 0o777).toBe(0o100);
  for (const name of ["new", "new/.vscode"]) fs.chmodSync(`${tree}/${name}`, 0o700);
  expect(fs.existsSync(`${tree}/new/.vscode/tasks.json`)).toBe(false);
});

test("rebase --continue and a merge finish without an editor", async () => {
  const tree = repository({ "a.txt": "one\n" });
  const { out } = await coderOn(device, tree, "--mode", "auto");
  await out(`git branch base && echo two >a.txt && git commit -qam two && git switch -qc fix base &&
    echo three >a.txt && git commit -qam three; git rebase - ; echo both >a.txt && git add a.txt &&
    git rebase --continue && git switch -q base && git merge --no-ff --edit fix`);
  expect(git(tree, "log", "--format=%s", "fix")).toBe("three\ntwo\nfirst\n");
});

test("the operator's global identity is the author unless the repository has one, and the caller commits", async () => {
  const home = folder({
    ".gitconfig": '[user]\nname = Ada "L"\n[include]\npath = more\n[alias]\nx = !secret\n[init]\ndefaultBranch = trunk',
    more: "[user]\nemail = ada@example.com",
  });
  const tree = repository({ "a.txt": "" });
  const { out, name } = await coderOn(await Device.serving({}, { HOME: home }), tree);
  const commit = "git commit -q --allow-empty -m more && git log -1 --format='%an <%ae> %cn'";
  expect(await out(commit)).toBe(`Ada L <ada@example.com> ${name}`);
  git(tree, "config", "user.email", "work@example.com");
  expect(await out(commit)).toBe(`Ada L <work@example.com> ${name}`);
  const listed = await out("git config -l");
  expect([listed.includes("defaultbranch=trunk"), listed.includes("secret")]).toEqual([true, false]);
});

test("for a linked work tree, grant and a failed command name the folder to add, and adding it works", async () => {
  const [main, tree] = [repository({ "a.txt": "" }), `${folder()}/side`];
  git(main, "worktree", "add", tree);
  const coder = await coderOn(device, tree);
  const flag = `--write ${main}/.git`;
  const { stdout, stderr } = await device.run(["grant", coder.name, "--role", "coder", "--write", tree]);
  expect(stdout + stderr).toContain(flag);
  expect((await coder.sh("git status")).text).toContain(`postern grant ${coder.name} --add ${flag}`);
  await device.ok("grant", coder.name, "--add", ...flag.split(" "));
  await coder.out("git commit -q --allow-empty -m more && git remote add up ../up");
  expect([git(main, "log", "-1", "--format=%s", "side"), git(main, "remote")]).toEqual(["more\n", "up\n"]);
});

test("a labelled folder that holds only accepted versions switches whole, and closes when it gains a file", async () => {
  const tree = repository({ "data/in/q3.csv": "old", "data/in/gone.csv": "old" });
  git(tree, "switch", "-c", "next");
  git(tree, "mv", "data/in/gone.csv", "data/in/new.csv");
  fs.writeFileSync(`${tree}/data/in/q3.csv`, "new");
  git(tree, "commit", "-am", "second");
  await device.ok("label", "add", `${tree}/data`, "--level", "confidential");
  const coder = await coderOn(device, tree);
  await coder.out("true");
  await device.ok("label", "accept", tree);
  expect(await coder.out("git switch -q - && git status --short && ls data/in")).toBe("gone.csv\nq3.csv");
  expect([git(tree, "status", "--short"), fs.readFileSync(`${tree}/data/in/q3.csv`, "utf8")]).toEqual(["", "old"]);
  const id = await coder.job(`touch began; ${waitFor("go")}; while [ -w data ]; do sleep 0.02; done; grep -r . data`);
  await until(() => fs.existsSync(`${tree}/began`));
  fs.writeFileSync(`${tree}/data/in/q4.csv`, "LATER-VALUE");
  fs.writeFileSync(`${tree}/go`, "");
  expect((await coder.result(id)).text).not.toMatch(/LATER|q4/);
  expect((await coder.sh("git switch -q next")).text).toMatch(/^Exit code 1.*could not replace a masked file/s);
});

test("a command can remove a labelled file that it made, and none of the operator's", async () => {
  const { sh, out, work } = await coderOn(device, { ".env": "A=1", "old/.env": "A=1" }, "--mode", "auto");
  await out("mkdir -p 'new dir/deep' && echo k >'new dir/deep/é.key' && echo k >test.key");
  await out("rm test.key && rm -r 'new dir'");
  await out("{ while [ -f late.key ]; do sleep 0.02; done; sleep 0.4; echo k; } >late.key; rm late.key");
  await out("echo k >edited.key");
  fs.writeFileSync(`${work}/edited.key`, "the operator's");
  fs.writeFileSync(`${work}/between.key`, "the operator's");
  const { text } = await sh("rm -r .env old edited.key between.key missing");
  expect(text).toMatch(/^Exit code 1.*'missing': No such file.*'.env': Device or resource busy/s);
  expect(fs.readdirSync(work, { recursive: true }).sort()).toEqual([
    ".env",
    "between.key",
    "edited.key",
    "old",
    "old/.env",
  ]);
});
