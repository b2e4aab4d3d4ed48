// A pack's files. Each is read once, and the bytes that were hashed are the ones that are passed on.
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { makeFolder } from "../lib/fs/files.ts";
import { type Entry, hashOf } from "./manifest.ts";

const MAX_FILES = 1000;
const MAX_PACK_MIB = 64;

const fault = (message: string): Failure => new Failure("pack_unverified", message);

/** Each file's name and bytes, in turn. */
export async function* contents(folder: string, names: readonly string[]): AsyncGenerator<[string, Buffer]> {
  if (names.length > MAX_FILES) throw fault(`The pack lists ${names.length} files, and ${MAX_FILES} is the most.`);
  let room = MAX_PACK_MIB * 2 ** 20;
  for (const name of names) {
    const file = path.join(folder, name);
    const [real, stat] = await Promise.all([fs.promises.realpath(file), fs.promises.stat(file)]).catch((error) => {
      throw fault(codeOf(error) === "ENOENT" ? `${name} is listed, and is missing.` : messageOf(error));
    });
    if (real !== path.join(await fs.promises.realpath(folder), name) || !stat.isFile()) {
      throw fault(`${name} is a link or a special file. A pack holds only plain files, so copy it in.`);
    }
    room -= stat.size;
    if (room < 0)
      throw fault(`With ${name} the pack passes ${MAX_PACK_MIB} MiB. Install large programs on the device.`);
    yield [name, await fs.promises.readFile(file)];
  }
}

/** As `contents`, but fails at the first file that differs from its hash. */
export async function* verified(folder: string, files: Entry["files"]): AsyncGenerator<[string, Buffer]> {
  for await (const [name, bytes] of contents(folder, Object.keys(files))) {
    if (hashOf(bytes) !== files[name]) throw fault(`${name} has changed since the pack was signed.`);
    yield [name, bytes];
  }
}

export async function checkFiles(folder: string, files: Entry["files"]): Promise<void> {
  for await (const _ of verified(folder, files));
}

/** Copies exactly these files, or on failure nothing. All are made executable, since archives lose that bit. */
export async function copyVerified(from: string, files: Entry["files"], to: string, flush = false): Promise<void> {
  try {
    makeFolder(to);
    for await (const [name, bytes] of verified(from, files)) {
      makeFolder(path.dirname(path.join(to, name)));
      await fs.promises.writeFile(path.join(to, name), bytes, { mode: 0o500, flag: "wx", flush });
    }
  } catch (error) {
    await removeFolder(to);
    throw error;
  }
}

export const removeFolder = (folder: string): Promise<void> => fs.promises.rm(folder, { recursive: true, force: true });
