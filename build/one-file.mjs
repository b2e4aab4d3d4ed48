// Joins esbuild's chunks into one file. Each chunk stands in it as a string that is compiled on first use: parsing
// code that a command never runs would otherwise be a third of every start.
import { basename } from "node:path";
import { transform } from "esbuild";
import { withOrdinarySpreads } from "./spreads.mjs";

const LOADER = `
const fromNode = createRequire(import.meta.url);
const loaded = new Map();
function load(name) {
  if (!name.startsWith("./")) return fromNode(name);
  if (!loaded.has(name)) {
    loaded.set(name, { exports: {} });
    const run = compileFunction(chunks[name], ["module", "require", "bundleUrl"], { filename: name });
    delete chunks[name];
    run(loaded.get(name), load, import.meta.url);
  }
  return loaded.get(name).exports;
}`;

/** In single quotes, which minified code has few of, and in ASCII, which V8 keeps at one byte a character. */
const literal = (code) => `'${code.replace(/[^ -~]|[\\']/g, escaped)}'`;

const escaped = (unit) =>
  ({ "\\": "\\\\", "'": "\\'", "\n": "\\n" })[unit] ?? `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;

export async function oneFile(outputFiles, entry, target) {
  const options = {
    target,
    format: "cjs",
    minify: true,
    supported: { "dynamic-import": false },
    define: { "import.meta.url": "bundleUrl" },
  };
  const chunks = await Promise.all(
    outputFiles.map(async ({ path, text }) => {
      const { code } = await transform(text, options);
      return `"./${basename(path)}": ${literal(withOrdinarySpreads(code))},`;
    }),
  );
  return [
    "#!/usr/bin/env node",
    'import { createRequire } from "node:module";',
    'import { compileFunction } from "node:vm";',
    `const chunks = {\n${chunks.join("\n")}\n};`,
    LOADER,
    `load("./${entry}");\n`,
  ].join("\n");
}
