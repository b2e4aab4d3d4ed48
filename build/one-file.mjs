// Joins esbuild's chunks into one file. Each chunk stands in it as a line of comment, and is compiled on first use:
// parsing code that a command never runs would be a third of every start. A string would take longer to skip than a
// comment, and would be a second copy in memory.
import assert from "node:assert/strict";
import { basename } from "node:path";
import { parse } from "acorn";
import { simple } from "acorn-walk";
import { transform } from "esbuild";
import { withOrdinarySpreads } from "./spreads.mjs";

const LOADER = `
const chunks = new Map(String(parts).split("\\n//").map((line) => [line.slice(0, line.indexOf(" ")), line]));
const fromNode = createRequire(import.meta.url);
const loaded = new Map();
function load(name) {
  if (!name.startsWith("./")) return fromNode(name);
  if (!loaded.has(name)) {
    loaded.set(name, { exports: {} });
    const code = chunks.get(name).slice(name.length);
    const run = compileFunction(code, ["module", "require", "bundleUrl"], { filename: name });
    run(loaded.get(name), load, import.meta.url);
  }
  return loaded.get(name).exports;
}`;

const UNPLAIN = /[^\t -~]/g;
const escaped = (unit) => (unit === "\n" ? "\\n" : `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** One line of ASCII, which V8 keeps at one byte a character. Minified code has other characters only in literals. */
function asLine(code) {
  assert.equal(code.replaceAll("\\\\", "").search(/\\[^\t -~]/), -1);
  const tree = parse(code, { ecmaVersion: "latest" });
  simple(tree, {
    // Its tag would see the escapes.
    TaggedTemplateExpression: ({ quasi }) => assert.equal(code.slice(quasi.start, quasi.end).search(UNPLAIN), -1),
  });
  return withOrdinarySpreads(code, tree).replace(UNPLAIN, escaped);
}

export async function oneFile(outputFiles, entry, target) {
  const options = {
    target,
    format: "cjs",
    minify: true,
    legalComments: "none",
    supported: { "dynamic-import": false },
    define: { "import.meta.url": "bundleUrl" },
  };
  const chunks = await Promise.all(
    outputFiles.map(async ({ path, text }) => {
      const { code } = await transform(text, options);
      return `//./${basename(path)} ${asLine(code.trimEnd())}`;
    }),
  );
  return [
    "#!/usr/bin/env node",
    "// The licences of the libraries in this file are in THIRD-PARTY.txt, which ships beside it.",
    'import { createRequire } from "node:module";',
    'import { compileFunction } from "node:vm";',
    `function parts() {\n${chunks.join("\n")}\n//\n}`,
    LOADER,
    `load("./${entry}");\n`,
  ].join("\n");
}
