// Builds the one file that postern ships as, and the small library that its package exports.
import { chmod, copyFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { brotliCompressSync } from "node:zlib";
import { build } from "esbuild";
import { oneFile } from "./one-file.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));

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

const common = { absWorkingDir: root, bundle: true, platform: "node", target: "node20.19", minify: true };

/** `import source from "worker:./FILE"` gives that file, bundled by itself, as text for `new Worker`. */
const embeddedWorkers = {
  name: "embedded-workers",
  setup(bundler) {
    bundler.onResolve({ filter: /^worker:/ }, ({ path, resolveDir }) => ({
      path: join(resolveDir, path.slice("worker:".length)),
      namespace: "worker",
    }));
    bundler.onLoad({ filter: /./, namespace: "worker" }, async ({ path }) => {
      const { outputFiles } = await build({ ...common, entryPoints: [path], format: "cjs", write: false });
      return { contents: outputFiles[0].text, loader: "text" };
    });
  },
};

/** `import files from "page:./FOLDER"` gives the text of each file that a browser loads for the page in that folder. */
const embeddedPages = {
  name: "embedded-pages",
  setup(bundler) {
    bundler.onResolve({ filter: /^page:/ }, ({ path, resolveDir }) => ({
      path: join(resolveDir, path.slice("page:".length)),
      namespace: "page",
    }));
    bundler.onLoad({ filter: /./, namespace: "page" }, async ({ path }) => {
      const { outputFiles } = await build({
        ...{ ...common, platform: "browser", target: "es2023", format: "esm", outdir: "page", write: false },
        entryPoints: ["index.html", "icon.svg", "main.tsx", "style.css"].map((name) => join(path, name)),
        loader: { ".html": "copy", ".svg": "copy" },
      });
      const files = Object.fromEntries(outputFiles.map((file) => [basename(file.path), file.text]));
      const packed = brotliCompressSync(JSON.stringify(files)).toString("base64");
      return {
        contents: `import { brotliDecompressSync } from "node:zlib";
          export default JSON.parse(brotliDecompressSync(Buffer.from("${packed}", "base64")));`,
      };
    });
  },
};

const esm = {
  ...common,
  format: "esm",
  mainFields: ["module", "main"],
  loader: { ".jsonc": "text", ".service": "text" },
  plugins: [embeddedWorkers, embeddedPages, lightValidator],
  logLevel: "warning",
};

async function command() {
  const { outputFiles } = await build({
    ...esm,
    entryPoints: ["src/cli/main.ts"],
    splitting: true,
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
  build({ ...esm, banner, entryPoints: ["src/peers/library.ts"], outfile: "build/library.mjs" }),
  copyFile(join(root, "src/peers/library-types.d.ts"), join(root, "build/library.d.mts")),
]);
