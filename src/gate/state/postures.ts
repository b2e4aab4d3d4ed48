import * as z from "zod";
import type { Home } from "../../home/home.ts";
import { readStored, writeStored } from "../../home/stored.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { removeFile } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import { type Carried, joinMarkings } from "../../protocol/carried.ts";
import type { Source } from "../../trust/effects.ts";
import { covers, join, type Label, labelSchema, PUBLIC } from "../../trust/labels/labels.ts";

const readingSchema = z.object({
  what: z.string(),
  label: labelSchema,
  untrusted: z.boolean().optional(),
  searched: z.boolean().optional(),
  call: z.string().optional(),
  /** The other devices on which it was read, by the caller's word and under its names for them. */
  from: z.string().optional(),
  /** The caller's name on each of those. */
  as: z.string().optional(),
});
const markingSchema = z.object({ label: labelSchema, untrusted: z.boolean() });
const postureSchema = markingSchema.extend({
  readings: z.array(readingSchema),
  /** It has read search results on this device. */
  searched: z.boolean().optional(),
  /** The part that was read on this device. Absent while that is all of it. */
  own: markingSchema.extend({ call: z.string().optional() }).optional(),
});

export type Reading = z.infer<typeof readingSchema>;

/** The highest label that a pinned key and its sub-grants have read. `readings` are the reads that raised it. */
export type Posture = z.infer<typeof postureSchema>;

const CLEAN: Posture = { label: PUBLIC, untrusted: false, readings: [] };

const WORST: Label = { level: "secret", compartments: ["*"] };

/** Each pinned key's posture, stored on disk so that a restart does not clear it. */
export class Postures {
  readonly #home: Home;
  readonly #known = new Map<string, Posture>();
  /** Keys whose posture is higher in memory than on disk, because a write failed. */
  readonly #unsaved = new Set<string>();

  constructor(home: Home) {
    this.#home = home;
  }

  of(root: string): Posture {
    let posture = this.#known.get(root);
    if (!posture) {
      posture = this.#load(root);
      this.#known.set(root, posture);
    }
    return posture;
  }

  /** What the caller has read on this device, with the call that last raised that. */
  own(root: string): Carried {
    const { own, label, untrusted, readings } = this.of(root);
    return own ?? { label, untrusted, call: readings.at(-1)?.call };
  }

  /** Whether this reading would change the posture or its own part, or has yet to reach the disk. */
  wouldRaise(root: string, { label, untrusted, searched, from }: Source & Pick<Reading, "from">): boolean {
    if (searched && !this.of(root).searched) return true;
    const now = from ? this.of(root) : (this.of(root).own ?? this.of(root));
    return !covers(now.label, label) || (untrusted === true && !now.untrusted) || this.#unsaved.has(root);
  }

  /** Takes effect in memory at once, and is on disk when this returns. */
  raise(root: string, reading: Reading): void {
    const before = this.of(root);
    const raised = ({ label, untrusted }: Pick<Posture, "label" | "untrusted">) => ({
      label: join(label, reading.label),
      untrusted: untrusted || reading.untrusted === true,
    });
    const kept = {
      readings: [...before.readings.slice(0, 99), reading],
      searched: before.searched || reading.searched,
    };
    // A caller chooses the compartments that it brings, so their number is bounded.
    if (reading.from) this.set(root, { ...joinMarkings(before, reading), ...kept, own: this.own(root) });
    else
      this.set(root, { ...raised(before), ...kept, own: before.own && { ...raised(before.own), call: reading.call } });
  }

  set(root: string, posture: Posture): void {
    this.#known.set(root, posture);
    this.#unsaved.add(root);
    try {
      writeStored(this.#file(root), posture);
    } catch (error) {
      const message = `Your posture cannot be saved (${messageOf(error)}), so the data is withheld. The operator must free or mend the disk.`;
      throw new Failure("posture_failed", message);
    }
    this.#unsaved.delete(root);
  }

  reset(root: string): void {
    removeFile(this.#file(root));
    this.#known.set(root, CLEAN);
    this.#unsaved.delete(root);
  }

  #file(root: string): string {
    return this.#home.state("posture", `${root}.json`);
  }

  #load(root: string): Posture {
    try {
      return readStored(this.#file(root), postureSchema) ?? CLEAN;
    } catch (error) {
      log("warn", `A caller counts as tainted until its posture is reset: ${messageOf(error)}`);
      return {
        label: WORST,
        untrusted: true,
        readings: [{ what: "unknown data: the posture file is damaged", label: WORST }],
      };
    }
  }
}
