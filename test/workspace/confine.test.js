import fs from "node:fs";
import path from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { expectDenied, folder } from "../rig/index.js";
import { desk } from "./rig.js";

const OUTSIDE = { "ab/x": "OUTSIDE", "out/x": "OUTSIDE", "out/sub/x": "OUTSIDE", x: "OUTSIDE" };
const top = folder({ ...OUTSIDE, "a/x": "inside", "a/sub/x": "inside", "a/.env": "OUTSIDE" });
const LINKS = { "a/away": "../out", "a/file": "../out/x", "a/up": "..", "a/in": "sub", "a/env": ".env" };
const ODD_LINKS = { "a/dangling": "../out/new", "a/loop": "loop", "out/back": "../a", spelling: "a" };
for (const [name, target] of Object.entries({ ...LINKS, ...ODD_LINKS })) fs.symlinkSync(target, `${top}/${name}`);
const { caller, device, work } = await desk({ work: `${top}/a` });

function expectOutsideUntouched() {
  for (const name of [...Object.keys(OUTSIDE), "a/.env"])
    expect(fs.readFileSync(`${top}/${name}`, "utf8")).toBe("OUTSIDE");
  const names = ["", "ab", "out", "out/sub"].map((name) => fs.readdirSync(`${top}/${name}`).join());
  expect(names).toEqual(["a,ab,out,spelling,x", "x", "back,sub,x", "x"]);
}

const CALLS = {
  file_read: {},
  file_list: { depth: 9 },
  file_search: { pattern: "SIDE" },
  file_edit: { old: "SIDE", new: "side" },
  file_write: { content: "written" },
};

test.each([`${top}/ab/x`, "../ab/x", "away/x", "file", "dangling", "away/../x"])(
  "%s is denied to every tool",
  async (path) => {
    for (const [tool, args] of Object.entries(CALLS)) {
      expectDenied(await caller.call(tool, { path, ...args }), "scope", "path_outside");
    }
  },
);

test("a granted folder that is a link is readable by either spelling", async () => {
  const reader = await device.caller("--role", "reader", "--read", `${top}/spelling`);
  for (const name of ["spelling", "a"])
    expect(await reader.ok("file_read", { path: `${top}/${name}/x` })).toBe("1\tinside");
});

test("no path reads or changes anything outside, and every path to a file inside works", { tags: "slow" }, async () => {
  const names = ["..", "..", ".", "", "a", "ab", "out", "sub", "new", "away", "up", "in", "back", "loop", "spelling"];
  const paths = fc
    .tuple(
      fc.constantFrom(".", top, work),
      fc.array(fc.constantFrom(...names), { maxLength: 4 }),
      fc.constantFrom("x", "x", "x", ".", "file", "env", "dangling"),
    )
    .map((parts) => parts.flat().join("/"));
  const inside = (given) => {
    const absolute = path.isAbsolute(given) ? given : `${work}/${given}`;
    return fs.existsSync(absolute) && /\/a\/(sub\/)?x$/.test(fs.realpathSync.native(absolute));
  };
  await fc.assert(
    fc.asyncProperty(paths, async (path) => {
      if (inside(path)) await caller.ok("file_read", { path });
      for (const [tool, args] of Object.entries(CALLS)) {
        expect((await caller.call(tool, { path, ...args })).text).not.toContain("OUTSIDE");
      }
      expectOutsideUntouched();
    }),
    { seed: 3, numRuns: 120 },
  );
});
