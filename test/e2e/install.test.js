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
    expect.arrayContaining(["library.mjs", "THIRD-PARTY.txt"]),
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
