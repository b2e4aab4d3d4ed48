// Resolves a command line from the operator's shell so that it works in a sandbox, which shows little of the host.
import fs from "node:fs";
import path from "node:path";
import { usage } from "../../lib/errors.ts";
import { realPath } from "../../lib/fs/files.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import { withinAny } from "../../lib/paths.ts";
import { systemMounts } from "../../sandbox/system.ts";

/** The working directory and PATH of the operator's shell. */
export interface Prompt {
  cwd: string;
  path: string;
}

/** Every sandbox has the service's own copy of these. */
const PROVIDED = ["node", "npm", "npx"];
const INTERPRETER = /^(node|python[\d.]*|ruby|perl|php|(ba)?sh|deno|bun)$/;

const isFile = (file: string): boolean => fs.existsSync(file) && fs.statSync(file).isFile();

const ancestors = (file: string): string[] =>
  file === "/" ? [] : [path.dirname(file), ...ancestors(path.dirname(file))];

/** The Python virtual environment of a program. Its programs are symlinks that must not be resolved. */
const virtualEnvOf = (file: string): string | undefined =>
  ancestors(file)
    .slice(1, 2)
    .find((folder) => isFile(`${folder}/pyvenv.cfg`));

/** The folder that holds a program together with its libraries. */
function installation(file: string): string {
  const modules = ancestors(file).findLast((folder) => path.basename(folder) === "node_modules");
  const project = ancestors(file)
    .slice(0, 3)
    .find((folder) => isFile(`${folder}/package.json`));
  return virtualEnvOf(file) ?? modules ?? project ?? path.dirname(file);
}

/** The first of these programs that is in the PATH. */
export const firstOnPath = (names: readonly string[], prompt: Prompt): string | undefined =>
  names.flatMap((name) => prompt.path.split(":").map((folder) => path.resolve(prompt.cwd, folder, name))).find(isFile);

/** The command with real paths in it, and the folders of programs that it needs beside those in `shown`. */
export function located(
  [typed = "", ...words]: readonly string[],
  prompt: Prompt,
  shown: readonly string[],
  remedy = "Install it, or give its whole path.",
): { command: string[]; needs: string[] } {
  const absolute = (file: string): string => path.resolve(prompt.cwd, expandTilde(file));
  const args = words.map((word) => (/^(\.\.?|~)(\/|$)/.test(word) ? absolute(word) : word));
  const files: string[] = [];
  let program = typed;
  if (!PROVIDED.includes(typed)) {
    const places = typed.includes("/") ? [typed] : prompt.path.split(":").map((folder) => path.join(folder, typed));
    const found = places.map(absolute).find(isFile);
    const split = /\s/.test(typed) ? "Give the program and its arguments as separate words, without quotes." : remedy;
    if (!found) throw usage(`There is no program ${typed}. ${split}`);
    program = virtualEnvOf(found) ? path.join(realPath(path.dirname(found)), path.basename(found)) : realPath(found);
    files.push(program, realPath(program));
  }
  const script = INTERPRETER.test(path.basename(typed)) ? args.findIndex((word) => !word.startsWith("-")) : -1;
  if (script >= 0 && isFile(absolute(args[script] as string))) {
    args[script] = realPath(absolute(args[script] as string));
    files.push(args[script]);
  }
  const visible = [...shown, ...systemMounts().map(({ at }) => at)];
  const needs = files.filter((file) => !withinAny(visible, file)).map(installation);
  return { command: [program, ...args], needs: [...new Set(needs)] };
}
