// Copies a file or a folder to or from a peer, by scp's rules.
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { linkFreePath } from "../home/files.ts";
import { foundSchema, placeSchema } from "../trust/copy.ts";
import { isDraft } from "../trust/drafts.ts";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { oneLine } from "../trust/text.ts";
import { downloadFile } from "./copy-down.ts";
import type { Line } from "./copy-line.ts";
import { explained, isInside, isPlainName, nameOf } from "./copy-paths.ts";
import { uploadFile } from "./copy-up.ts";

const MOST_DEPTH = 64;
/** These concern one file, so the rest of its folder is still copied. So do this machine's own errors. */
const OF_ONE_FILE = [
  ...["held", "approval_denied", "arguments_invalid", "call_failed", "not_cleared", "write_down", "file_too_large"],
  ...["source_changed", "digest_wrong", "target_busy", "not_a_file", "local_fault", "local_refused", "name_refused"],
];

/** Returns the real path of a file on this machine, or throws if the copy may not use it. */
export type Admit = (file: string, use: "read" | "write") => string;

/** One source. What it has done stays readable after it fails. */
export class Copy {
  files = 0;
  bytes = 0;
  /** How many things were left out. The line's `note` has said why. */
  faults = 0;
  /** Where the source went, once that is known. */
  target: string | undefined;
  isFolder = false;

  constructor(
    private readonly line: Line,
    private readonly admit: Admit = (file) => linkFreePath(path.resolve(file)),
  ) {}

  /** `into` demands that the target is a folder, as with several sources. */
  async up(source: string, typed: string, into = false): Promise<void> {
    await this.#guarded(source, async () => {
      this.isFolder = fs.statSync(this.admit(source, "read")).isDirectory();
      const place = await this.#place(typed);
      if (into && !place.folder && !typed.endsWith("/")) throw notAFolder(typed);
      // A missing folder that is written with a slash is made, as file_write makes it.
      const inside = place.folder || into || (typed.endsWith("/") && !this.isFolder);
      this.target = path.posix.join(place.path, inside ? nameOf(source, path) : "");
      await this.#up(source, this.target, []);
    });
  }

  async down(source: string, typed: string, into = false): Promise<void> {
    await this.#guarded(typed, async () => {
      const root = this.admit(typed, "write");
      const isThere = fs.statSync(root, { throwIfNoEntry: false })?.isDirectory();
      const slashed = typed.endsWith("/") || typed.endsWith(path.sep);
      if (into && !isThere && !slashed) throw notAFolder(typed);
      const found = await this.#find(source);
      this.isFolder = found.kind === "folder";
      const inside = isThere || into || (slashed && !this.isFolder);
      const name = inside ? nameOf(source, path.posix) : "";
      this.target = this.admit(name ? below(root, name) : root, "write");
      fs.mkdirSync(path.dirname(this.target), { recursive: true });
      await this.#down(found, this.target, []);
    });
  }

  /** A place that may not be read may not be written either, and the write's denial gives the better advice. */
  #place(typed: string): Promise<z.infer<typeof placeSchema>> {
    return this.line
      .persist(() => this.line.call("file_put_place", { path: typed }, placeSchema))
      .catch((error) => (codeOf(error) === "path_outside" ? { path: typed, folder: false } : Promise.reject(error)));
  }

  #find(source: string): Promise<z.infer<typeof foundSchema> & { bytes: Uint8Array }> {
    return this.line.persist(() => this.line.call("file_get", { path: source }, foundSchema));
  }

  async #up(source: string, target: string, above: string[]): Promise<void> {
    const real = this.admit(source, "read");
    const stat = fs.statSync(real);
    if (stat.isFile()) return this.#count(await uploadFile(this.line, real, target, above.length > 0));
    if (!stat.isDirectory()) throw new Failure("not_a_file", `${oneLine(source)} is not a regular file or a folder.`);
    refuseLoop(source, real, above);
    const names = fs.readdirSync(real).filter((name) => !isDraft(name));
    // Files make the folders above them, so that only an empty one needs a call, or an approval, of its own.
    if (names.length === 0 && !(await this.#place(target)).folder) {
      await this.line.persist(() => this.line.call("file_put_folder", { path: target }, z.object({})));
    }
    for (const name of names.sort()) {
      const inner = path.join(source, name);
      await this.#skipping(inner, () => this.#up(inner, path.posix.join(target, name), [...above, real]));
    }
  }

  async #down(
    found: z.infer<typeof foundSchema> & { bytes: Uint8Array },
    target: string,
    above: string[],
  ): Promise<void> {
    if (found.kind === "file") return downloadFile(this.line, found, target).then(() => this.#count(found.size));
    refuseLoop(target, found.path, above);
    fs.mkdirSync(target, { recursive: true });
    for (const note of found.leftOut) this.#fault(`${oneLine(found.path)}: ${oneLine(note)}`);
    for (const name of found.names) {
      await this.#skipping(path.join(target, name), async () => {
        const inner = this.admit(below(target, name, this.target), "write");
        await this.#down(await this.#find(`${found.path}/${name}`), inner, [...above, found.path]);
      });
    }
  }

  #count(size: number): void {
    this.files++;
    this.bytes += size;
  }

  #fault(message: string): void {
    this.faults++;
    this.line.options.note(message);
  }

  #guarded(local: string, work: () => Promise<void>): Promise<void> {
    return work().catch((error) => Promise.reject(explained(error, local)));
  }

  #skipping(local: string, work: () => Promise<void>): Promise<void> {
    return this.#guarded(local, work).catch((error) => {
      if (!OF_ONE_FILE.includes(codeOf(error) ?? "")) throw error;
      this.#fault(`Not copied: ${oneLine(local)}\n${messageOf(error)}`);
    });
  }
}

const notAFolder = (typed: string): Failure =>
  new Failure("not_a_folder", `${oneLine(typed)} is not a folder. End it with / to have it made.`, 2);

function refuseLoop(shown: string, real: string, above: string[]): void {
  if (!above.includes(real) && above.length < MOST_DEPTH) return;
  throw new Failure("not_a_file", `${oneLine(shown)} links to a folder above it, or lies ${MOST_DEPTH} levels deep.`);
}

/** A name from the peer leads nowhere but into the target, also not through a link that lies there. */
function below(folder: string, name: string, root = folder): string {
  const real = isPlainName(name) && linkFreePath(path.join(folder, name));
  if (real && isInside(root, real)) return real;
  const why = real ? `is a link that leads out of ${oneLine(root)}` : "cannot name a file here";
  throw new Failure("name_refused", `"${oneLine(name)}" ${why}.`);
}
