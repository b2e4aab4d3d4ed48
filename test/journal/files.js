// The journal's files, as someone who edits them sees them.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { Device, folder } from "../rig/index.js";

export const dirOf = (device) => path.join(device.home, "state/journal");
export const headOf = (device) => path.join(device.home, "state/journal-head.json");

export const filesOf = (device) =>
  fs
    .readdirSync(dirOf(device))
    .filter((name) => name.endsWith(".jsonl"))
    .map((name) => path.join(dirOf(device), name));

export const readRecords = (file) => fs.readFileSync(file, "utf8").trimEnd().split("\n").map(JSON.parse);

export const asLines = (records) => records.map((record) => `${JSON.stringify(record)}\n`).join("");

/** Numbers and hashes the records afresh, which needs no key. */
export function rechained(records) {
  let before = "";
  return records.map(({ hash: _, ...record }, index) => {
    const body = { ...record, seq: index + 1 };
    before = crypto.hash("sha256", before + JSON.stringify(body).slice(0, -1), "base64url");
    return { ...body, hash: before };
  });
}

/** A device with a copy of another's home. */
export function copyOf({ home, jwk }) {
  const copy = Object.assign(new Device(), { home: folder(), jwk });
  fs.cpSync(home, copy.home, { recursive: true, filter: (file) => !file.endsWith(".sock") });
  return copy;
}

/** What `journal verify` reports, with its exit code and its first fault. */
export async function verify(device, ...flags) {
  const { code, stdout, stderr } = await device.run(["journal", "verify", "--json", ...flags]);
  if (!stdout) throw new Error(stderr);
  const report = JSON.parse(stdout);
  return { ...report, code, first: report.faults[0]?.message };
}

/** Opens the journal, adds a record and closes it. */
export const change = (device) => device.ok("clock", "set");

export const eventsOf = async (device) => (await device.journal()).flatMap(({ event }) => event ?? []);
