import fs from "node:fs";
import { applyPatch } from "diff";
import fc from "fast-check";
import { expect, test } from "vitest";
import { desk, latin1, numbered, REPLY_BYTES, SAVED } from "./rig.js";

const { caller, callerWith, device, work, put, get, fails } = await desk();

async function edited(content, old, replacement, more) {
  await caller.ok("file_edit", { path: put("file", content), old, new: replacement, ...more });
  return get("file");
}

/** The message of an edit that must fail and change nothing. */
async function refused(content, old, replacement, more) {
  const text = await fails("file_edit", { path: put("file", content), old, new: replacement, ...more });
  expect(get("file")).toEqual(Buffer.from(content));
  return text;
}

test.each([
  ["price: X\n", "X", "$$100 $& $1", "price: $$100 $& $1\n"],
  ["a\r\nb\nc\rd", "b", "B", "a\r\nB\nc\rd"],
  ["one\r\ntwo\r\n", "one\ntwo", "1\n1.5\n2", "1\r\n1.5\r\n2\r\n"],
  ["one\r\ntwo\r\n", "one", "1\n1.5", "1\r\n1.5\r\ntwo\r\n"],
  ["one\r\ntwo", "two", "2\n3", "one\r\n2\r\n3"],
  ["one\r\ntwo\r\n", "\ntwo", "", "one\r\n"],
  ["one\rtwo\r", "one\ntwo", "1\n2", "1\r2\r"],
  ["a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", "a\r\nB\nc\r\nd\n"],
  ["a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "0\na\nb\nc\nd", "0\r\na\r\nb\nc\r\nd\n"],
  ["one\r\ntwo\r\n", "one\r\n", "one\n", "one\ntwo\r\n"],
  ["only", "only", "", ""],
])("in %j, %j to %j gives %j", async (content, old, replacement, expected) => {
  expect(String(await edited(content, old, replacement))).toBe(expected);
});

test("a Latin-1 file keeps its bytes, and is never mixed with UTF-8", async () => {
  const content = latin1("für\nport=1\n21°C\n");
  expect(await edited(content, "port=1", "port=2")).toEqual(latin1("für\nport=2\n21°C\n"));
  expect(await edited(content, "21°C", "70°F", { encoding: "latin1" })).toEqual(latin1("für\nport=1\n70°F\n"));
  expect(await refused(content, "port=1", "größe=1")).toMatch(/not UTF-8.*`encoding`/);
  expect(await refused(content, "für", "for")).toMatch(/not UTF-8.*`encoding`/);
  expect(await refused(content, "port", "日", { encoding: "latin1" })).toContain('has no "日"');
});

test("text that occurs twice is refused with its lines, unless all are meant", async () => {
  expect(await refused("x\r\nsame\r\n\r\nsame\r\n", "same", "other")).toMatch(/2 times.*lines 2, 4/);
  expect(await refused("aaa", "aa", "b")).toContain("2 times");
  expect(await refused("a".repeat(100_001), "a", "b", { all: true })).toContain("more than 100000");
  expect(String(await edited("aaaaa", "aa", "b", { all: true }))).toBe("bba");
});

test("text that is not there gets a hint", async () => {
  expect(await refused("a\n\tport = 1\n", "    port = 1", "x")).toContain("at line 2");
  expect(await refused("port\u00A0= 1\n", "port = 1", "x")).toContain("no-break space");
  expect(await refused("a\n", "1\ta", "x")).toContain("line numbers");
  expect(await fails("file_edit", { path: "absent", old: "a", new: "b" })).toContain("file_write");
});

test("the reply is a diff that applies, and stays short", async () => {
  const content = numbered(5000);
  const text = await caller.ok("file_edit", { path: put("file", content), old: "line 3000\n", new: "a\nb\n" });
  expect(text).toContain("@@ -2997,7 +2997,8 @@");
  expect(applyPatch(content, text.slice(text.indexOf("---")))).toBe(get("file", "utf8"));
  const many = await caller.ok("file_edit", { path: "file", old: "line", new: "row", all: true });
  expect(many).toMatch(/^Replaced 4999 occurrences[\s\S]*diff is cut/);
  expect(many.length).toBeLessThan(REPLY_BYTES);
  const wide = put("wide", `${"x".repeat(1e6)}needle${"y".repeat(1e6)}`);
  expect(await caller.ok("file_edit", { path: wide, old: "needle", new: "pin" })).toMatch(/\n\+…x+piny+…$/);
});

test("edits of one file at the same time all land, under either of its names", async () => {
  put(
    "shared",
    numbered(30, (number) => `<${number}>`),
  );
  fs.symlinkSync("shared", `${work}/alias`);
  const edit = (number) => ({ path: number % 2 ? "shared" : "alias", old: `<${number}>`, new: `done ${number}` });
  await Promise.all(Array.from({ length: 30 }, (_, index) => caller.ok("file_edit", edit(index + 1))));
  expect(get("shared", "utf8")).toBe(numbered(30, (number) => `done ${number}`));
  expect(fs.readlinkSync(`${work}/alias`)).toBe("shared");
});

test("text across the boundary of two reads is found once", async () => {
  for (let before = 0; before <= 6; before++) {
    const pad = `\r\n${"x".repeat(256 * 1024 - 2 - before)}`;
    expect(String(await edited(`${pad}ab\r\ncd\r\n`, "ab\ncd", "1\n2")) === `${pad}1\r\n2\r\n`).toBe(true);
  }
});

const textOf = (...pieces) => fc.array(fc.constantFrom(...pieces), { maxLength: 12 }).map((some) => some.join(""));
const SEEDED = { seed: 3, numRuns: 150 };

test("whatever bytes surround an edit, they stay", { tags: "slow" }, () => {
  const noise = fc.uint8Array({ maxLength: 60 }).map((bytes) => Buffer.from(bytes));
  return fc.assert(
    fc.asyncProperty(
      fc.array(noise, { minLength: 2, maxLength: 5 }),
      textOf("$", "&", "\\", "a", " "),
      async (parts, put) => {
        const joined = (text) => Buffer.concat(parts.flatMap((part) => [Buffer.from(text), part]).slice(1));
        expect(await edited(joined("<old>"), "<old>", put, { all: true })).toEqual(joined(put));
      },
    ),
    SEEDED,
  );
});

test("in any encoding and with any line endings, only the edited text changes", { tags: "slow" }, () => {
  const around = textOf("a", "é", "😀", "\u3c00", "\n", "\r\n", "\r", "\0");
  const lines = textOf("b", "ü", "\n");
  const saved = fc.constantFrom(...Object.values(SAVED));
  return fc.assert(
    fc.asyncProperty(
      saved,
      fc.constantFrom("\n", "\r\n"),
      around,
      lines,
      lines,
      around,
      async (save, ending, above, old, put, below) => {
        const file = (text) => save(`${above}<${text.replaceAll("\n", ending)}>${ending}${below}`);
        expect(await edited(file(old), `<${old}>`, `<${put}!>`)).toEqual(file(`${put}!`));
      },
    ),
    SEEDED,
  );
});

test("an approver sees the diff, and is asked again once the file has changed", async () => {
  const asker = await callerWith("--mode", "ask");
  const edit = () => asker.call("file_edit", { path: "asked", old: "b", new: "c" });
  put("asked", "a\nb\n");
  const first = await edit();
  expect(await device.ok("approvals")).toMatch(/-b\n.*\+c/);
  await device.ok("approve", first.verdict.id);
  put("asked", "A\nb\n");
  const second = await edit();
  expect(second.verdict.decision).toBe("ask");
  await device.ok("approve", second.verdict.id);
  await edit();
  expect(get("asked", "utf8")).toBe("A\nc\n");
});

test("an edit cannot grow a file past the grant's limit", async () => {
  const limited = await callerWith("--limits", "file_mb=1");
  const edit = { path: put("file", "a\n".repeat(2000)), old: "a", new: "b".repeat(1000), all: true };
  expect((await limited.call("file_edit", edit)).text).toContain("past your limit");
  expect(fs.statSync(`${work}/file`).size).toBe(4000);
});
