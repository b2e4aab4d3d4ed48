import picomatch from "picomatch";
import * as z from "zod";
import { fileBehind } from "./drafts.ts";
import { within } from "./paths.ts";

export const LEVELS = ["public", "internal", "confidential", "secret"] as const;
export type Level = (typeof LEVELS)[number];

export const compartmentSchema = z.string().regex(/^[\p{L}\p{N}_.-]{1,64}$/u, "use letters, digits, _ . and -");
export const labelSchema = z.object({ level: z.enum(LEVELS), compartments: z.array(z.string()) });

/** Also the shape of a clearance, where the compartment `*` stands for all. */
export type Label = z.infer<typeof labelSchema>;

export const PUBLIC: Label = { level: "public", compartments: [] };
export const INTERNAL: Label = { level: "internal", compartments: [] };
const SECRET: Label = { level: "secret", compartments: [] };
/** Only the operator is cleared for every compartment. */
const SEALED: Label = { level: "secret", compartments: ["*"] };

export const rank = (level: Level): number => LEVELS.indexOf(level);

export const covers = (clearance: Label, label: Label): boolean =>
  rank(clearance.level) >= rank(label.level) &&
  (clearance.compartments.includes("*") || label.compartments.every((name) => clearance.compartments.includes(name)));

/** The label of data made from both. */
export const join = (a: Label, b: Label): Label => ({
  level: rank(a.level) >= rank(b.level) ? a.level : b.level,
  compartments: [...new Set([...a.compartments, ...b.compartments])].sort(),
});

/** As much of a label as a clearance covers. */
export const cappedAt = (clearance: Label, { level, compartments }: Label): Label => ({
  level: rank(level) <= rank(clearance.level) ? level : clearance.level,
  compartments: compartments.filter((name) => covers(clearance, { level: "public", compartments: [name] })),
});

export const taints = (label: Label, taintAt: Level): boolean =>
  rank(label.level) >= rank(taintAt) || label.compartments.length > 0;

export const showLabel = ({ level, compartments }: Label): string =>
  compartments.length > 0 ? `${level}, ${compartments.join(", ")}` : level;

interface LabelRule extends Label {
  path: string;
}

/** The label of each real path. */
export interface Labels {
  of(path: string): Label;
  /** The label that everything in a folder has at least, by the operator's rules. Undefined if no rule covers it all. */
  ofAllIn(folder: string): Label | undefined;
  /** The operator's rules. `base` is the real path before the first wildcard. */
  rules: (LabelRule & { base: string })[];
  bases: string[];
}

const SECRET_NAME =
  /^\.env(\..*)?$|^id_(rsa|dsa|ecdsa|ed25519)(_sk)?$|^ssh_host_.*_key$|\.(key|p12|pfx|ppk)$|(key|private).*\.pem$/is;
const EXAMPLE_NAME = /(^|[._-])(example|sample|template|dist)([._-]|$)|public|pubkey/i;
const DEPENDENCY_FOLDER = /\/(node_modules|site-packages|dist-packages|vendor|\.venv)\//;

/** Coding runs have their checkouts in this folder of a repository. */
export const RUNS_FOLDER = ".postern-runs";
const CHECKOUT = /\/\.postern-runs\/[0-9a-f]{12}(?=\/|$)/g;

/** A file in a checkout has the label of the path that it is a copy of. */
const original = (path: string): string => path.replace(CHECKOUT, "");

function builtIn(path: string): Label {
  const name = path.slice(path.lastIndexOf("/") + 1);
  if (/^\/etc\/g?shadow-?$/.test(path)) return SECRET;
  return SECRET_NAME.test(name) && !EXAMPLE_NAME.test(name) && !DEPENDENCY_FOLDER.test(path) ? SECRET : INTERNAL;
}

/**
 * A rule covers what it matches and everything below that. Where several cover a path, it has all their labels.
 * `resolve` makes the part before the first wildcard real, because paths are judged after links are followed.
 */
export function compileLabels(rules: readonly LabelRule[], resolve: (path: string) => string): Labels {
  const compiled = rules.map(({ path, level, compartments }) => {
    const parts = path.split("/").filter(Boolean);
    while (parts.at(-1) === "**") parts.pop();
    const wild = parts.findIndex((part) => /[*?[{]/.test(part));
    const base = resolve(`/${(wild < 0 ? parts : parts.slice(0, wild)).join("/")}`);
    const glob = parts.slice(wild).join("/").normalize().replace(/[()|]/g, "\\$&");
    // "s" lets a wildcard match a line break in a name.
    const rest = wild < 0 ? undefined : picomatch([glob, `${glob}/**`], { dot: true, nonegate: true, flags: "s" });
    const top = base.normalize();
    const matches = (real: string): boolean =>
      within(top, real) && (!rest || rest(real.slice(top === "/" ? 1 : top.length + 1)));
    return { path, base, matches, label: { level, compartments } };
  });
  const ruled = (path: string): Label | undefined => {
    let found: Label | undefined;
    // A name that came from a Mac has its accents as separate characters, and looks the same.
    const composed = path.normalize();
    for (const { matches, label } of compiled) if (matches(composed)) found = found ? join(found, label) : label;
    return found;
  };
  return {
    of(path) {
      const file = fileBehind(original(path));
      if (file === undefined) return SEALED;
      const label = ruled(file) ?? builtIn(file);
      return file === path ? label : join(label, ruled(original(path)) ?? PUBLIC);
    },
    ofAllIn: (folder) => ruled(original(folder)),
    bases: compiled.map(({ base }) => base),
    rules: compiled.map(({ path, base, label }) => ({ path, base, ...label })),
  };
}
