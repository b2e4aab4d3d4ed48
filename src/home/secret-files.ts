// The files that a grant's `--secret-files` opens to commands, and the credentials in them that results must not show.
import fs from "node:fs";
import path from "node:path";
import { attempt, Failure } from "../lib/errors.ts";
import { decodeText } from "../lib/fs/files.ts";
import { withHeld } from "../lib/fs/hold.ts";
import { Redactor } from "../lib/redactor.ts";
import { credentialValues } from "../trust/labels/credential-values.ts";
import type { Labels } from "../trust/labels/labels.ts";

const MAX_FILE_BYTES = 64 * 1024;
/** In one file. Each slows the search of every result. */
const MAX_VALUES = 256;
/** For one pinned key, with those of earlier versions, which its logs may still hold. */
const MAX_REMEMBERED = 2048;

function contentOf(file: string): Buffer {
  return withHeld(file, ({ at, stat }) => {
    if (stat.isFile() && stat.size <= MAX_FILE_BYTES) return fs.readFileSync(at);
    throw new Failure("secret_file_invalid", `it is not a file of at most ${MAX_FILE_BYTES / 1024} KiB`);
  });
}

/** A file's credentials, each with its name. It throws if they cannot all be redacted. */
export function valuesOf(file: string, content = contentOf(file)): Map<string, string> {
  // A command would print each value with a zero byte between its letters, which no redaction matches.
  if (["fffe", "feff"].includes(content.toString("hex", 0, 2)))
    throw new Failure("secret_file_invalid", "it is in UTF-16. Save it again as UTF-8");
  const values = credentialValues(decodeText(content), path.basename(file));
  if (values.size <= MAX_VALUES) return values;
  throw new Failure("secret_file_invalid", `it holds over ${MAX_VALUES} credentials`);
}

interface Known {
  redactor: Redactor;
  values: Map<string, string>;
  /** The last content of each file whose values are among those. */
  contents: Map<string, Buffer>;
}

export class SecretFiles {
  /** By pinned key. */
  readonly #known = new Map<string, Known>();

  constructor(private readonly filesOf: (root: string) => readonly string[] | undefined) {}

  /**
   * The same labels, with each of these files masked by a copy of itself. So commands can read it but not change it, git
   * leaves it out, and the credentials of each version are known before a command sees that version.
   */
  opened(labels: Labels, root: string, files: readonly string[]): Labels {
    const standIn: Labels["standIn"] = (file, hides) => {
      const content = files.includes(file) && this.#read(root, file);
      return content ? [{ name: "", content }] : labels.standIn(file, hides);
    };
    return files.length > 0 ? Object.assign(Object.create(labels), { standIn }) : labels;
  }

  /** A file's content, whose credentials are redacted from now on. Undefined if it cannot be given to commands. */
  #read(root: string, file: string): Buffer | undefined {
    const known: Known = this.#known.get(root) ?? { redactor: new Redactor(), values: new Map(), contents: new Map() };
    this.#known.set(root, known);
    return attempt(() => {
      const content = contentOf(file);
      if (known.contents.get(file)?.equals(content)) return content;
      for (const [value, name] of valuesOf(file, content)) {
        known.values.delete(value);
        known.values.set(value, name);
      }
      known.contents.set(file, content);
      if (known.values.size > MAX_REMEMBERED) {
        known.values = new Map([...known.values].slice(-MAX_REMEMBERED / 2));
        // Another file's values may have been among the oldest, so each is read again.
        known.contents.clear();
      }
      known.redactor.replaceSecrets([...known.values].map(([value, name]) => [name, value]));
      return content;
    });
  }

  /** Undefined for a key that has had no such file. It goes on learning the values of later versions. */
  redactorOf(root: string): Redactor | undefined {
    for (const file of this.filesOf(root) ?? []) this.#read(root, file);
    return this.#known.get(root)?.redactor;
  }
}
