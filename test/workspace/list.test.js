// Listings, and what labels do to every file tool.
import fs from "node:fs";
import { expect, test } from "vitest";
import { expectDenied } from "../rig/index.js";
import { desk, REPLY_BYTES } from "./rig.js";

const { caller, callerWith, work, put } = await desk({
  files: {
    "app/.env": "row secret",
    "app/main.c": "row plain",
    "app/lib/x.h": "",
    "app/customers/acme.csv": "row acme",
  },
  config: (work) => ({ labels: [{ path: `${work}/app/customers/**`, level: "confidential" }] }),
});
const names = (text) => text.split("\n").map((line) => line.split("\t")[0]);
const list = async (args) => names(await caller.ok("file_list", args));

test("a listing gives size, mode and time, and counts what it leaves out", async () => {
  fs.chmodSync(`${work}/app/main.c`, 0o640);
  fs.utimesSync(`${work}/app/main.c`, 0, 0);
  fs.symlinkSync("main.c", `${work}/app/now.c`);
  fs.symlinkSync(".env", `${work}/app/settings`);
  expect((await caller.ok("file_list", { path: "app" })).split("\n")).toEqual([
    "lib/",
    "main.c\t9\t640\t1970-01-01T00:00:00Z",
    `now.c -> ${work}/app/main.c`,
    "[Left out: 3 entries that you may not read.]",
  ]);
  expect(await list({ path: "app/main.c" })).toEqual(["main.c"]);
});

test("depth and glob reach below", async () => {
  expect(await list({ path: "app", depth: 2 })).toContain("lib/x.h");
  for (const glob of ["*.h", "app/**/?.{h,hpp}"]) expect((await list({ glob }))[0]).toBe("app/lib/x.h");
  put(`slow/${"a".repeat(200)}`, "");
  expect(await list({ path: "slow", glob: `${"*a".repeat(50)}b` })).toEqual(["[No name matches the glob.]"]);
  expectDenied(await caller.call("file_list", { glob: "{a,b}".repeat(7) }), "scope", "arguments_invalid");
});

test("a long listing is paged, and a name cannot forge a line", async () => {
  for (let index = 1000; index < 1400; index++) put(`many/${index}`, "");
  const first = await caller.ok("file_list", { path: "many" });
  expect(first.length).toBeLessThanOrEqual(REPLY_BYTES);
  const offset = Number(/of 400. Go on with offset=(\d+)/.exec(first)[1]);
  expect((await list({ path: "many", offset }))[0]).toBe(String(999 + offset));
  put("odd/a\nb", "");
  expect(await list({ path: "odd" })).toEqual(["a\\nb"]);
});

test("a caller that is not cleared learns no name and no hit", async () => {
  const text =
    (await caller.ok("file_list", { depth: 9, path: "app" })) + (await caller.ok("file_search", { pattern: "row" }));
  expect(text).toContain("row plain");
  expect(text).not.toMatch(/customers|acme|\.env|secret/);
  expectDenied(await caller.call("file_list", { path: "app/customers" }), "scope", "not_cleared");
});

test("a cleared caller is told what would taint it, and is tainted only by reading", async () => {
  const cleared = await callerWith("--clearance", "confidential");
  expect(await cleared.ok("file_list", { path: "app/customers" })).toMatch(
    /^acme.csv.*confidential: reading it taints/,
  );
  for (const path of ["app", "app/customers/acme.csv"]) {
    const text = await cleared.ok("file_search", { path, pattern: "row" });
    expect(text).toContain("would taint you: app/customers/acme.csv");
    expect(text).not.toContain("row acme");
  }
  expect(await cleared.ok("whoami")).toContain("Posture: clean");
  await cleared.ok("file_read", { path: "app/customers/acme.csv" });
  expect(await cleared.ok("whoami")).toContain("tainted");
  expect(await cleared.ok("file_search", { path: "app", pattern: "row" })).toContain("1:row acme");
});

test("an edit is a read, even one that fails", async () => {
  const cleared = await callerWith("--clearance", "confidential", "--mode", "auto");
  const { text } = await cleared.call("file_edit", { path: "app/customers/acme.csv", old: "a guess", new: "x" });
  expect(text).toContain("is not in");
  expect(await cleared.ok("whoami")).toContain("tainted");
});
