// Builds the bundle that postern ships as, with its source map, and the small library that its package exports.
import { chmod, copyFile, writeFile } from "node:fs/promises";
import { basename, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import * as esbuild from "esbuild";
import { notices } from "./notices.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));

/** Of every build, also those for the workers and the page. */
const metafiles = [];

async function build(options) {
  const result = await esbuild.build({ ...options, metafile: true });
  metafiles.push(result.metafile);
  return result;
}

/** The MCP SDK's Node shims bring ajv, twice. Its own lighter validator does the same job in 290 KB less. */
const lightValidator = {
  name: "light-validator",
  setup(bundler) {
    bundler.onLoad({ filter: /@modelcontextprotocol[\\/](server|client)[\\/]dist[\\/]shimsNode\.mjs$/ }, () => ({
      resolveDir: root,
      contents: `
        export { CfWorkerJsonSchemaValidator as DefaultJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker";
        export { default as process } from "node:process";
        export const CORS_IS_POSSIBLE = false;`,
    }));
  },
};

/** The SDKs use jose only to sign cards and OAuth assertions, which postern never asks of them. */
const withoutJose = {
  name: "without-jose",
  setup(bundler) {
    bundler.onResolve({ filter: /^jose$/ }, ({ path }) => ({ path, external: true, sideEffects: false }));
  },
};

const common = { absWorkingDir: root, bundle: true, platform: "node", target: "node20.19", minify: true };

/** An import of "PREFIX:./PATH", or one that `filter` matches, gives the module that `make` writes for the path. */
const generated = (prefix, make, filter = new RegExp(`^${prefix}:`)) => ({
  name: `generated-${prefix}`,
  setup(bundler) {
    bundler.onResolve({ filter }, ({ path, resolveDir }) => ({
      // Relative, so that the output does not depend on where the checkout is.
      path: relative(root, resolve(resolveDir, path.replace(`${prefix}:`, ""))),
      namespace: prefix,
    }));
    bundler.onLoad({ filter: /./, namespace: prefix }, async ({ path }) => ({
      contents: await make(join(root, path)),
      resolveDir: root,
    }));
  },
});

const alone = (path) => ({ ...common, entryPoints: [path], format: "cjs", write: false });

/**
 * A large library that both the main thread and a worker need is imported through a `.shared.ts` file. That is
 * bundled once, into a function that refers to nothing outside itself. The main thread calls the function, and the
 * worker's text starts with the function's own.
 */
const sharedFunctions = generated("function", async (path) => {
  const banner = { js: "module.exports = function (require) { const module = {};" };
  const footer = { js: "return module.exports; };" };
  const { outputFiles } = await build({ ...alone(path), banner, footer, minify: false, sourcemap: "inline" });
  return outputFiles[0].text;
});
const functionOf = (path) => `require(${JSON.stringify(`function:${relative(root, path)}`)})`;

/** Makes the exports of each `.shared.ts` file the expression that `exportsOf` gives. */
const shared = (exportsOf) =>
  generated("shared", (path) => `module.exports = ${exportsOf(path)};`, /^\..*\.shared\.ts$/);
const sharedWithMain = shared((path) => `${functionOf(path)}(require)`);

/** A file, bundled by itself, as text for `new Worker`. */
const embeddedWorkers = generated("worker", async (path) => {
  const paths = [];
  const { outputFiles } = await build({ ...alone(path), plugins: [shared((one) => `SHARED[${paths.push(one) - 1}]`)] });
  const calls = paths.map((one) => `"(" + ${functionOf(one)} + ")(require),"`);
  return `export default ${[`'"use strict"; const SHARED = ['`, ...calls, JSON.stringify(`];${outputFiles[0].text}`)].join(" + ")};`;
});

/** The text of each file that a browser loads for the page in a folder. */
const embeddedPages = generated("page", async (path) => {
  const { outputFiles } = await build({
    ...common,
    platform: "browser",
    target: "es2023",
    format: "esm",
    outdir: "page",
    write: false,
    entryPoints: ["index.html", "icon.svg", "main.tsx", "style.css"].map((name) => join(path, name)),
    loader: { ".html": "copy", ".svg": "copy" },
  });
  const files = Object.fromEntries(outputFiles.map((file) => [basename(file.path), file.text]));
  return `export default ${JSON.stringify(files)};`;
});

const esm = {
  ...common,
  format: "esm",
  mainFields: ["module", "main"],
  // The MQTT codec brings this copy of Node's own streams, of 90 KB.
  alias: { "readable-stream": "node:stream" },
  loader: { ".jsonc": "text", ".service": "text" },
  plugins: [embeddedWorkers, embeddedPages, sharedFunctions, sharedWithMain, lightValidator, withoutJose],
  logLevel: "warning",
  // Node prints the whole line on which an uncaught error was thrown.
  lineLimit: 500,
};

/** The CommonJS libraries in it call require() for Node's own modules. */
const banner = {
  js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
};

const command = {
  ...esm,
  entryPoints: ["src/cli/main.ts"],
  outfile: "build/postern.mjs",
  banner: {
    js: `#!/usr/bin/env node\n// Bundled libraries' licences: THIRD-PARTY.txt, beside this file.\n${banner.js}`,
  },
  legalComments: "none",
  sourcemap: true,
};

/** The command line as the body of a function, which test/rig/in-process.js calls. It does not ship. */
const forTests = {
  ...esm,
  entryPoints: ["src/cli/run.ts"],
  outfile: "build/in-process.cjs",
  format: "cjs",
  minify: false,
  supported: { "dynamic-import": false },
  define: { "import.meta.url": "bundleUrl", Request: "global.Request", Response: "global.Response" },
};

// Given an entry point and an output file, it builds only that, as the benchmark does for its simulated devices.
const [entry, outfile] = process.argv.slice(2);
if (entry) {
  await esbuild.build({ ...esm, banner, entryPoints: [entry], outfile });
  process.exit();
}

await Promise.all([
  build(command),
  esbuild.build(forTests),
  build({ ...esm, banner, entryPoints: ["src/client/library.ts"], outfile: "build/library.mjs" }),
  copyFile(join(root, "src/client/library-types.d.ts"), join(root, "build/library.d.mts")),
]);
await chmod(join(root, command.outfile), 0o755);
await writeFile(join(root, "build/THIRD-PARTY.txt"), notices(root, metafiles));
