import * as z from "zod";

export const LEVELS = ["public", "internal", "confidential", "secret"] as const;
export type Level = (typeof LEVELS)[number];

export const compartmentSchema = z.string().regex(/^[\p{L}\p{N}_.-]{1,64}$/u, "use letters, digits, _ . and -");
export const labelSchema = z.object({ level: z.enum(LEVELS), compartments: z.array(z.string()) });

/** Also the shape of a clearance, where the compartment `*` stands for all. */
export type Label = z.infer<typeof labelSchema>;

export const PUBLIC: Label = { level: "public", compartments: [] };
export const INTERNAL: Label = { level: "internal", compartments: [] };
export const SECRET: Label = { level: "secret", compartments: [] };
/** Only the operator is cleared for every compartment. */
export const SEALED: Label = { level: "secret", compartments: ["*"] };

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

/** One of the operator's rules. It covers what `path` matches, and everything below that. */
export interface LabelRule extends Label {
  path: string;
}

/** Harmless files that commands see in place of a labelled path. `name` is appended to that path, and may be empty. */
export type StandIn = { name: string; content: Uint8Array; executable?: boolean }[];

/** The label of each real path, as one caller meets it. */
export interface Labels {
  of(path: string): Label;
  /** The label that everything in a folder has at least. Undefined if neither a rule nor a history covers it all. */
  ofAllIn(folder: string): Label | undefined;
  /** Why a path has a label that no rule of the operator's gave it, and the command that would open it. */
  advice(path: string): string | undefined;
  /** What keeps git working where a path is masked. It holds nothing that `hides` would keep from the caller. */
  standIn(path: string, hides: (label: Label) => boolean): StandIn | undefined;
  /** Whether the operator has accepted a version of a file in this folder. */
  hasAcceptedUnder(folder: string): boolean;
  /** Whether all that a file or folder holds is accepted versions from an open repository, which git would print anyway. */
  isAccepted(path: string, hides: (label: Label) => boolean): boolean;
  /** The operator's rules, once for each real path to which the part before the first wildcard leads. */
  rules: (LabelRule & { base: string })[];
  /** Whether a path lies in a repository that git is still writing, or whose history has not been read. */
  isUnsettled(path: string): boolean;
}

/** Where labels come from. `root` is a pinned key, and `more` are folders beyond those of its grant. */
export interface LabelSource {
  /** Catches up with the links and repositories in those folders. Labels are right only after this. */
  prepare(root: string, more?: readonly string[], options?: { poll?: boolean }): Promise<void>;
  for(root: string | undefined, more?: readonly string[]): Labels;
}

/** Coding runs have their checkouts in this folder of a repository. */
export const RUNS_FOLDER = ".postern-runs";
const CHECKOUT = /\/\.postern-runs\/[0-9a-f]{12}(?=\/|$)/g;

/** A file in a coding run's checkout has the label of the path that it is a copy of. */
export const outsideCheckout = (path: string): string => path.replace(CHECKOUT, "");
