// Writes, signs and adds packs.
import fs from "node:fs";
import { folder } from "../rig/index.js";

export const entry = (run, more) => ({ description: "For a test.", risk: "R1", run, ...more });

export const source = (manifest, files) =>
  folder({ "pack.jsonc": JSON.stringify({ version: "1.0.0", license: "MIT", ...manifest }), ...files });

/** Returns the pack's source folder. */
export async function packed(device, manifest, files, ...flags) {
  const dir = source(manifest, files);
  await device.ok("pack", "sign", dir);
  await device.ok("pack", "add", dir, ...flags);
  return dir;
}

/** Where a device keeps a pack's files. */
export function keptOf(device, name) {
  const top = `${device.home}/state/packs/${name}`;
  return `${top}/${fs.readdirSync(top)[0]}`;
}

/** Replaces a file that may be read-only. */
export function replace(file, edit) {
  const text = edit(fs.readFileSync(file, "utf8"));
  fs.rmSync(file);
  fs.writeFileSync(file, text);
}

/** A script that prints each of its arguments in brackets. */
export const ARGS = { "args.sh": '#!/bin/sh\nfor each; do printf "[%s]" "$each"; done\n' };
