import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { Device } from "./rig/index.js";

const read = (file) => fs.readFileSync(file, "utf8");
const pages = [
  "README.md",
  ...fs
    .readdirSync("docs")
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];
const captures = (text, pattern) => [...text.matchAll(pattern)].map(([, capture]) => capture);

test("every link leads to a file, and the README leads to every page", () => {
  const links = (page) =>
    captures(read(page), /\]\((?!https:)([^)#]+)/g).map((link) => path.join(path.dirname(page), link));
  expect(pages.flatMap(links).filter((file) => !fs.existsSync(file))).toEqual([]);
  expect(links("README.md")).toEqual(expect.arrayContaining(pages.slice(1)));
});

test("every test that a promise names exists", () => {
  const named = captures(read("docs/security.md"), /`([\w/-]+\.test\.js)`/g);
  expect(named.length).toBeGreaterThan(0);
  expect(named.filter((file) => !fs.existsSync(`test/${file}`))).toEqual([]);
});

test("the reference names every command, tool and config key", async () => {
  const device = await Device.create();
  const names = [
    ...captures((await device.ok("--help")).split("Commands:")[1], /^ {2}(?!help|postern)(\w+)/gm),
    ...(await device.json("roster")).tools.map(({ name }) => name),
    ...Object.keys(JSON.parse(read("config/postern.schema.json")).properties).filter((key) => key !== "$schema"),
  ];
  expect(names.filter((name) => !read("docs/reference.md").includes(`\`${name}\``))).toEqual([]);
});
