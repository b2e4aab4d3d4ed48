// A serving device, one writable folder, and a caller that holds the file tools.
import fs from "node:fs";
import path from "node:path";
import { expect } from "vitest";
import { Device, folder } from "../rig/index.js";

export const REPLY_BYTES = 12_000;

/** `config` is given the folder. `options` are those of `Device.serve`. */
export async function desk({ files, config, work = folder(files), options } = {}) {
  const device = await (await Device.create(config?.(work))).serve(undefined, options);
  const callerWith = (...flags) => device.caller("--tools", "file_*", "--write", work, ...flags);
  const caller = await callerWith();
  return {
    device,
    work,
    caller,
    callerWith,
    put(name, content) {
      fs.mkdirSync(path.dirname(path.join(work, name)), { recursive: true });
      fs.writeFileSync(path.join(work, name), content);
      return name;
    },
    get: (name, encoding) => fs.readFileSync(path.join(work, name), encoding),
    /** The text of a call that is allowed and fails. */
    async fails(tool, args) {
      const { isError, verdict, text } = await caller.call(tool, args);
      expect([isError, verdict.decision], text).toEqual([true, "allow"]);
      return text;
    },
  };
}

export const latin1 = (text) => Buffer.from(text, "latin1");

/** The ways in which editors save Unicode. */
export const SAVED = {
  "UTF-8": (text) => Buffer.from(text),
  "UTF-8 with a mark": (text) => Buffer.from(`\uFEFF${text}`),
  "UTF-16LE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  "UTF-16BE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
};

export const numbered = (count, line = (number) => `line ${number}`) =>
  Array.from({ length: count }, (_, index) => `${line(index + 1)}\n`).join("");
