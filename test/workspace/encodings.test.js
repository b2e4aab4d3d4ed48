// An edit never damages a character, and text arrives as it was sent.
import { execFileSync } from "node:child_process";
import { gunzipSync, gzipSync, constants as zlib } from "node:zlib";
import { expect, test } from "vitest";
import { desk, numbered } from "./rig.js";

const { caller, callerWith, put, get, fails } = await desk();

/** By the system's iconv, which shares no code with postern. */
const saved = (text, as) => execFileSync("iconv", ["-f", "UTF-8", "-t", as], { input: text, maxBuffer: 2 ** 24 });
const editAll = (old, replacement, encoding) => ({ path: "file", old, new: replacement, all: true, encoding });

// Each character has `old` among its bytes.
const CASES = [
  ["CP932", "shift_jis", "表", "\\"],
  ["GBK", "gbk", "誠", "\\"],
  ["GB18030", "gb18030", "😀", "9"],
  ["BIG5", "big5", "功", "\\"],
  ["CP949", "euc-kr", "똠", "c"],
  ["UTF-16LE", "utf-16le", "山", "\\"],
  ["UTF-16BE", "utf-16be", "山", "\\"],
];

test.each(CASES)(
  "in %s, an edit is refused until the encoding is named, and then splits no character",
  { tags: "slow" },
  async (...row) => {
    const [as, encoding, character, old] = row;
    expect(saved(character, as).includes(old)).toBe(true);
    // Long enough to be read in several pieces, which end inside characters.
    const text = (mark) => `${`${character}${mark}${character.repeat(999)}`.repeat(300)}\r\n`;
    const content = saved(`\n${text(old)}`, as);
    put("file", content);
    expect(await fails("file_edit", editAll(old, "/"))).toMatch(/part of another character.*`encoding`/);
    expect(get("file").equals(content)).toBe(true);
    expect(await caller.ok("file_edit", editAll(old, "/", encoding))).toContain("Replaced 300 occurrences");
    expect(get("file").equals(saved(`\n${text("/")}`, as))).toBe(true);
  },
);

test.each(CASES.slice(0, 5))("%s is written and read back", async (as, encoding, character) => {
  await caller.ok("file_write", { path: as, content: `a${character}\n`, encoding });
  expect(get(as)).toEqual(saved(`a${character}\n`, as));
  expect(await caller.ok("file_read", { path: as, encoding })).toBe(`1\ta${character}`);
});

test("the end of one character and the start of the next are not taken for a third", async () => {
  // In EUC-JP these are B0 A4 and A2 B0, and あ is A4 A2.
  put("file", Buffer.from("b0a4a2b0a4a2", "hex"));
  await caller.ok("file_edit", { path: "file", old: "あ", new: "い", encoding: "euc-jp" });
  expect(get("file", "hex")).toBe("b0a4a2b0a4a4");
});

test("ASCII that cannot be part of a character is edited without an encoding", async () => {
  put("file", saved("# 表\nport=1\n", "CP932"));
  await caller.ok("file_edit", editAll("port=1", "port=2"));
  expect(get("file")).toEqual(saved("# 表\nport=2\n", "CP932"));
  put("file", "é\\\n");
  await caller.ok("file_edit", editAll("\\", "/"));
});

test.each([
  ["ISO-2022-JP", "ぼ\\"],
  ["ISO-2022-KR", "가\\"],
  ["UTF-32LE", "\uFEFFa\\"],
])("a file in %s is left whole", async (as, text) => {
  put("file", saved(text, as));
  expect(await fails("file_edit", editAll("\\", "//"))).toContain("iconv");
  expect(get("file")).toEqual(saved(text, as));
});

test("UTF-16 with no mark is not turned into UTF-8 unasked", async () => {
  put("file", saved("port=1\n", "UTF-16LE"));
  expect(await fails("file_write", { path: "file", content: "port=2\n" })).toContain("UTF-16");
});

test("text that would not read back as it was sent is refused", async () => {
  put("file", "\uFFFD");
  for (const [tool, args] of [
    ["file_write", { path: "file", content: "\ud83d" }],
    ["file_write", { path: "file", content: "¥100", encoding: "shift_jis" }],
    ["file_write", { path: "\ud83d", content: "" }],
    ["file_edit", editAll("\ud83d", "x")],
  ]) {
    const refused = await caller.call(tool, args).then(({ isError }) => isError, Boolean);
    expect(refused, JSON.stringify(args)).toBe(true);
  }
  expect(get("file", "utf8")).toBe("\uFFFD");
});

test.each([300, 70_000, 300_000, -4])(
  "a gzip file that is cut at byte %i gives what it has, and says so",
  async (at) => {
    const cut = gzipSync(numbered(200_000)).subarray(0, at);
    const last = gunzipSync(cut, { finishFlush: zlib.Z_SYNC_FLUSH }).toString().trimEnd().split("\n").at(-1);
    expect(await caller.ok("file_read", { path: put("cut.gz", cut), tail: 1 })).toMatch(
      new RegExp(`\t${last} ?\n.*cut short`),
    );
    expect(await fails("file_search", { path: "cut.gz", pattern: "absent" })).toContain("Could not be read to the end");
  },
);

test("a large gzip file is read and searched to its end", { tags: "slow" }, async () => {
  const path = put("large.gz", gzipSync(numbered(600_000)));
  expect(await caller.ok("file_read", { path, offset: 600_000 })).toBe("600000\tline 600000");
  expect(await caller.ok("file_search", { path, pattern: "line 600000" })).toBe("large.gz\n600000:line 600000");
});

test("a search that did not look at its file is no success, and one that stops at a depth says so", async () => {
  const text = await fails("file_search", { path: put("core", Buffer.from([0, 1, 2, 3])), pattern: "a" });
  expect(text).toContain("No match in 0 files");
  put(`deep/${"d/".repeat(64)}a`, "hit");
  expect(await caller.ok("file_search", { path: "deep", pattern: "hit" })).toContain("64 levels down");
});

test("a write obeys the limit on a file's size", async () => {
  const limited = await callerWith("--limits", "file_mb=1");
  expect((await limited.call("file_write", { path: "big", content: "x".repeat(2 ** 20 + 1) })).text).toContain("limit");
});
