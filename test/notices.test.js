import fs from "node:fs";
import { expect, test } from "vitest";
import { notices } from "../build/notices.mjs";
import { folder } from "./rig/index.js";

const read = (file) => fs.readFileSync(file, "utf8");

test("the notices hold the licences of the command's, the workers' and the page's libraries, and no tool's", () => {
  const shipped = read("build/THIRD-PARTY.txt");
  for (const name of ["hono", "@noble/ed25519", "@a2a-js/sdk", "@mdream/js", "preact", "jose"]) {
    const dir = `node_modules/${name}`;
    expect(shipped).toContain(`\n${name} ${JSON.parse(read(`${dir}/package.json`)).version} `);
    expect(shipped).toContain(read(`${dir}/${fs.readdirSync(dir).find((file) => /^licen/i.test(file))}`).trim());
  }
  expect(shipped).not.toMatch(/^(vitest|esbuild|oidc-provider) \d/m);
});

test("a bundled package that states no licence stops the build", () => {
  const root = folder({ "node_modules/a/node_modules/@b/c/package.json": '{"name":"@b/c"}' });
  const inputs = { "node_modules/a/node_modules/@b/c/index.js": { bytesInOutput: 1 } };
  expect(() => notices(root, [{ outputs: { out: { inputs } } }])).toThrow("@b/c is bundled, but states no licence");
});

test("the bundle is within Latin-1, since one character beyond would double the memory that its text takes", () => {
  expect(read("build/postern.mjs").match(/.{0,40}[\u0100-\uffff]/)?.[0]).toBeUndefined();
});
