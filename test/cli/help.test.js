import { expect, test } from "vitest";
import { Device } from "../rig/index.js";

const device = await Device.create();

/** The help of a command and of all below it, by the words that name each. */
async function walk(words = []) {
  const help = await device.ok(...words, "--help");
  const listed = /\nCommands:\n(.*?)(\n\n|$)/s.exec(help)?.[1] ?? "";
  const names = [...listed.matchAll(/^ {2}([a-z][\w-]*)/gm)].map(([, name]) => name).filter((name) => name !== "help");
  const found = [[words, help]];
  for (const name of names) found.push(...(await walk([...words, name])));
  return found;
}

test("every command's help has an example of that command, with flags that exist", { timeout: 300_000 }, async () => {
  const helps = new Map((await walk()).map(([words, help]) => [["postern", ...words].join(" "), help]));
  expect([...helps.keys()]).toEqual(expect.arrayContaining(["postern doctor", "postern service install"]));
  for (const [name, help] of helps) {
    const example = /\nExample:\n {2}(.+)/.exec(help)?.[1];
    expect(example, name).toContain(name);
    const own = example.slice(example.indexOf(name)).split(/ (?:--|\||&&) /)[0];
    const shown = [...helps.keys()].findLast((other) => `${own} `.startsWith(`${other} `));
    for (const [flag] of own.matchAll(/(?<= )--[a-z-]+/g)) {
      expect(helps.get(shown).split("\nExample:")[0], example).toContain(flag);
    }
  }
});

test.each([
  ["docter", "doctor"],
  ["service instal", "install"],
  ["peer lsit", "list"],
  ["status --jsno", "--json"],
])("postern %s gets a suggestion", async (typed, meant) => {
  expect(await device.run(typed.split(" "))).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`Did you mean ${meant}?`),
  });
});
