// Builds the one file that postern ships as, and the small library that its package exports.
import { chmod, copyFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { brotliCompressSync } from "node:zlib";
import * as esbuild from "esbuild";
import { notices } from "./notices.mjs";
import { oneFile } from "./one-file.mjs";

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

/** Larger texts are stored compressed, and unpacked when their importer is first loaded. */
const MOST_PLAIN_CHARACTERS = 50_000;

/** `import value from "PREFIX:./PATH"` gives what `make` returns for that path at build time. */
const embedded = (prefix, make) => ({
  name: `embedded-${prefix}`,
  setup(bundler) {
    bundler.onResolve({ filter: new RegExp(`^${prefix}:`) }, ({ path, resolveDir }) => ({
      path: join(resolveDir, path.slice(prefix.length + 1)),
      namespace: prefix,
    }));
    bundler.onLoad({ filter: /./, namespace: prefix }, async ({ path }) => {
      const json = JSON.stringify(await make(path));
      if (json.length <= MOST_PLAIN_CHARACTERS) return { contents: `export default ${json}` };
      const packed = brotliCompressSync(json).toString("base64");
      return {
        contents: `import { brotliDecompressSync } from "node:zlib";
          export default JSON.parse(brotliDecompressSync(Buffer.from("${packed}", "base64")));`,
      };
    });
  },
});

/** A file, bundled by itself, as text for `new Worker`. */
const embeddedWorkers = embedded("worker", async (path) => {
  const { outputFiles } = await build({ ...common, entryPoints: [path], format: "cjs", write: false });
  return outputFiles[0].text;
});

/** The text of each file that a browser loads for the page in a folder. */
const embeddedPages = embedded("page", async (path) => {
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
  return Object.fromEntries(outputFiles.map((file) => [basename(file.path), file.text]));
});

const esm = {
  ...common,
  format: "esm",
  mainFields: ["module", "main"],
  loader: { ".jsonc": "text", ".service": "text" },
  plugins: [embeddedWorkers, embeddedPages, lightValidator, withoutJose],
  logLevel: "warning",
};

async function command() {
  const { outputFiles } = await build({
    ...esm,
    entryPoints: ["src/cli/main.ts"],
    splitting: true,
    chunkNames: "[hash]",
    outdir: "build",
    write: false,
  });
  await writeFile(join(root, "build/postern.mjs"), await oneFile(outputFiles, "main.js", common.target));
  await chmod(join(root, "build/postern.mjs"), 0o755);
}

/** The CommonJS libraries in it call require() for Node's own modules. */
const banner = {
  js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
};

await Promise.all([
  command(),
  build({ ...esm, banner, entryPoints: ["src/client/library.ts"], outfile: "build/library.mjs" }),
  copyFile(join(root, "src/client/library-types.d.ts"), join(root, "build/library.d.mts")),
]);
await writeFile(join(root, "build/THIRD-PARTY.txt"), notices(root, metafiles));
