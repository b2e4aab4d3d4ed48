import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import * as z from "zod";
import template from "../../config/postern.jsonc";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { readText, realPath, writeAtomic } from "../lib/fs/files.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { type Identity, identityOf, newKeyPem } from "../trust/keys.ts";
import { readStored, writeStored } from "./stored.ts";

/** Where things are in a home. */
export interface Home {
  dir: string;
  certs(...names: string[]): string;
  config(...names: string[]): string;
  state(...names: string[]): string;
}

export function homeAt(given: string | undefined): Home {
  const dir = realPath(typedPath(given || process.env.POSTERN_HOME || "~/.postern"));
  return {
    dir,
    certs: (...names) => path.join(dir, "certs", ...names),
    config: (...names) => path.join(dir, "config", ...names),
    state: (...names) => path.join(dir, "state", ...names),
  };
}

/** Creates a home, unless it exists. A config that was deleted since is not recreated. Returns whether it is new. */
export function initHome(home: Home, name = os.hostname()): boolean {
  const isNew = !fs.existsSync(home.certs("device.key"));
  refuseNewer(home);
  // A new home belongs to whoever creates it, not to the owner of its parent folder.
  fs.mkdirSync(home.dir, { recursive: true, mode: 0o700 });
  if (isNew) {
    fs.chmodSync(home.dir, 0o700);
    writeStored(home.state("home.json"), {});
    if (!fs.existsSync(home.config("postern.jsonc"))) {
      const config = template.replace('"gateway"', () => JSON.stringify(name));
      writeAtomic(home.config("postern.jsonc"), config, { replace: false });
    }
    // The key comes last, so a home that has one has had a config.
    writeAtomic(home.certs("device.key"), newKeyPem(), { replace: false });
  }
  return isNew;
}

/** The version in home.json is that of the home's layout. */
export const refuseNewer = (home: Home): void => void readStored(home.state("home.json"), z.object({}));

/** Parsing a key takes a millisecond, and a call to many devices asks for it once for each. */
let lastParsed: { pem: string; identity: Identity } | undefined;

export function loadIdentity(home: Home): Identity {
  refuseNewer(home);
  const file = home.certs("device.key");
  const pem = readText(file);
  if (pem === undefined) throw usage(`There is no device in ${home.dir}. Make one with: postern init`);
  try {
    if (lastParsed?.pem !== pem) lastParsed = { pem, identity: identityOf(pem) };
    // A copy, since a rotation changes the device's own in place.
    return { ...lastParsed.identity };
  } catch (error) {
    const message = `${file} is not a usable key (${messageOf(error)}). Restore it from a backup: peers have pinned it.`;
    throw new Failure("key_invalid", message, 2);
  }
}

/** Names become file names and parts of commands, so they are kept plain. */
export const NAME = /^[\p{L}\p{N}][\p{L}\p{N}_.-]{0,63}$/u;

export function checkedName(what: string, name: string): string {
  if (NAME.test(name)) return name;
  throw usage(
    `"${name}" cannot name a ${what}. Use up to 64 letters, digits, "_", "." and "-", starting with a letter.`,
  );
}
