// A system unit's user cannot ask systemd-creds for the secrets' key. A drop-in has systemd hand it over at each start.
import fs from "node:fs";
import path from "node:path";
import type { Home } from "../../home/home.ts";
import { credentialName, fetchKey, readProtection } from "../../home/keeper.ts";
import type { UnitFile } from "../../host/unit-file.ts";
import { attempt } from "../../lib/errors.ts";
import { readText, removeFile, writeAtomic } from "../../lib/fs/files.ts";

export const keyDropIn = (unit: UnitFile): string => `${unit.file}.d/secrets.conf`;

/** A credential that does not decrypt, as in a home from another machine, would keep the unit from starting. */
async function dropInText(home: Home, uid: number): Promise<string | undefined> {
  const protection = attempt(() => readProtection(home));
  if (protection?.keeper !== "systemd-creds" || protection.user) return undefined;
  if (!(await fetchKey(protection, uid).catch(() => undefined))) return undefined;
  const setting = `SetCredentialEncrypted=${credentialName(uid)}:${protection.credential}`;
  return `# Written by \`postern secret protect\`.\n[Service]\n${setting}\n`;
}

/** Brings the drop-in into line with the home. Returns whether that changed it. */
export async function updateKeyDropIn(home: Home, unit: UnitFile, uid: number): Promise<boolean> {
  if (unit.user || uid === 0) return false;
  const [file, text] = [keyDropIn(unit), await dropInText(home, uid)];
  if (text === readText(file)) return false;
  if (text) {
    fs.mkdirSync(path.dirname(file), { recursive: true, mode: 0o755 });
    writeAtomic(file, text);
    fs.chmodSync(file, 0o644);
  } else removeFile(file);
  return true;
}
