// Builds the one file that postern ships as.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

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

await build({
  absWorkingDir: root,
  entryPoints: ["src/cli/main.ts"],
  outfile: "build/postern.mjs",
  bundle: true,
  platform: "node",
  target: "node20.19",
  format: "esm",
  minify: true,
  mainFields: ["module", "main"],
  loader: { ".jsonc": "text" },
  plugins: [lightValidator],
  // The CommonJS libraries in the bundle call require() for Node's own modules.
  banner: {
    js: '#!/usr/bin/env node\nimport { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
  },
  logLevel: "warning",
});
