import fs from "node:fs";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { expectDenied, folder } from "../rig/index.js";
import { desk, latin1, numbered, REPLY_BYTES, SAVED } from "./rig.js";

const { caller, callerWith, work, put } = await desk();
const search = (path, pattern, more) => caller.ok("file_search", { path, pattern, ...more });

test("hits are found in gzip and past NUL bytes, and what is skipped is named", async () => {
  put("logs/app.log", `${"\0".repeat(5000)}boot ERROR one\nfine\n`);
  put("logs/app.log.1.gz", gzipSync(`${numbered(50_000)}ERROR two\n`));
  put("logs/core", latin1("\x7fELF\x02\x01\0\0\x03ERROR"));
  put("logs/cut.gz", latin1("\x1f\x8b\x08\0garbage garbage"));
  put("logs/node_modules/x", "ERROR");
  const text = await search("logs", "ERROR");
  expect(text).toContain("logs/app.log\n1:␀boot ERROR one\nlogs/app.log.1.gz\n50001:ERROR two\n");
  expect(text).toMatch(/binary: logs\/core.*\n.*to the end: logs\/cut.gz.*\n.*Not entered: node_modules/);
  expect(await search("logs/node_modules", "ERROR")).toContain("1:ERROR");
  expect(await search("logs", "error", { glob: "*.{gz,zip}", ignore_case: true })).toMatch(/^logs\/app.log.1.gz\n/);
});

test.each(Object.entries(SAVED))("a file saved as %s gives the same hits", async (_, save) => {
  for (const ending of ["\n", "\r\n", "\r"]) {
    put("saved", save(["t=21°C", "b", "c", "T=5°c"].join(ending)));
    for (const pattern of ["^t=\\d+.C$", "21°C", "^.{6}$"])
      expect(await search("saved", pattern)).toBe("saved\n1:t=21°C");
    expect(await search("saved", "(?i)°c", { context: 1 })).toBe("saved\n1:t=21°C\n2-b\n3-c\n4:T=5°c");
  }
});

test("a file that is not UTF-8 is named when that could hide a hit", async () => {
  put("old", latin1("t=21°C\n"));
  expect(await search("old", "°C")).toMatch(/No match.*\n.*old.*`encoding`/);
  expect(await search("old", "°C", { encoding: "latin1" })).toBe("old\n1:t=21°C");
  expect(await search(put("unmarked", Buffer.from("hello\n", "utf16le")), "hello")).toContain("`encoding`");
});

test("many hits are counted and paged, across files", async () => {
  for (let file = 100; file < 250; file++)
    put(
      `many/${file}`,
      numbered(10, (number) => `hit ${file}.${number}`),
    );
  const seen = [];
  for (let offset = 1; offset; ) {
    const text = await search("many", "hit", { offset });
    expect(Buffer.byteLength(text)).toBeLessThanOrEqual(REPLY_BYTES);
    seen.push(...text.match(/hit \d.*/g));
    offset = Number(/of 1500. Go on with offset=(\d+)/.exec(text)?.[1]);
  }
  expect([seen.length, new Set(seen).size]).toEqual([1500, 1500]);
});

test("a hit in a line of 3 MB is shown once, with what is around it", async () => {
  put("wide", `a\n${"x".repeat(1024 * 1024 - 3)}needle${"y".repeat(2e6)}needle\nneedle\n`);
  expect(await search("wide", "needle")).toMatch(/^wide\n2:…x{100}needley+…\n3:needle$/);
});

test("rare hits in a long file have their right numbers, wherever a read ends", async () => {
  const rare = (number) => number % 9973 === 0;
  const line = (number) => `${"x".repeat(number % 40)}${rare(number) ? "modbus timeout" : "bus time"}`;
  put("rare", `${numbered(99_729, line)}modbus timeout`);
  for (const pattern of ["modbus timeout", "x*modbus \\w+$"]) {
    const numbers = (await search("rare", pattern)).match(/^\d+/gm).map(Number);
    expect(numbers).toEqual(Array.from({ length: 10 }, (_, index) => 9973 * (index + 1)));
  }
  expect(await search(put("astride", `${"x".repeat(65_530)}\nmodbus timeout\n`), "timeout")).toContain("2:modbus");
});

test("a link is followed to a granted file, and never out", async () => {
  put("links/real", "found");
  fs.symlinkSync(`${work}/${put("elsewhere", "found")}`, `${work}/links/in`);
  fs.symlinkSync(folder({ x: "found" }), `${work}/links/out`);
  expect(await search("links", "found")).toBe(
    "links/in\n1:found\nlinks/real\n1:found\n[Left out: 1 entry that you may not read.]",
  );
});

test.each(["(", "[[:digit:]]"])("the pattern %s is a bad argument", async (pattern) => {
  expectDenied(await caller.call("file_search", { pattern }), "scope", "arguments_invalid");
});

test("a runaway pattern is stopped, and stalls nobody meanwhile", { tags: "slow" }, async () => {
  const other = await callerWith();
  put("trap", `aa\n${"a".repeat(60)}!\n`);
  const runaway = caller.call("file_search", { path: "trap", pattern: "^(a+)+$" });
  const others = Promise.all([
    other.ok("file_read", { path: "trap" }),
    other.ok("file_search", { path: "trap", pattern: "!" }),
  ]);
  expect(await Promise.race([runaway.then(() => "runaway"), others.then(() => "others")])).toBe("others");
  expect(await runaway).toMatchObject({ isError: true, text: expect.stringMatching(/1:aa\n.*too slow.*trap/) });
  expect(await search("trap", "!")).toContain("2:a");
});

test("the fast path finds exactly the lines that the pattern matches", { tags: "slow" }, () => {
  const atoms = [
    "a",
    "b",
    "ab",
    "ba",
    "é",
    "éa",
    "\\.",
    ".",
    "\\w",
    "[a|]",
    "(a|bb)",
    "(?!ab)",
    "\\x61",
    "\\u{e9}",
    "|",
    "^",
    "$",
  ];
  const piece = fc.tuple(fc.constantFrom(...atoms), fc.constantFrom("", "", "", "?", "*", "+", "{0,2}"));
  const patterns = fc
    .array(piece, { minLength: 1, maxLength: 4 })
    .map((pieces) => pieces.map(([atom, repeat]) => (/^[|^$]|^\(\?/.test(atom) ? atom : atom + repeat)).join(""));
  const word = fc.array(fc.constantFrom("a", "b", "A", "é", "É", "."), { maxLength: 5 }).map((some) => some.join(""));
  const lines = fc.sample(word, { seed: 3, numRuns: 300 });
  put("words", `${lines.join("\n")}\n`);
  return fc.assert(
    fc.asyncProperty(patterns, fc.boolean(), async (pattern, ignore_case) => {
      const plain = new RegExp(pattern, ignore_case ? "iu" : "u");
      const expected = lines.flatMap((line, index) => (plain.test(line) ? [`${index + 1}:${line}`] : []));
      expect((await search("words", pattern, { ignore_case })).match(/^\d+:.*/gm) ?? []).toEqual(expected);
    }),
    { seed: 3, numRuns: 300 },
  );
});
