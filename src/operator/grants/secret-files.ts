// Checks the files of `--secret-files`, and says what granting them means.
import fs from "node:fs";
import path from "node:path";
import { valuesOf } from "../../home/secret-files.ts";
import { attempt, codeOf, messageOf, usage } from "../../lib/errors.ts";
import { realPath } from "../../lib/fs/files.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import { withinAny } from "../../lib/paths.ts";
import { MIN_REDACTED_LENGTH } from "../../lib/redactor.ts";
import { quoted } from "../../lib/text.ts";
import type { Permissions } from "../../trust/grant.ts";

/** With the real path of each. A relative one starts at the grant's first folder, as the caller's own paths do. */
export function withRealSecretFiles(permissions: Permissions, given: readonly string[] | undefined): Permissions {
  if (!given) return permissions;
  const folders = [...permissions.write, ...permissions.read];
  const real = (typed: string): string => {
    const file = realPath(path.resolve(folders[0] ?? "/", expandTilde(typed)));
    const refuse = (why: string): Error => usage(`--secret-files ${typed}: ${file} cannot be granted, because ${why}.`);
    if (!withinAny(folders, file))
      throw refuse(`it is outside the grant's folders. Add --read ${quoted(path.dirname(file))}, or move it into one`);
    try {
      valuesOf(file);
    } catch (error) {
      // It may come with a checkout that has not been made yet.
      if (codeOf(error) !== "ENOENT") throw refuse(messageOf(error));
    }
    return file;
  };
  const files = permissions.secretFiles?.map((file) => (given.includes(file) ? real(file) : file));
  return { ...permissions, secretFiles: [...new Set(files)] };
}

/** Said whenever the files or the hosts change. */
export function secretFileWarnings({ secretFiles = [], hosts }: Permissions): string[] {
  const where = hosts.length > 0 ? hosts.join(", ") : "any host that it is granted later";
  return secretFiles.map((file) => {
    const values = [...(attempt(() => valuesOf(file)) ?? [])];
    const namesOf = (isLong: boolean): Set<string> =>
      new Set(values.flatMap(([value, name]) => (value.length >= MIN_REDACTED_LENGTH === isLong ? [name] : [])));
    const redacted = namesOf(true);
    const short = [...namesOf(false)].filter((name) => !redacted.has(name));
    const covered = fs.existsSync(file)
      ? `It covers ${[...redacted].join(", ") || "no value in this file"}.`
      : "The file does not exist yet: check the path.";
    return [
      `This trusts the caller and its hosts with ${file}: its commands can read it, and send it to ${where}.`,
      `Redaction only guards against accidents. ${covered}`,
      ...(short.length > 0 ? [`Too short to redact: ${short.join(", ")}.`] : []),
    ].join(" ");
  });
}
