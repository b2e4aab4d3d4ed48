// Before 0.12.0, bubblewrap follows a link onto the host as it makes a mount point (CVE-2026-87766).
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder } from "../../rig/index.js";
import { coderOn } from "../commands.js";

// This stands before the real program. It keeps each lease's arguments, and first runs whatever the test has left.
const spy = folder();
const real = execFileSync("sh", ["-c", "command -v bwrap"], { encoding: "utf8" }).trim();
const script = `#!/bin/bash
[ "\${*: -1}" = -s ] || exec ${real} "$@"
cat <&4 >${spy}/arguments
[ -e ${spy}/old ] && sed -zi /^--disable-userns$/d ${spy}/arguments
[ -e ${spy}/meanwhile ] && bash ${spy}/meanwhile && rm ${spy}/meanwhile
exec ${real} "$@" 4<${spy}/arguments
`;
fs.writeFileSync(`${spy}/bwrap`, script, { mode: 0o755 });
const device = await Device.serving({}, { PATH: `${spy}:${process.env.PATH}` });

test("bubblewrap is given no mount point in a folder that a caller can write", async () => {
  const top = folder({ "app/conf/.env": "", "app/.vscode/tasks.json": "", "app/deep/work/.env": "" });
  const coder = await coderOn(device, `${top}/app/deep/work`, "--read", top);
  expect((await coder.sh("touch made; cat .env ../../conf/.env")).text).toMatch(/denied.*denied/s);
  const words = fs.readFileSync(`${spy}/arguments`, "utf8").split("\0");
  const points = words.flatMap((word, at) =>
    /bind$|^--symlink$/.test(word) ? words[at + 2] : word === "--tmpfs" ? words[at + 1] : [],
  );
  expect(points).toContain("/tmp");
  expect(points.filter((point) => point.startsWith("/tmp/") || point.startsWith(`${top}/`))).toEqual([]);
  expect(fs.existsSync(`${top}/app/deep/work/made`)).toBe(true);
});

const REPOSITORY = Object.fromEntries(
  ["HEAD", "config", "hooks/x", "objects/x", "refs/x"].map((name) => [`app/.git/${name}`, ""]),
);

test.each([
  ["above a mask", "conf"],
  ["above a repository", "app"],
])("a folder %s that turns into a link as the sandbox starts makes nothing on the host", async (_, name) => {
  const outside = folder();
  const { sh, work } = await coderOn(device, { "conf/deep/.env": "SECRET-VALUE", ...REPOSITORY });
  fs.writeFileSync(`${spy}/meanwhile`, `cd ${work}; mv ${name} moved; ln -s /oldroot${outside} ${name}`);
  expect((await sh("grep -rs SECRET .; echo ran")).text).toMatch(/^Exit code 0[^\n]*\nran/);
  expect([fs.existsSync(`${spy}/meanwhile`), fs.readdirSync(outside)]).toEqual([false, []]);
});

test("a granted folder that is swapped for a link to another is not shown", async () => {
  const [top, outside] = [folder({ "a/work/note": "" }), folder({ "work/diary": "SECRET-VALUE" })];
  const { sh } = await coderOn(device, `${top}/a/work`, "--read", top);
  fs.writeFileSync(`${spy}/meanwhile`, `cd ${top}; mv a b; ln -s ../${outside.split("/").at(-1)} a`);
  expect((await sh(`cat diary ${top}/a/work/diary`)).text).not.toMatch(/SECRET-VALUE/);
  expect(fs.existsSync(`${spy}/meanwhile`)).toBe(false);
});

test("where a command can make namespaces of its own, as before 0.8, it finds no unmasked view", async () => {
  fs.writeFileSync(`${spy}/old`, "");
  const wrapper = ["unshare", "--map-user=1000", "--map-group=1000"];
  const old = await (await Device.create()).serve({ PATH: `${spy}:${process.env.PATH}` }, { wrapper });
  const { sh } = await coderOn(old, { ".env": "SECRET-VALUE" }, "--mode", "auto");
  const { text } = await sh(
    "unshare -rm sh -c 'echo inside; umount /run/postern/hidden; grep -rs SECRET /run/postern /tmp -D skip'",
  );
  fs.rmSync(`${spy}/old`);
  expect(text).toMatch(/\ninside\n/);
  expect(text).not.toMatch(/SECRET-VALUE/);
});

test("doctor names the version", async () => {
  expect((await device.run(["doctor"])).stdout).toContain(
    execFileSync(real, ["--version"], { encoding: "utf8" }).trim(),
  );
});
