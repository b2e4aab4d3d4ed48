// Inputs on which the obvious way takes minutes, or many times their size in memory.
import fs from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { unifiedDiff } from "../../src/workspace/change.ts";
import { globMatcher } from "../../src/workspace/glob.ts";
import { finderOf, replaceNewlines } from "../../src/workspace/text/long-text.ts";
import { Device, folder } from "../rig/index.js";

const work = folder({ same: "a".repeat(4_000_000), small: "x\n" });
const caller = await (await Device.serving()).caller("--role", "coder", "--write", work);
const made = (units, more) => fc.string({ unit: fc.constantFrom(...units), ...more });

test("a long text is found where indexOf finds it", () => {
  const runs = ["a", "b", "a".repeat(130), "ab".repeat(70)];
  const property = fc.property(
    made(runs),
    made(runs, { minLength: 1 }),
    made(runs),
    fc.nat(200),
    (a, needle, b, from) => {
      for (const text of [a + needle + b, a + b]) expect(finderOf(needle)(text, from)).toBe(text.indexOf(needle, from));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("a glob matches as its plain regular expression does", () => {
  const property = fc.property(
    made([..."a1.(😀*?"], { maxLength: 6 }),
    made([..."a1.(😀"], { maxLength: 5 }),
    (glob, name) => {
      const plain = glob.replace(/[.(]/g, "\\$&").replaceAll("?", ".").replaceAll("*", ".*");
      expect(globMatcher(glob)(name)).toBe(new RegExp(`^${plain}$`, "u").test(name));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 5000 });
});

test("line breaks are replaced across slices", () => {
  const text = "ab\r\n\n".repeat(50_000);
  expect(replaceNewlines(text, "|", /\r?\n/)).toBe(text.replace(/\r?\n/g, "|"));
});

test("a diff of millions of lines drops the old and adds the new, and counts what it cuts", async () => {
  expect((await unifiedDiff("f", "a\r\n", "é\n".repeat(2_000_000), 1, 31)).split("\n")).toEqual([
    ...["--- f", "+++ f", "@@ -1,1 +1,2000000 @@", "-a", "+é", "+…"],
    "[The diff is cut here, 1999998 lines before its end.]",
  ]);
});

test("an edit whose text nearly matches everywhere is answered, and one of too many lines is refused", async () => {
  const half = "a".repeat(1_000_000);
  expect((await caller.call("file_edit", { path: "same", old: `${half}b${half}`, new: "" })).text).toContain(
    "is not in",
  );
  const long = await caller.call("file_edit", { path: "small", old: "x", new: "\n".repeat(100_001) });
  expect([long.isError, long.text]).toEqual([true, expect.stringContaining("at most 100000 lines")]);
  expect(fs.readFileSync(`${work}/small`, "utf8")).toBe("x\n");
});
