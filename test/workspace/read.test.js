import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { expectDenied } from "../rig/index.js";
import { desk, latin1, numbered, REPLY_BYTES, SAVED } from "./rig.js";

const { device, caller, work, put, fails } = await desk();
const read = (path, more, options) => caller.ok("file_read", { path, ...more }, options);

/** Reads a whole file by doing what each reply's note says. */
async function pages(path, more) {
  const all = [];
  for (let next = {}; next; ) {
    const text = await read(path, { ...more, ...next });
    expect(Buffer.byteLength(text)).toBeLessThanOrEqual(REPLY_BYTES);
    all.push(text.replace(/\n\[.*\]$/, "").replace(/^\d+\t/gm, ""));
    const [, key, value] = /Go on with (\w+)=(\d+)/.exec(text) ?? [];
    next = key && { [key]: Number(value) };
  }
  return all;
}

describe.each(Object.entries(SAVED))("saved as %s", (_, save) => {
  test.each(["\n", "\r\n", "\r"])("with %j, it reads as a clean file does", async (ending) => {
    put("saved", save(["één", "", "\u0a41\u0100\u0a41 😀", "last"].join(ending)));
    expect(await read("saved")).toBe("1\téén\n2\t\n3\t\u0a41\u0100\u0a41 😀\n4\tlast");
    expect(await read("saved", { offset: 4 })).toBe("4\tlast");
    expect(await read("saved", { tail: 2 })).toBe("3\t\u0a41\u0100\u0a41 😀\n4\tlast");
  });

  test("characters across the boundaries of reads and replies are intact", async () => {
    const line = "a€😀".repeat(12_000);
    expect((await pages(put("wide", save(line)))).join("")).toBe(line);
    expect(await read("wide", { tail: 1 })).toMatch(/^1\t[a€😀]+\n\[Only this much/u);
  });
});

test("pages of a long file join up, also inside gzip", async () => {
  const text = numbered(9000, (number) => `€ line ${number}`);
  for (const name of [put("long", text), put("long.gz", gzipSync(text))]) {
    expect(`${(await pages(name)).join("\n")}\n`).toBe(text);
    expect(await read(name, { tail: 1 })).toBe("9000\t€ line 9000");
    expect(await read(name, { offset: 8000, limit: 1 })).toMatch(/^8000\t€ line 8000\n\[.*offset=8001/);
    expect(await read(name, { tail: 5000 })).toMatch(/\t€ line 9000\n\[Only this much of the last 5000 lines/);
  }
});

test("a range past the end, and an empty file, say so", async () => {
  expect(await read(put("two", "a\nb\n"), { offset: 9 })).toContain("has 2 lines");
  expect(await read(put("open", "a\nb"), { offset: 3 })).toContain("has 2 lines");
  expect(await read(put("empty", ""))).toBe("[The file is empty.]");
  expect(await read("empty", { tail: 3 })).toBe("[The file is empty.]");
});

test("a file that is not UTF-8 says so, and reads rightly with an encoding", async () => {
  put("old.conf", latin1("für 21°C \x80\n"));
  expect(await read("old.conf")).toMatch(/not UTF-8.*`encoding`/);
  expect(await read("old.conf", { encoding: "latin1" })).toBe("1\tfür 21°C €");
  expect(await read(put("jp", Buffer.from("93fa967b", "hex")), { encoding: "shift_jis" })).toBe("1\t日本");
  expect(await read(put("real", "a real \uFFFD"))).toBe("1\ta real \uFFFD");
  expect(await read(put("marked", SAVED["UTF-16LE"]("ü")), { encoding: "latin1" })).toBe("1\tü");
  expect(await read(put("unmarked", Buffer.from("hi\n", "utf16le")))).toContain("utf-16le");
});

test("a line of 3 MB is cut, and the reply says how to go on or past it", async () => {
  const text = await read(put("one.json", `${"x".repeat(3e6)}\nsecond\n`));
  expect(text.length).toBeLessThanOrEqual(REPLY_BYTES);
  expect(text).toMatch(/line is cut. Go on with byte=\d+, or skip it with offset=2/);
  expect(await read("one.json", { offset: 2 })).toBe("2\tsecond");
});

test("an image is returned as one, unless it is too large", async () => {
  const png = (size) => Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), Buffer.alloc(size, 7)]);
  const { content } = await caller.call("file_read", { path: put("shot", png(100_000)) });
  expect(content).toEqual([{ type: "image", mimeType: "image/png", data: png(100_000).toString("base64") }]);
  expect(await fails("file_read", { path: put("huge.png", png(6e6)) })).toMatch(/6000008 bytes.*Scale it down/);
});

test("what is not a text file is named, and never waited on", async () => {
  execFileSync("mkfifo", [`${work}/pipe`]);
  expect(await fails("file_read", { path: "pipe" })).toContain("is a pipe");
  expect(await fails("file_write", { path: "pipe", content: "" })).toContain("is a pipe");
  expect(await fails("file_search", { path: "pipe", pattern: "x" })).toContain("is a pipe");
  expect(await fails("file_read", { path: "." })).toContain("file_list");
  expect(await fails("file_read", { path: "absent" })).toContain("does not exist");
  expect(await fails("file_read", { path: "a\0b" })).toContain("NUL");
  expect(await fails("file_read", { path: put("a.out", latin1("\x7fELF\x02\x01\0\0\x03")) })).toContain("binary");
  expect(await fails("file_read", { path: put("bad.gz", latin1("\x1f\x8b\x08\0garbage garbage")) })).toContain(
    "damaged",
  );
});

test.each([{ offset: 0 }, { tail: 1, offset: 1 }, { encoding: "klingon" }])("%j is a bad argument", async (args) => {
  expectDenied(await caller.call("file_read", { path: "two", ...args }), "scope", "arguments_invalid");
});

describe("following a log", () => {
  const log = `${work}/live.log`;
  /** `act` runs once the device has begun to wait. */
  const follow = (args, act) => read("live.log", { follow_s: 50, ...args }, { onprogress: act });

  test("returns whole new lines, and goes on from where it stopped", async () => {
    put("live.log", "old\n");
    expect(await follow({}, () => fs.appendFileSync(log, "new\nhal"))).toBe(
      "2\tnew\n[To follow on, give byte=8 with follow_s.]",
    );
    expect(await follow({ byte: 8 }, () => fs.appendFileSync(log, "f\n"))).toMatch(/^3\thalf\n/);
    expect(await follow({ tail: 1 }, () => fs.appendFileSync(log, "more\n"))).toMatch(/^3\thalf\n4\tmore\n/);
    expect(await follow({ offset: 5 }, () => fs.appendFileSync(log, "five\n"))).toMatch(/^5\tfive\n/);
    expect(await follow({ follow_s: 0 })).toContain("No new line came");
  });

  test("goes on after a rotation or a truncation", async () => {
    put("live.log", numbered(10));
    const rotate = () => fs.renameSync(`${work}/${put("next.log", "fresh\n")}`, log);
    expect(await follow({}, rotate)).toMatch(/replaced.*\n1\tfresh\n/);
    expect(await follow({ byte: 500 })).toMatch(/replaced.*\n1\tfresh\n/);
  });

  test("returns nothing of a file that is labelled during the wait", async () => {
    const file = `${work}/${put("late.log", "")}`;
    const onprogress = () =>
      device.ok("label", "add", file, "--level", "secret").then(() => fs.appendFileSync(file, "LATE-VALUE\n"));
    const { text } = await caller.call("file_read", { path: "late.log", follow_s: 50 }, { onprogress });
    expect(text).toMatch(/secret/);
    expect(text).not.toContain("LATE-VALUE");
  });

  test("judges the file that takes its place", async () => {
    put(".env", "TOKEN=1\n");
    const swap = () => {
      fs.symlinkSync(".env", `${work}/swap`);
      fs.renameSync(`${work}/swap`, log);
    };
    const result = await caller.call("file_read", { path: "live.log", follow_s: 50 }, { onprogress: swap });
    expectDenied(result, "scope", "not_cleared");
  });
});
