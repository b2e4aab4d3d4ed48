// A device with one writable folder, and a laptop that reaches it as `gateway` over a cable.
import crypto from "node:crypto";
import fs from "node:fs";
import { expect } from "vitest";
import { cableTo } from "../../rig/cable.js";
import { Device, folder, peerFile } from "../../rig/index.js";

export const MB = 1_000_000;
export const noise = (bytes) => crypto.randomBytes(bytes);
export const sha256 = (bytes) => crypto.hash("sha256", bytes);
export const draftsIn = (dir) => fs.readdirSync(dir, { recursive: true }).filter((name) => name.endsWith(".draft"));
export const expectBytes = (file, bytes) => expect(sha256(fs.readFileSync(file)), file).toBe(sha256(bytes));

/** `config` is given the folder. `options` are those of `Device.serve`. */
export async function copyRig({ flags = [], files, config, work = folder(files), options } = {}) {
  const device = await (await Device.create(config?.(work))).serve(undefined, options);
  const [laptop, cable, here] = [await Device.create(), await cableTo(device), folder()];
  await Promise.all([device.pin("laptop", laptop.jwk), laptop.pin("gateway", device.jwk, "--url", cable.url)]);
  if (cable.url.startsWith("https")) peerFile(laptop, "gateway", { tls: "pinned" });
  const grant = (...more) => device.ok("grant", "laptop", "--role", "coder", "--write", work, ...more);
  await grant(...flags);
  const cp = (...args) => laptop.run(["cp", ...args], { cwd: here });
  return {
    ...{ device, laptop, cable, work, here, grant, cp },
    async copies(...args) {
      const { code, stdout, stderr } = await cp(...args);
      expect(code, stderr).toBe(0);
      return stdout;
    },
    /** What a copy that ends with this code says. */
    async fails(code, ...args) {
      const ended = await cp(...args);
      expect(ended.code, ended.stderr).toBe(code);
      return ended.stderr;
    },
    /** Starts a copy, does something when half of 8 MB has passed, and lets it go on. */
    async midway(args, act) {
      const held = cable.holdAfter(4 * MB);
      const copying = cp(...args);
      await Promise.race([held, copying.then(({ stderr }) => Promise.reject(new Error(`It ended early: ${stderr}`)))]);
      await act(copying);
      cable.mend();
      return copying;
    },
  };
}

/** Links in `dir` that the system follows to `target`, and a resolver may not: a long chain, and names that are not UTF-8. */
export function oddLinks(dir, target) {
  for (let link = 0; link <= 40; link++) fs.symlinkSync(link < 40 ? `chain${link + 1}` : target, `${dir}/chain${link}`);
  fs.symlinkSync(target, Buffer.concat([Buffer.from(`${dir}/`), Buffer.of(0xff)]));
  fs.symlinkSync(Buffer.of(0xff), `${dir}/bytes`);
  fs.symlinkSync("bytes", `${dir}/\ufffd`);
}
