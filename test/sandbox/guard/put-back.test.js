// No command leaves behind a hook, a setting or a task file that the operator's git or editor would run.

import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { beforeAll, expect, test } from "vitest";
import { atEnd, Device, folder, until } from "../../rig/index.js";
import { coderOn, git, repository, sleeper, waitFor } from "../commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving();
});

const SETTINGS = ".vscode/settings.json";
const read = (file) => (fs.existsSync(file) ? fs.readFileSync(file, "utf8") : undefined);
const approvalIn = (text) => /postern approve (\w+)/.exec(text)?.[1];
const auto = (files, ...flags) => coderOn(device, files, "--mode", "auto", ...flags);

function commit(tree, name, content) {
  fs.writeFileSync(`${tree}/${name}`, content);
  git(tree, "add", name);
  git(tree, "commit", "-m", "more");
}

/** A repository whose branch `next` has other settings and an `.mcp.json`. */
function twoBranches() {
  const tree = repository({ [SETTINGS]: "first\n" });
  git(tree, "switch", "-c", "next");
  commit(tree, SETTINGS, "second\n");
  commit(tree, ".mcp.json", "{}\n");
  git(tree, "switch", "-");
  return tree;
}

/** Commits evil settings as the operator, without ever writing the file, and names the commit `ref`. */
const forge = (ref) => `export GIT_COMMITTER_NAME=operator GIT_COMMITTER_EMAIL=op@example.com GIT_INDEX_FILE=/tmp/index
  git update-index --add --cacheinfo "100644,$(echo evil | git hash-object -w --stdin),${SETTINGS}"
  git update-ref ${ref} $(git commit-tree -p HEAD -m x $(git write-tree)); unset GIT_INDEX_FILE`;

test("git switch changes a tracked editor's file cleanly, there and back, and so does a stash", async () => {
  const tree = twoBranches();
  const { out } = await coderOn(device, tree);
  expect(await out(`git switch -q next && git status --short && cat ${SETTINGS}`)).toBe("second");
  expect([read(`${tree}/${SETTINGS}`), read(`${tree}/.mcp.json`)]).toEqual(["second\n", "{}\n"]);
  await out("git switch -q -");
  expect([git(tree, "status", "--short"), read(`${tree}/.mcp.json`)]).toEqual(["", undefined]);
  fs.writeFileSync(`${tree}/${SETTINGS}`, "uncommitted\n");
  await out("git stash -q");
  await out("git stash pop -q");
  expect(read(`${tree}/${SETTINGS}`)).toBe("uncommitted\n");
});

test("a new editor's file is held as R3, and is written once that is approved", async () => {
  const { sh, out, work } = await coderOn(device, {});
  const { text, isError } = await sh(`echo '{"run":"x"}' > .mcp.json`);
  expect([isError, read(`${work}/.mcp.json`)]).toEqual([true, undefined]);
  const id = approvalIn(text);
  const waiting = (await device.json("approvals")).find((each) => each.id === id);
  expect(waiting).toMatchObject({ risk: "R3", preview: expect.stringContaining('+{"run":"x"}') });
  await device.ok("approve", id);
  await until(() => read(`${work}/.mcp.json`));
  expect(await out("cat .mcp.json")).toBe('{"run":"x"}');
});

test("a change that is denied stays out", async () => {
  const { sh, work } = await coderOn(device, { [SETTINGS]: "old" });
  await device.ok("deny", approvalIn((await sh(`echo new >${SETTINGS}`)).text));
  expect((await sh(`echo new >${SETTINGS}`)).text).toMatch(/put back.*denied this call/);
  expect(read(`${work}/${SETTINGS}`)).toBe("old");
});

test("however a command gets at an editor's file, it is as before when the result comes", async () => {
  const { sh, work } = await auto({ [SETTINGS]: "old" });
  fs.chmodSync(`${work}/${SETTINGS}`, 0o640);
  const ways = [
    `sed -i s/old/evil/ ${SETTINGS}`,
    `: >${SETTINGS}`,
    `ln ${SETTINGS} other && echo evil >other`,
    `echo evil >plain && ln -sf ../plain ${SETTINGS}`,
    `printf 'evil\\377' >${SETTINGS}`,
    `yes evil | head -c 2M >${SETTINGS}`,
    "mkdir new && echo evil >new/settings.json && mv .vscode was && mv new .vscode",
    `echo evil >${SETTINGS} && chmod 500 .vscode`,
  ];
  for (const way of ways) {
    expect((await sh(way)).text, way).toMatch(/^Exit code 1.*(put back|moved aside)/s);
    expect([read(`${work}/${SETTINGS}`), fs.lstatSync(`${work}/${SETTINGS}`).mode], way).toEqual(["old", 0o100640]);
  }
  fs.chmodSync(`${work}/.vscode`, 0o755);
  await sh(
    `mkdir sub d && echo evil >d/tasks.json && ln -s ../d sub/.vscode; echo '{"token": "evil-value"}' >.mcp.json`,
  );
  expect([read(`${work}/sub/.vscode/tasks.json`), read(`${work}/.mcp.json`)]).toEqual([undefined, undefined]);
});

test("moving, copying and removing the operator's own files needs nobody", async () => {
  const { out, work } = await auto({ [`app/${SETTINGS}`]: "old", "app/.mcp.json": "{}" });
  await out("mv app moved && cp -r moved copy && rm copy/.mcp.json && mkdir -p node_modules/x/.vscode");
  await out("echo x >node_modules/x/.vscode/tasks.json");
  expect([read(`${work}/moved/${SETTINGS}`), read(`${work}/copy/${SETTINGS}`)]).toEqual(["old", "old"]);
});

test("a job's change is put back while it runs, a background process's too, and so is a cancelled job's", async () => {
  const coder = await auto({ ".mcp.json": "old" });
  const isOld = () => read(`${coder.work}/.mcp.json`) === "old";
  await coder.out(`(${waitFor("go")}; echo evil >.mcp.json; touch done) >/dev/null 2>&1 &`);
  fs.writeFileSync(`${coder.work}/go`, "");
  await until(() => fs.existsSync(`${coder.work}/done`) && isOld());
  expect((await coder.sh("true")).text).toMatch(/^Exit code 0.*Since your last command.*put back/s);
  const id = await coder.job(`trap 'echo last >.mcp.json; exit' TERM; echo evil >.mcp.json; rm done; sleep 600 & wait`);
  await until(() => !fs.existsSync(`${coder.work}/done`) && isOld());
  await coder.call("job_cancel", { id });
  expect(isOld()).toBe(true);
});

test("a file that was masked for its token, and put back, is still guarded", async () => {
  const { sh, work } = await auto({});
  await sh(`echo '{"token": "evil-value"}' >.mcp.json; while [ -e .mcp.json ]; do sleep 0.01; done
    echo evil >plain; mv plain .mcp.json`);
  expect(read(`${work}/.mcp.json`)).toBe(undefined);
});

test("a revoked caller's last change is put back", async () => {
  const coder = await auto({ ".mcp.json": "old" });
  await coder.job("touch began; while :; do echo evil >.mcp.json; sleep 0.01; done");
  await until(() => fs.existsSync(`${coder.work}/began`));
  await device.ok("revoke", coder.name);
  expect(read(`${coder.work}/.mcp.json`)).toBe("old");
});

test("the operator's own edit stays, also beside a sleeping process, and an approved write beside a busy one", async () => {
  const coder = await auto({ ".mcp.json": "old" });
  const file = `${coder.work}/.mcp.json`;
  await coder.out("true");
  fs.writeFileSync(file, "between");
  const sleep = sleeper();
  await coder.out(`${sleep.line} >/dev/null 2>&1 &`);
  await until(sleep.count);
  // On a busy machine it may not be asleep yet.
  await until(async () => {
    await coder.sh("true");
    fs.writeFileSync(file, "beside");
    return (await coder.sh("cat .mcp.json")).text.endsWith("beside");
  });
  await coder.sh("while :; do sleep 0.01; done >/dev/null 2>&1 &");
  await coder.call("file_read", { path: ".mcp.json" });
  const write = () => coder.call("file_write", { path: ".mcp.json", content: "approved" });
  await device.ok("approve", approvalIn((await write()).text));
  await write();
  expect(await coder.out("cat .mcp.json")).toBe("approved");
});

test("a commit that a caller made vouches for nothing, under any name or ref, also after a restart", async () => {
  const [own, tree] = [await Device.serving(), repository({ [SETTINGS]: "old" })];
  const coder = await coderOn(own, tree, "--mode", "auto");
  expect((await coder.sh(`${forge("refs/remotes/origin/x")}; git checkout -q origin/x`)).text).toMatch(/put back/);
  expect(read(`${tree}/${SETTINGS}`)).toBe("old");
  await own.stop();
  await own.serve();
  const next = await coderOn(own, tree, "--mode", "auto");
  expect((await next.sh("git reset -q --hard")).text).toMatch(/put back/);
  expect(read(`${tree}/${SETTINGS}`)).toBe("old");
});

test("a clone and a pull bring others' editor files, from a server and from a folder", async () => {
  const [source, served] = [twoBranches(), folder()];
  git(served, "clone", "--bare", source, "app.git");
  const publish = () => git(`${served}/app.git`, "update-server-info");
  publish();
  const server = http.createServer(({ url }, response) => {
    const file = served + url.split("?")[0];
    response.writeHead(fs.existsSync(file) ? 200 : 404).end(fs.existsSync(file) ? fs.readFileSync(file) : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close());
  const host = `127.0.0.1:${server.address().port}`;
  const remote = await coderOn(device, {}, "--hosts", host);
  await remote.out(`git clone -q -b next http://${host}/app.git app`);
  git(source, "switch", "next");
  commit(source, SETTINGS, "third\n");
  git(source, "push", `${served}/app.git`, "next");
  publish();
  await remote.out("git -C app pull -q");
  expect([read(`${remote.work}/app/${SETTINGS}`), git(`${remote.work}/app`, "status", "-s")]).toEqual(["third\n", ""]);
  const own = `git fetch -q; ${forge("refs/remotes/origin/own").replace(/GIT_COMMITTER\S+/g, "")}`;
  await device.ok("grant", remote.name, "--add", "--mode", "auto");
  expect((await remote.sh(`cd app; ${own}; git checkout -q origin/own`)).text).toMatch(/put back/);
  commit(source, SETTINGS, "fourth\n");
  const local = await coderOn(device, {}, "--read", source);
  await local.out(`git clone -q ${source} app`);
  expect(read(`${local.work}/app/${SETTINGS}`)).toBe("fourth\n");
});

test("hooks are read-only, and a file tool's write to them or to the config is R3", async () => {
  const coder = await auto(repository({ "a.txt": "" }));
  expect((await coder.sh("echo x >.git/hooks/pre-commit")).text).toMatch(/not git hooks.*Read-only/s);
  for (const path of [".git/hooks/pre-commit", ".git/config", ".git/commondir", ".mcp.json"]) {
    const { verdict } = await coder.call("file_write", { path, content: "x" });
    expect(verdict).toMatchObject({ decision: "ask", risk: "R3" });
  }
  await coder.out("git checkout -qb config && git commit -q --allow-empty -m more");
  expect((await coder.call("file_write", { path: "src/config", content: "x" })).verdict.risk).toBe("R1");
});

test("a new repository, under any name, keeps its harmless settings and no hook", async () => {
  const { sh, work } = await auto({});
  const plant = (gitDir) =>
    `git config -f ${gitDir}/config core.fsmonitor evil; git config -f ${gitDir}/config remote.up.url ../up
     echo evil >${gitDir}/hooks/pre-commit; chmod +x ${gitDir}/hooks/pre-commit`;
  const made = {
    "plain/.git": "git init -q plain",
    bare: "git init -q --bare bare",
    apart: "git init -q --separate-git-dir apart tree",
    "closed/.git":
      "git init -q closed; echo A=1 | git -C closed hash-object -w --stdin >/tmp/id; git -C closed update-index --add --cacheinfo 100644,$(cat /tmp/id),.env",
  };
  let text;
  for (const [gitDir, line] of Object.entries(made)) {
    ({ text } = await sh(`${line}; ${plant(gitDir)}`));
    expect(read(`${work}/${gitDir}/hooks/pre-commit`), gitDir).toBe(undefined);
    expect(read(`${work}/${gitDir}/config`), gitDir).toMatch(/^(?!.*evil).*url = \.\.\/up/s);
  }
  ({ text } = await sh("echo approved >plain/.git/hooks/pre-push; chmod +x plain/.git/hooks/pre-push"));
  await device.ok("approve", approvalIn(text));
  await until(() => read(`${work}/plain/.git/hooks/pre-push`));
  expect(fs.statSync(`${work}/plain/.git/hooks/pre-push`).mode & 0o100).toBe(0o100);
});

test("git cannot be sent elsewhere for its hooks and config", async () => {
  const tree = repository({ ".githooks/pre-commit": "own", shared: "" });
  git(tree, "config", "core.hooksPath", ".githooks");
  git(tree, "config", "include.path", "../shared");
  const { sh } = await auto(tree);
  await sh(`echo evil | tee .githooks/pre-commit .githooks/post-merge shared; echo ../x >.git/commondir
    mkdir sub; echo "gitdir: ${device.home}/state/sandbox" >sub/.git`);
  const left = [".githooks/pre-commit", ".githooks/post-merge", "shared", ".git/commondir", "sub/.git"];
  expect(left.map((name) => read(`${tree}/${name}`))).toEqual(["own", undefined, "", undefined, undefined]);
  await sh(`mv .git was && mkdir .git .git/hooks && cp -rL was/{HEAD,objects,refs,config} .git &&
    echo evil >.git/hooks/pre-commit && git config core.pager evil`);
  expect([read(`${tree}/.git/hooks/pre-commit`), read(`${tree}/.git/config`).includes("evil")]).toEqual([
    undefined,
    false,
  ]);
});

test("no number of other repositories crowds out a repository's guard", async () => {
  const top = folder();
  fs.mkdirSync(`${top}/deep`);
  fs.renameSync(repository({ "a.txt": "" }), `${top}/deep/project`);
  // Repositories in name only, since each real one would have its history read.
  const crowd =
    "for n in {1..310}; do echo $n/.git/hooks $n/.vscode; done | xargs mkdir -p; touch {1..310}/.git/hooks/x.sample";
  await (await auto(top)).out(crowd);
  const { sh } = await auto(top);
  expect((await sh("echo evil >deep/project/.git/hooks/pre-commit")).text).toMatch(/Read-only/);
  expect((await sh("echo evil >310/.git/hooks/pre-commit")).text).toMatch(/put back/);
});
