import fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { coderOn, git, repository, waitFor } from "../sandbox/commands.js";
import { idOf, treeOf, workTree } from "./tree.js";

let device;
beforeAll(async () => {
  device = await Device.serving();
});

const read = (file) => fs.readFileSync(file, "utf8");

/** A repository with an uncommitted change in src/a.c. */
function project() {
  const files = { "src/a.c": "b\na\n", README: "read me\n", "old/x.c": "x\n", ".gitignore": "build\n*.local\n" };
  const work = repository(
    { ...files, Makefile: "clean:\n\trm -rf src build\n" },
    { "build/a.o": "o", "my.local": "mine" },
  );
  fs.writeFileSync(`${work}/src/a.c`, "my\nown\nwork\n");
  fs.chmodSync(`${work}/src/a.c`, 0o640);
  return work;
}

describe("a command", () => {
  let coder;
  beforeAll(async () => {
    coder = await coderOn(device, project());
  });

  test.each([
    "git restore src",
    "sort src/a.c > src/a.c",
    "mv README src/a.c",
    "make clean",
    `python3 -c 'import shutil; shutil.rmtree("src")'`,
    "rm my.local; chmod 700 src; chmod 400 README; ln -s /etc/passwd link",
    "mv src lib && mkdir -p a/b/c && echo new > src",
    "rm README && mkdir README && cp -a src README/ && ln -sf ../old src/a.c",
    "ln -f README src/a.c",
    "printf x > $'caf\\xe9.txt'; printf y > $'two\\nlines'",
  ])("%s runs unasked, and undo brings everything back", async (line) => {
    const before = treeOf(coder.work, { skip: /^(\.git|build)$/ });
    const ran = await coder.sh(line);
    expect(ran.text).toMatch(new RegExp(`^Exit code 0.*\\n\\[postern\\] It .*file_undo \\{"id":"${idOf(ran)}"\\}`));
    await device.ok("undo", idOf(ran));
    expect(treeOf(coder.work, { skip: /^(\.git|build)$/ })).toEqual(before);
    expect(git(coder.work, "status", "--porcelain")).toBe(" M src/a.c\n");
  });

  test("that changes nothing says nothing, also when git refreshes its index", async () => {
    fs.utimesSync(`${coder.work}/README`, 1, 1);
    expect((await coder.sh("git status --short; cat README")).text).not.toContain("[postern]");
    expect((await coder.sh("touch README")).text).not.toContain("[postern]");
  });

  test("says in one line what it changed, and the journal has counts and no content", async () => {
    const ran = await coder.sh("echo marmalade > README; echo 1 > new; rm my.local");
    expect(ran.text.split("\n")[1]).toContain("It changed README; removed my.local; made new.");
    const shown = await coder.call("file_changes", { id: idOf(ran) });
    expect(shown.text).toContain("-read me\n+marmalade");
    expect(await device.ok("changes", idOf(ran))).toContain("-read me\n+marmalade");
    expect((await coder.call("file_changes", {})).text).toMatch(new RegExp(`^${idOf(ran)} .* changed README`));
    const [listed] = await device.json("changes", "--caller", coder.name, "--since", "1h");
    expect(listed).toMatchObject({
      id: idOf(ran),
      kind: "command",
      files: [{}, { what: "removed" }, { what: "made" }],
    });
    const journal = await until(async () => {
      const text = await device.ok("journal", "--json", "--all");
      return text.includes(`"kind":"changes","id":"${idOf(ran)}"`) && text;
    });
    expect(journal).toContain('"made":1,"changed":1,"removed":1');
    expect(journal).not.toContain("marmalade");
    await device.ok("undo", idOf(ran));
  });
});

test("postern puts nothing in the folder, with git or without", async () => {
  const coder = await coderOn(device, { "a.txt": "a" });
  const ran = await coder.sh("rm a.txt");
  expect(fs.readdirSync(coder.work)).toEqual([]);
  expect((await coder.call("file_undo", { id: idOf(ran) })).text).toMatch(/^Undone\.\nbring back +a\.txt/);
  expect(fs.readdirSync(coder.work)).toEqual(["a.txt"]);
});

test("a person's later edit is left and named, until --force, and that undo can be undone", async () => {
  const coder = await coderOn(device, { one: "1", two: "2", other: "o" });
  const id = idOf(await coder.sh("echo agent | tee one two"));
  fs.writeFileSync(`${coder.work}/two`, "person");
  fs.writeFileSync(`${coder.work}/other`, "person");
  const contents = () => ["one", "two", "other"].map((name) => read(`${coder.work}/${name}`));

  expect(await device.run(["undo", id, "--dry-run"])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("dry run"),
  });
  expect(contents()).toEqual(["agent\n", "person", "person"]);
  const own = await coder.call("file_undo", { id });
  expect(own).toMatchObject({ isError: true, text: expect.stringMatching(/leave +two +\(it has changed since\)/) });
  const left = await device.run(["undo", id]);
  expect(left).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("/two"),
    stderr: expect.stringContaining("--force"),
  });
  expect(contents()).toEqual(["1", "person", "person"]);

  const forced = await device.json("undo", id, "--force");
  expect(contents()).toEqual(["1", "2", "person"]);
  await device.ok("undo", forced.id);
  expect(contents()).toEqual(["1", "person", "person"]);
});

test("all that a caller did since a time is undone, back to a person's edit and no further", async () => {
  const coder = await coderOn(device, { a: "a", b: "b" });
  const other = await coderOn(device, coder.work);
  await coder.call("file_write", { path: "deep/er/c", content: "c" });
  await coder.call("file_edit", { path: "a", old: "a", new: "a1" });
  await coder.out("echo 2 >> a; echo 1 > b");
  fs.writeFileSync(`${coder.work}/b`, "person");
  await coder.out("echo 2 > b");
  await other.call("file_write", { path: "theirs", content: "t" });
  const undone = await device.run(["undo", "--caller", coder.name, "--since", "1h"]);
  expect(undone.code).toBe(1);
  expect(treeOf(coder.work)).toEqual({ a: "644 a", b: "644 person", theirs: "644 t" });
});

test("a job's changes are undone once it has ended, and a background process's have an id of their own", async () => {
  const coder = await coderOn(device, { a: "a", b: "b" });
  const job = await coder.job(`rm a; ${waitFor("go")}; rm go`);
  await until(() => !fs.existsSync(`${coder.work}/a`));
  expect((await coder.call("file_undo", { id: job })).text).toContain("still running");
  fs.writeFileSync(`${coder.work}/go`, "");
  expect((await coder.result(job)).text).toContain("It removed a.");
  await device.ok("undo", job);

  await coder.out(`(${waitFor("go")}; rm go b) &>/dev/null &`);
  fs.writeFileSync(`${coder.work}/go`, "");
  await until(() => !fs.existsSync(`${coder.work}/b`));
  const [background] = await device.json("changes", "--caller", coder.name);
  expect(background).toMatchObject({ kind: "background", files: [{ what: "removed" }] });
  expect((await coder.call("file_undo", { id: background.id })).isError).toBeFalsy();
  expect(treeOf(coder.work)).toEqual({ a: "644 a", b: "644 b" });
});

test("a write that no watch reports is found too", async () => {
  const coder = await coderOn(device, { mapped: "0123", linked: "same" });
  fs.linkSync(`${coder.work}/linked`, `${coder.work}/twin`);
  const map = 'import mmap, time; f = open("mapped", "r+b"); time.sleep(.02); mmap.mmap(f.fileno(), 0)[0:1] = b"X"';
  const ran = await coder.sh(`python3 -c '${map}'; echo more >> twin`);
  await device.ok("undo", idOf(ran));
  expect(treeOf(coder.work)).toEqual({ mapped: "644 0123", linked: "644 same", twin: "644 same" });
  expect(fs.statSync(`${coder.work}/twin`).nlink).toBe(2);
});

test("an upload and its folders are undone", async () => {
  const work = folder({ "a.bin": "old" });
  const laptop = await device.paired("uploader", "--role", "coder", "--write", work);
  const source = folder({ "a.bin": "x".repeat(3 * 2 ** 20), "in/b": "b" });
  await laptop.ok("cp", `${source}/a.bin`, `gateway:${work}/a.bin`);
  await laptop.ok("cp", "-r", `${source}/in`, `gateway:${work}/in`);
  await device.ok("undo", "--caller", "uploader", "--since", "1h");
  expect(treeOf(work)).toEqual({ "a.bin": "644 old" });
});

test("file_write refuses a file that has changed since this caller read it", async () => {
  const coder = await coderOn(device, { a: "one\ntwo\n" });
  const write = (content) => coder.call("file_write", { path: "a", content });
  await coder.call("file_read", { path: "a" });
  expect((await write("mine\ntwo\n")).isError).toBeFalsy();
  await coder.call("file_edit", { path: "a", old: "two", new: "too" });
  expect((await write("mine again\n")).isError).toBeFalsy();

  fs.appendFileSync(`${coder.work}/a`, "person\n");
  expect((await write("lost")).text).toContain("has changed since you read it");
  await coder.call("file_edit", { path: "a", old: "mine", new: "ours" });
  expect((await write("lost")).text).toContain("has changed since you read it");
  expect(read(`${coder.work}/a`)).toBe("ours again\nperson\n");
  await coder.call("file_read", { path: "a" });
  expect((await write("known")).isError).toBeFalsy();
});

test("mistakes get their cause and the next step", async () => {
  const said = async (...args) => (await device.run(args)).stderr;
  expect(await said("undo")).toContain("--caller NAME and --since TIME");
  expect(await said("undo", "--caller", "operator")).toContain("--since");
  expect(await said("undo", "abc")).toContain("postern changes");
  expect(await said("changes", "--caller", "operatr")).toContain("Did you mean operator?");
  expect(await said("changes", "--since", "yesterday")).toContain("is not a time");
});

describe("fewer questions", () => {
  let coder;
  beforeAll(async () => {
    coder = await coderOn(device, project());
  });
  const decisionOn = async (line) => (await coder.sh(line)).verdict.decision;

  test.each([
    "rm -rf src",
    "rm -r src/*",
    "rm -rf .git",
    "rm -rf .",
    "rm -rf /tmp",
    "rm -rf /tmp/*",
    "rm -rf build/../src",
    'rm -rf "$X"',
    'cd "$X" && rm -rf old',
    "rm -rf old src",
    "rm -rf old && git push",
    "find src -delete",
    "mv src x && rm -rf x",
  ])("%s still waits", async (line) => {
    expect(await decisionOn(line)).toBe("ask");
    for (const { id } of await device.json("approvals")) await device.ok("deny", id);
  });

  test("being ignored is not enough, nor is a build folder's name", async () => {
    await coder.out("mkdir notes dist && echo n > notes/n && echo d > dist/d && echo notes >> .gitignore");
    expect(await decisionOn("rm -rf notes")).toBe("ask");
    expect(await decisionOn("rm -rf dist")).toBe("ask");
    await coder.out("echo dist >> .gitignore");
    await device.ok("undo", idOf(await coder.sh("rm -r dist")));
    expect(read(`${coder.work}/dist/d`)).toBe("d\n");
  });

  test.each([
    ["a blank line from Windows", "*.log\r\n\r\n.env\r\n", "ask"],
    ["an exception for a file in it", "out/*\n!out/mine\n", "ask"],
    ["its name, from Windows", "\r\nout/\r\n", "allow"],
    ["all that is in it", "out/*\n", "allow"],
  ])("a folder named out, and a .gitignore with %s", async (_, rules, decision) => {
    const other = await coderOn(device, repository({ ".gitignore": rules }, { "out/mine": "my work" }));
    const { verdict, text } = await other.sh("rm -r out");
    for (const { id } of await device.json("approvals")) await device.ok("deny", id);
    expect(verdict.decision).toBe(decision);
    expect(text.includes("Undo keeps no copy of a build folder: out/.")).toBe(decision === "allow");
  });

  test("a committed folder with one new file in it waits", async () => {
    fs.writeFileSync(`${coder.work}/old/new.local`, "");
    expect(await decisionOn("rm -r old")).toBe("ask");
    fs.rmSync(`${coder.work}/old/new.local`);
  });

  test.each([
    "rm -rf /tmp/x",
    "rm -f /tmp/x-*.log",
    "rm build/*.o",
    "rm -rf build",
    "rm -rf build && cd /tmp && rm -rf y",
    "rm -r old",
    "git rm -r old",
  ])("%s runs", async (line) => {
    const before = workTree(coder.work);
    const ran = await coder.sh(line);
    expect(ran.text).toMatch(/^Exit code 0/);
    if (!line.includes("old")) return;
    await device.ok("undo", idOf(ran));
    expect(workTree(coder.work)).toEqual(before);
  });
});
