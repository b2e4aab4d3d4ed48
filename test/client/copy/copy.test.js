import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { isPlainName, placeOf } from "../../../src/client/copy/paths.ts";
import { folder } from "../../rig/index.js";
import { atTerminal } from "../../rig/terminal.js";
import { copyRig, draftsIn, expectBytes, MB, noise, oddLinks } from "./rig.js";

const { device, work, here, laptop, cp, copies, fails } = await copyRig();
const isExecutable = (file) => (fs.statSync(file).mode & 0o100) !== 0;

test("a tree goes there and back with every byte, executable bit, empty file and empty folder", async () => {
  const files = {
    "run.sh": "#!/bin/sh\r\n",
    empty: "",
    ".git/HEAD": "ref\n",
    "a b/-Café\n.txt": Buffer.from("\uFEFFhé\r\n", "utf16le"),
    "edge/small": noise(65_536),
    "edge/large": noise(65_537),
    [`edge/${"n".repeat(255)}`]: noise(100_000),
    "model.bin": noise(3 * MB),
  };
  const tree = folder(files);
  fs.mkdirSync(`${tree}/void/deeper`, { recursive: true });
  for (const name of ["run.sh", "model.bin"]) fs.chmodSync(`${tree}/${name}`, 0o755);
  expect(await copies("-r", tree, "gateway:tree")).toContain(`to gateway:${work}/tree (8 files, 3.2 MB)`);
  await copies("gateway:tree", "back");
  for (const copy of [`${work}/tree`, `${here}/back`]) {
    execFileSync("diff", ["-r", tree, copy]);
    expect(["run.sh", "model.bin", "empty"].map((name) => isExecutable(`${copy}/${name}`))).toEqual([
      true,
      true,
      false,
    ]);
  }
});

test("a target that is a folder receives the source under its name, and dir/. stands for what is in it", async () => {
  const from = folder({ "one.txt": "1", "two.txt": "2", "dir/three.txt": "3" });
  await copies(`${from}/one.txt`, "gateway:made/");
  await copies(`${from}/two.txt`, `${from}/dir`, "gateway:made");
  await copies(`${from}/dir/.`, "gateway:made");
  const all = ["dir", "dir/three.txt", "one.txt", "three.txt", "two.txt"];
  expect(fs.readdirSync(`${work}/made`, { recursive: true }).sort()).toEqual(all);
  await copies("gateway:made/one.txt", "got/");
  await copies("gateway:made/two.txt", "gateway:made/dir/", "gateway:made/dir/.", "got");
  expect(fs.readdirSync(`${here}/got`, { recursive: true }).sort()).toEqual(all);
  expect(await fails(2, `${from}/one.txt`, `${from}/two.txt`, "gateway:made/one.txt")).toContain("is not a folder");
});

test("a folder of which nothing arrived is not reported as copied", async () => {
  fs.writeFileSync(`${work}/in-the-way`, "a file");
  expect(await laptop.run(["cp", folder({ "one.txt": "1" }), "gateway:in-the-way"])).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("has a file where its path needs a folder"),
  });
});

test("a replaced file keeps its mode, but for the executable bit", async () => {
  const [there, local] = [`${work}/kept`, `${here}/kept`];
  for (const file of [there, local]) fs.writeFileSync(file, "old", { mode: 0o640 });
  fs.writeFileSync(`${here}/tool`, noise(MB), { mode: 0o700 });
  await copies("tool", "gateway:kept");
  await copies("gateway:kept", "kept");
  expect([there, local].map((file) => fs.statSync(file).mode & 0o777)).toEqual([0o750, 0o750]);
});

test("links are followed; a loop, a dangling link and a pipe are named, and the rest is copied", async () => {
  for (const [dir, args, copy] of [
    [`${here}/links`, ["links", "gateway:sent"], `${work}/sent`],
    [`${work}/links`, ["gateway:links", "taken"], `${here}/taken`],
  ]) {
    fs.mkdirSync(dir);
    fs.writeFileSync(`${dir}/real`, "real");
    execFileSync("sh", ["-c", "ln -s real alias; ln -s . loop; ln -s gone dangling; mkfifo pipe"], { cwd: dir });
    const said = await fails(1, ...args);
    for (const words of [
      "links to a folder above it",
      "does not exist",
      "not a regular file",
      "Go on with: postern cp",
    ])
      expect(said).toContain(words);
    expect(fs.readdirSync(copy).sort()).toEqual(["alias", "real"]);
    expect(fs.lstatSync(`${copy}/alias`).isFile()).toBe(true);
  }
});

test("a name from the peer does not lead through a link that cannot be followed to its end", async () => {
  const [outside, target] = [folder({ victim: "mine" }), folder()];
  oddLinks(target, `${outside}/victim`);
  fs.mkdirSync(`${work}/chained`);
  for (const name of ["chain0", "fine"]) fs.writeFileSync(`${work}/chained/${name}`, "theirs");
  const { stderr } = await cp("gateway:chained/.", target);
  expectBytes(`${outside}/victim`, "mine");
  expectBytes(`${target}/fine`, "theirs");
  expect(stderr).toContain("cannot be followed");
});

test("a name from the peer does not lead through a link out of the target", async () => {
  const outside = folder({ victim: "mine" });
  fs.mkdirSync(`${work}/sly/sub`, { recursive: true });
  for (const name of ["victim", "sub/victim", "fine"]) fs.writeFileSync(`${work}/sly/${name}`, "theirs");
  const target = folder();
  fs.symlinkSync(`${outside}/victim`, `${target}/victim`);
  fs.symlinkSync(outside, `${target}/sub`);
  expect(await fails(1, "gateway:sly/.", target)).toContain("leads out of");
  expectBytes(`${outside}/victim`, "mine");
  expectBytes(`${target}/fine`, "theirs");
});

test("only a plain name is taken from a peer, and a drive letter is no peer on Windows", () => {
  for (const name of ["", ".", "..", "../x", "/etc/x", "a\0"]) expect(isPlainName(name, false), name).toBe(false);
  for (const name of ["..\\x", "C:x", "NUL", "con.txt", ".. ", "a."]) {
    expect([isPlainName(name, false), isPlainName(name, true)], name).toEqual([true, false]);
  }
  expect(placeOf("C:\\data\\x", true)).toEqual({ path: "C:\\data\\x" });
  expect(placeOf("c:x", false)).toEqual({ peer: "c", path: "x" });
  expect(placeOf("./a:b")).toEqual({ path: "./a:b" });
  expect(placeOf("pi:")).toEqual({ peer: "pi", path: "." });
});

test.each([
  [2, ["a", "b"], "Neither side names a peer"],
  [2, ["a", "gateway:a", "gateway:b"], "one peer"],
  [2, ["gateway:a"], "a source and a target"],
  [2, ["nobody:a", "."], 'No peer is named "nobody"'],
  [2, ["gateway:~/a", "."], "A peer has no ~"],
  [1, ["absent", "gateway:"], "absent does not exist"],
  [1, ["gateway:absent", "."], "absent does not exist"],
])("exit %i: cp %j", async (code, args, words) => {
  expect(await fails(code, ...args)).toContain(words);
  expect([draftsIn(here), draftsIn(work)]).toEqual([[], []]);
});

test("a terminal shows progress", async () => {
  fs.writeFileSync(`${here}/shown`, noise(MB));
  const terminal = atTerminal(laptop, "cp", `${here}/shown`, "gateway:");
  expect(await terminal.ended).toBe(0);
  expect(terminal.screen).toMatch(/\rshown {2}\w+ \d+% of 1.0 MB/);
});

test("two sources of one name are refused, and a file that misstates its size is copied whole", async () => {
  const from = folder({ "a/conf": "1", "b/conf": "2" });
  expect(await fails(2, `${from}/a/conf`, `${from}/b/conf`, "gateway:both/")).toContain("would both become conf");
  await copies("/proc/version", "gateway:");
  expectBytes(`${work}/version`, fs.readFileSync("/proc/version"));
});

test("a closed history is named with its remedy, other labelled files are not, and no futile command is offered", async () => {
  const repository = `${work}/closed`;
  const script = `git init -q . && echo TOKEN=1 >.env && echo code >main.c && git add . &&
    git -c user.name=t -c user.email=t@example.com commit -qm one && git rm -q .env && echo TOKEN=2 >.env.staging`;
  fs.mkdirSync(repository);
  execFileSync("sh", ["-c", script], { cwd: repository });
  const said = await fails(1, "gateway:closed", "closed");
  expect(fs.readdirSync(`${here}/closed`)).toEqual(["main.c"]);
  expect(said).toContain("The history in .git was left out.");
  expect(said).not.toMatch(/Go on with|staging/);
  await device.ok(.../postern (label accept .*)/.exec(said)[1].split(" "));
  expect(await fails(1, "gateway:closed/.", "closed")).not.toContain(".git");
  expect(fs.readdirSync(`${here}/closed`).sort()).toEqual([".git", "main.c"]);
});

test("the command that goes on with a folder stays the same when it is run again", async () => {
  fs.mkdirSync(`${work}/again`);
  fs.symlinkSync("gone", `${work}/again/dangling`);
  for (const source of ["gateway:again", "gateway:again/", "gateway:again/."])
    expect(await fails(1, source, "again")).toContain(`Go on with: postern cp gateway:again/. ${here}/again\n`);
});

test("a wildcard in a peer's path is named as the cause", async () => {
  expect(await fails(1, "gateway:*.log", ".")).toContain("takes no wildcards");
});
