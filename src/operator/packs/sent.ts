// A pack that a remote operator sends along with the command, because its folder is on that operator's machine.
import fs from "node:fs";
import path from "node:path";
import type { Home } from "../../home/home.ts";
import { readStored } from "../../home/stored.ts";
import { usage } from "../../lib/errors.ts";
import { makeFolder } from "../../lib/fs/files.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { contents, removeFolder } from "../../packs/files.ts";
import { filesOf, signedPackSchema } from "../../packs/manifest.ts";
import { inside, SIGNED_FILE, SOURCE_FILE } from "../../packs/source.ts";

/** In Base64, this fits the body of one request. */
const MAX_SENT_MIB = 5;

/** With `files`, each a name and its content in Base64, `folder` is on the machine that sent them. */
export interface PackSource {
  folder: string;
  files?: [string, string][];
}

/** The manifest and the files that it lists. The device verifies them. */
export async function packToSend(folder: string): Promise<PackSource> {
  const signed = readStored(path.join(folder, SIGNED_FILE), signedPackSchema);
  const own = [SIGNED_FILE, SOURCE_FILE].filter((name) => fs.existsSync(path.join(folder, name)));
  const names = new Set([...own, ...Object.keys(signed ? filesOf(signed.pack) : {}).map(inside)]);
  const files: [string, string][] = [];
  let room = MAX_SENT_MIB * 2 ** 20;
  for await (const [name, bytes] of contents(folder, [...names])) {
    room -= bytes.length;
    if (room < 0)
      throw usage(
        `--on sends a pack of up to ${MAX_SENT_MIB} MiB. Copy this one with postern cp, and give its path there.`,
      );
    files.push([name, bytes.toString("base64")]);
  }
  return { folder, files };
}

/** Calls `use` with a folder on this device that holds the pack. */
export async function withPack<T>(home: Home, { folder, files }: PackSource, use: (folder: string) => Promise<T>) {
  if (!files) return use(typedPath(folder));
  const copy = fs.mkdtempSync(home.state("sent-pack-"));
  try {
    for (const [name, content] of files) {
      const file = path.join(copy, inside(name));
      makeFolder(path.dirname(file));
      await fs.promises.writeFile(file, content, "base64");
    }
    return await use(copy);
  } catch (error) {
    if (error instanceof Error) error.message = error.message.replaceAll(copy, () => folder);
    throw error;
  } finally {
    await removeFolder(copy);
  }
}
