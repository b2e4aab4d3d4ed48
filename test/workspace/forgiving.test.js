// The file tools take what models and people really type.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { argumentsSchema } from "../../src/connectors/input.ts";
import { parseArguments } from "../../src/protocol/arguments.ts";
import { expectDenied } from "../rig/index.js";
import { desk, numbered } from "./rig.js";

const nfd = (text) => text.normalize("NFD");
const { device, work, caller, callerWith, put, get, fails } = await desk({
  config: (work) => ({ labels: [{ path: `${work}/hr`, level: "confidential" }] }),
  files: { "hr/pay.csv": "row", [nfd("hr/Müller.csv")]: "row", "near/.env": "A=1" },
});
const names = async (args) => (await caller.ok("file_list", args)).match(/^(?!\[Left)[^\t\n]+/gm);

test("the read that taints says what has closed and how to ask for a reset, and that works", async () => {
  const cleared = await callerWith("--clearance", "confidential");
  const { content } = await cleared.call("file_read", { path: "hr/pay.csv" });
  expect(content.map(({ text }) => text)).toEqual(["1\trow", expect.stringMatching(/confidential.*network.*closed/)]);
  expect(await cleared.ok("file_read", { path: "hr/pay.csv" })).toBe("1\trow");
  expectDenied(await cleared.call("file_write", { path: "a", content: "" }), "posture");
  await device.ok(.../postern (posture reset \S+)$/.exec(content[1].text)[1].split(" "));
  await cleared.ok("file_write", { path: "a", content: "" });
});

test("a name is found whether it is composed or decomposed, and a write makes no twin", async () => {
  put(nfd("Verträge/Büro.txt"), "one");
  put("été.txt", "two");
  expect(await caller.ok("file_read", { path: "Verträge/Büro.txt" })).toBe("1\tone");
  expect(await caller.ok("file_read", { path: nfd("été.txt") })).toBe("1\ttwo");
  await caller.ok("file_edit", { path: "Verträge/Büro.txt", old: "one", new: "edited" });
  await caller.ok("file_write", { path: "Verträge/new.txt", content: "" });
  expect(get(nfd("Verträge/Büro.txt"), "utf8")).toBe("edited");
  expect(await names({ glob: "Verträge/*" })).toEqual([nfd("Verträge/Büro.txt"), nfd("Verträge/new.txt")]);
  put(nfd("été.txt"), "its twin");
  expect(await caller.ok("file_read", { path: "été.txt" })).toBe("1\ttwo");
});

test.each([
  ["near/readme.md", "near/README.md"],
  ["near/README", "near/README.md"],
  ["near/README.md ", "near/README.md"],
  ["near/README.md:12", "near/README.md"],
  ["near/confgi.yml", "near/config.yml"],
  ["near/config.yaml", "near/config.yml"],
  ["Near/srcs/main.c", "near/src/main.c"],
  ["main.c", "near/src/main.c"],
  ["near/Shot 9.41 AM.png", "near/Shot 9.41\u202fAM.png"],
])("the near miss %s names the real file", async (typed, real) => {
  put(real, "text");
  const calls = { file_read: {}, file_list: {}, file_search: { pattern: "x" }, file_edit: { old: "a", new: "b" } };
  for (const [tool, args] of Object.entries(calls)) {
    const [, meant] = /Did you mean (.*)\?$/.exec(await fails(tool, { path: typed, ...args }));
    expect(await caller.ok("file_read", { path: meant })).toBe("1\ttext");
    expect(meant).toBe(`${work}/${real}`);
  }
});

test("neither a near miss nor a spelling names what the caller may not read", async () => {
  for (const path of ["near/env", "pay.csv", "hrr/pay.csv", "nothing-like-it"])
    expect(await fails("file_read", { path })).not.toMatch(/mean/);
  expect((await caller.call("file_read", { path: "hr/Müller.csv" })).text).not.toContain(nfd("ü"));
});

test("an ASCII edit of a GBK file changes no other byte", async () => {
  const gbk = (input) => execFileSync("iconv", ["-f", "UTF-8", "-t", "GBK"], { input });
  put("gbk.ini", gbk("# 配置\r\nport=1\r\n"));
  await caller.ok("file_edit", { path: "gbk.ini", old: "port=1", new: "port=2", encoding: "gbk" });
  expect(get("gbk.ini")).toEqual(gbk("# 配置\r\nport=2\r\n"));
});

test("brackets in a glob are a folder's name or a set, and braces may repeat", async () => {
  const files = ["[id]/page.tsx", "[[...slug]]/page.tsx", "(shop)/a.c", "(shop)/a.h", "{{name}}/a.o"];
  for (const file of files) put(`app/${file}`, "");
  const found = {
    "app/[id]/*.tsx": [0],
    "app/\\[id\\]/*": [0],
    "app/[[...slug]]/page.tsx": [1],
    "app/(shop)/*.[ch]": [2, 3],
    "app/**/a.[!c-h]": [4],
    "{app,lib}/{(shop),[id]}/*.{h,tsx}": [3, 0],
    "app/{{name}}/*": [4],
    "app/[z-a": [],
  };
  for (const [glob, indexes] of Object.entries(found)) {
    const expected = indexes.map((index) => `app/${files[index]}`);
    expect(await names({ glob }), glob).toEqual(expected.length > 0 ? expected : ["[No name matches the glob.]"]);
  }
  expect(await names({ path: "app/(shop)", glob: "!*.c" })).toEqual(["a.h"]);
});

test("what git ignores comes last in a search and under a glob, and is still counted", async () => {
  put(".gitignore", "dist/\n*.min.js\r\n!keep.min.js\n");
  put("web/.gitignore", "/cache\n");
  put(
    "web/dist/bundle.js",
    numbered(300, (number) => `needle ${number} ${"x".repeat(80)}`),
  );
  for (const name of ["a.min.js", "cache/a.js", "keep.min.js", "src/cache/a.js"]) put(`web/${name}`, "needle\n");
  const found = await caller.ok("file_search", { path: "web", pattern: "needle" });
  const order = ["keep.min.js", "src/cache/a.js", "a.min.js", "cache/a.js", "dist/bundle.js"];
  expect(found.match(/^web\/.*/gm)).toEqual(order.map((name) => `web/${name}`));
  expect(found).toMatch(/of 304\. Go on with offset/);
  expect(await names({ path: "web", glob: "*.js" })).toEqual(order);
});

test("null for an optional argument is taken as absent, and for a needed one is refused", async () => {
  put("null.txt", "one");
  expect(await caller.ok("file_read", { path: "null.txt", offset: null, tail: null, encoding: null })).toBe("1\tone");
  expect(await caller.ok("file_list", { path: null, glob: "null.*", depth: null })).toMatch(/^null.txt/);
  expect(
    await (await callerWith("--tools", "tool_call,file_list")).ok("tool_call", { tool: "file_list", arguments: null }),
  ).toContain("null.txt");
  expectDenied(await caller.call("file_write", { path: "null.txt", content: null }), "scope", "arguments_invalid");
  expect(fs.readFileSync(`${work}/null.txt`, "utf8")).toBe("one");
});

test("a null that a connector's schema takes is passed on", () => {
  const [string, nullable] = [{ type: "string" }, { type: ["string", "null"] }];
  const inner = { type: "object", properties: { page: string } };
  const properties = { title: string, due: nullable, owner: nullable, inner };
  const schema = argumentsSchema({ type: "object", properties, required: ["owner"] });
  const given = { title: null, due: null, owner: null, inner: { page: null } };
  expect(parseArguments(schema, given, ["owner"]).data).toEqual({ due: null, owner: null, inner: {} });
});
