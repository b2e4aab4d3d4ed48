import fs from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readHead } from "../../src/journal/checkpoint.ts";
import { resume } from "../../src/journal/resume.ts";
import { verifyJournal } from "../../src/journal/verify/verify.ts";
import { asLines, dirOf, filesOf, headOf, readRecords, rechained } from "../journal/files.js";
import { Device, folder } from "../rig/index.js";
import { damaged, holds, reshaped } from "./fuzz.js";

const device = await Device.serving();
const caller = await device.caller("--role", "reader", "--read", folder({ "notes.txt": "a note" }));
for (const path of ["notes.txt", "/etc/hostname"]) await caller.call("file_read", { path });
await device.stop();
const [file] = filesOf(device);
const [whole, records] = [fs.readFileSync(file, "utf8"), readRecords(file)];
const heads = new Map([["head", readHead(headOf(device))]]);
const linesOf = (text) => text.split("\n").flatMap((line) => line.trim() || []);

test("a changed journal never verifies, and never stops the verifier or a start", async () => {
  const objects = reshaped(records).filter((all) => all.every((record) => record !== null));
  const texts = fc.oneof(damaged(whole), objects.map(asLines), objects.map(rechained).map(asLines));
  expect((await verifyJournal(dirOf(device), device.jwk, heads)).ok).toBe(true);
  await holds(
    fc.asyncProperty(texts, async (text) => {
      fs.writeFileSync(file, text);
      const { ok, faults } = await verifyJournal(dirOf(device), device.jwk, heads);
      // Blank space around a line is no change, and neither is half a line after the signed end.
      const kept = linesOf(text).slice(0, text.endsWith("\n") ? undefined : records.length);
      expect(ok, JSON.stringify(faults)).toBe(String(kept) === String(linesOf(whole)));
      expect(resume(dirOf(device), headOf(device), [device.jwk.x]).chain.end.seq).toBe(records.length);
    }),
  );
});
