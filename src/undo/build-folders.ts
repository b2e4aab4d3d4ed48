// Dependency and build folders, which undo leaves out because a command makes them again.
import fs from "node:fs";
import path from "node:path";
import { RUNS_FOLDER } from "../trust/labels/labels.ts";

const names = (list: string): Set<string> => new Set(list.split(/\s+/));

/** Only tools make folders with these names. */
const ALWAYS = names(`node_modules bower_components .pnpm-store __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox
  .nox .gradle .next .nuxt .svelte-kit .turbo .parcel-cache .angular .dart_tool .stack-work .ccache ${RUNS_FOLDER}`);

/** People use these names too, so such a folder needs a tool's marker, or git must ignore it. */
const USUALLY = names(`build _build builddir dist out target obj coverage htmlcov .cache .venv venv .pio .build
  cmake-build-debug cmake-build-release zig-out .zig-cache Pods`);

/** Python's virtual environments, Cargo's and others' caches, and CMake's build trees. */
const MARKERS = ["pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt"];

export const hasBuildName = (folder: string): boolean =>
  ALWAYS.has(path.basename(folder)) || USUALLY.has(path.basename(folder));

/** Whether it is a build folder whatever git says. A marker beside CMakeLists.txt is a build among the sources. */
export function isPlainlyBuild(folder: string): boolean {
  const has = (name: string): boolean => fs.existsSync(path.join(folder, name));
  return ALWAYS.has(path.basename(folder)) || (hasBuildName(folder) && MARKERS.some(has) && !has("CMakeLists.txt"));
}
