// @module-tag slow
import fs from "node:fs";
import { expect, test } from "vitest";
import { HOMES, unpack } from "../fixtures/homes.mjs";
import { Device, folder } from "../rig/index.js";

const srv = folder();
unpack(HOMES.at(-1), srv);
const device = Object.assign(new Device(), { home: `${srv}/postern` });
fs.writeFileSync(`${device.home}/state/home.json`, '{ "version": 2 }\n');
// Whoever took the lock would remove this, as a dead holder's.
fs.mkdirSync(`${device.home}/state/lock`, { recursive: true });
fs.writeFileSync(`${device.home}/state/lock/earlier.sock`, "");
// If the refusal ever fails, `serve` and `service install` still reach nothing but this copy.
const wrapper = [
  "bwrap",
  "--ro-bind",
  "/",
  "/",
  "--bind",
  srv,
  srv,
  "--dev",
  "/dev",
  "--tmpfs",
  "/run",
  "--unshare-all",
  "--die-with-parent",
];

/** Every name, byte and mode, and the times that show a file which came and went. */
const snapshot = () =>
  fs
    .readdirSync(srv, { recursive: true })
    .sort()
    .map((name) => {
      const stat = fs.lstatSync(`${srv}/${name}`, { bigint: true });
      return [name, stat.mode, stat.ctimeNs, stat.isFile() && fs.readFileSync(`${srv}/${name}`, "hex")];
    });

/** The commands that the help lists, each with "x" for its arguments. */
async function commandsUnder(words) {
  const [, listed = ""] = (await device.ok(...words, "--help")).split("\nCommands:\n");
  const found = [];
  for (const [, name, rest] of listed.split("\n\n")[0].matchAll(/^ {2}(?!help)([a-z][\w-]*)((?: \S+)*)/gm)) {
    const given = rest.match(/<[^>]+>/g)?.map(() => "x") ?? [];
    found.push([...words, name, ...given]);
    if (words.length === 0 && given.length === 0) found.push(...(await commandsUnder([name])));
  }
  return found;
}

async function run(words) {
  const ended = await device.run(words, ["serve", "service"].includes(words[0]) ? { wrapper } : {});
  const [, needed] = /required option '(--[\w-]+)/.exec(ended.stderr) ?? [];
  const [, choice] = /Allowed choices are (\w+)/.exec(ended.stderr) ?? [];
  if (choice) return run(words.with(words.indexOf("x"), choice));
  return needed ? run([...words, needed, "x"]) : ended;
}

test("every command refuses a home from a newer version, and leaves it untouched", { timeout: 600_000 }, async () => {
  const [commands, before] = [await commandsUnder([]), snapshot()];
  expect(commands).toEqual(
    expect.arrayContaining([["serve"], ["init"], ["journal", "verify"], ["peer", "remove", "x"]]),
  );
  for (const words of commands) {
    const { code, stderr } = await run(words);
    // A group of commands only prints its help.
    const refusal = /home\.json was written by a newer postern|^Usage: postern \w+ \[options\] \[command\]/;
    expect.soft([code, stderr], words.join(" ")).toEqual([2, expect.stringMatching(refusal)]);
  }
  expect(snapshot()).toEqual(before);
});
