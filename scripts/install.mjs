// Installs the locked dependencies, unless they are already in place.
import { execSync } from "node:child_process";
import { statSync } from "node:fs";

const changed = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changed("node_modules/.package-lock.json") < changed("package-lock.json")) {
  execSync("npm ci --global=false --prefix . --ignore-scripts --include=dev --no-audit --no-fund", {
    stdio: ["ignore", process.stderr, "inherit"],
  });
}
