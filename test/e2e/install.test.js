// Each way of installing ends in a command that runs outside the checkout.
import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { BUNDLE, folder } from "../rig/index.js";

const ROOT = path.dirname(path.dirname(BUNDLE));
const SOURCES = [
  "src",
  "config",
  "scripts",
  "build",
  "package.json",
  "package-lock.json",
  "tsconfig.json",
  ".gitignore",
];
const SLOW = { timeout: 600_000 };

const inherited = Object.entries(process.env).filter(
  ([name]) => !/^npm_(package|lifecycle|config_(\w+_)?prefix)/.test(name),
);
const env = { ...Object.fromEntries(inherited), npm_config_prefer_offline: "true", npm_config_audit: "false" };
const run = async (cwd, program, ...args) => (await promisify(execFile)(program, args, { cwd, env })).stdout;

/** The sources with nothing built or installed. */
async function repository() {
  const dir = folder();
  for (const name of SOURCES) fs.cpSync(path.join(ROOT, name), path.join(dir, name), { recursive: true });
  await run(
    dir,
    "sh",
    "-c",
    "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm t",
  );
  await run(dir, "git", "clean", "-qfX");
  return dir;
}

async function expectWorks(...command) {
  const dir = folder();
  await run(dir, ...command, "--home", "home", "init", "--name", "fresh");
  expect(JSON.parse(await run(dir, ...command, "--home", "home", "status", "--json")).name).toBe("fresh");
}

async function expectInstalls(source) {
  const prefix = path.join(folder(), "a prefix");
  await run(folder(), "npm", "install", "-g", "--prefix", prefix, source);
  await expectWorks(`${prefix}/bin/postern`);
  expect(fs.readdirSync(`${prefix}/lib/node_modules/postern/build`)).toEqual(
    expect.arrayContaining(["library.mjs", "postern.mjs.map", "THIRD-PARTY.txt"]),
  );
  expect(fs.readdirSync(`${prefix}/lib/node_modules/postern`)).not.toContain("node_modules");
}

test("from a git URL", SLOW, async () => expectInstalls(`git+${pathToFileURL(await repository())}`));

test("from a packed tarball", SLOW, async () => {
  const dir = await repository();
  const [tarball] = /\S+\.tgz/.exec(await run(dir, "npm", "pack"));
  await expectInstalls(path.join(dir, tarball));
});

test("by copying the one file", async () => {
  const copy = path.join(folder(), "postern.mjs");
  fs.copyFileSync(BUNDLE, copy);
  await expectWorks(copy);
});

test("two builds of one commit, in different folders, give the same bytes", SLOW, async () => {
  const digests = [];
  for (const dir of [await repository(), await repository()]) {
    await run(ROOT, "cp", "-R", "node_modules/.", `${dir}/node_modules`);
    await run(dir, process.execPath, "build/bundle.mjs");
    digests.push(await run(dir, "sha256sum", ...JSON.parse(fs.readFileSync(`${dir}/package.json`, "utf8")).files));
  }
  expect(digests[0]).toContain("build/postern.mjs.map");
  expect(digests[1]).toBe(digests[0]);
});

/** The log of a service that meets an uncaught error, which was made while it printed its first line. */
async function logOfCrash(bundle) {
  const fault =
    "process.stdout.write = () => { const error = new Error('planted'); setImmediate(() => { throw error; }); }";
  const args = ["--import", `data:text/javascript,${fault}`, bundle, "--home", "home", "serve", "--port", "0"];
  const { code, stderr } = await run(folder(), process.execPath, ...args).catch((error) => error);
  expect(code).toBe(1);
  return stderr;
}

test("a stack trace in the log names the source line, or without the map a line of the bundle", async () => {
  const [, file, line] = /Error: planted.*?(src\/\S+\/serve\.ts):(\d+)/.exec(await logOfCrash(BUNDLE));
  expect(fs.readFileSync(path.join(ROOT, file), "utf8").split("\n")[line - 1]).toContain("listening on");
  const copy = path.join(folder(), "postern.mjs");
  fs.copyFileSync(BUNDLE, copy);
  expect(await logOfCrash(copy)).toMatch(/Error: planted.*postern\.mjs:\d+:\d+/);
});
