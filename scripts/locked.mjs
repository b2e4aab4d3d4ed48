import { execSync } from "node:child_process";
import { statSync } from "node:fs";

const changed = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** Installs a folder's locked dependencies, unless they are already in place. */
export function installLocked(cwd) {
  if (changed(`${cwd}/node_modules/.package-lock.json`) >= changed(`${cwd}/package-lock.json`)) return;
  console.error(`Installing the npm packages that ${cwd}/package-lock.json lists, into ${cwd}/node_modules`);
  execSync("npm ci --global=false --dry-run=false --prefix . --ignore-scripts --include=dev --no-audit --no-fund", {
    cwd,
    stdio: ["ignore", process.stderr, "inherit"],
  });
}
