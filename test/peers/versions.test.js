import fs from "node:fs";
import { expect, test } from "vitest";
import { devicesWith } from "../client/many/rig.js";
import { BUNDLE, Device, folder } from "../rig/index.js";

const { laptop, call } = await devicesWith({ a: {} }, "--clearance", "confidential");

/** Pairs the laptop with a device whose bundle has one piece of text replaced. */
async function pairWith(name, old, replacement) {
  const bundle = `${folder({ "postern.mjs": fs.readFileSync(BUNDLE, "utf8").replace(old, replacement) })}/postern.mjs`;
  const device = await Device.create();
  await device.serve({}, { ownProcess: true, wrapper: ["sh", "-c", `shift; exec "$0" "${bundle}" "$@"`] });
  await Promise.all([device.pin("laptop", laptop.jwk), laptop.pin(name, device.jwk, "--url", device.url)]);
  await device.ok("grant", "laptop", "--role", "coder", "--write", folder({ "a.txt": "a" }));
  return device;
}

const calls = async (device) => (await device.journal()).filter(({ kind }) => kind === "call").length;

test("a device that no longer works with this version says to upgrade this machine", async () => {
  const device = await pairWith("new", /(entries\(\{\s*protocol:\s*[\w$]+,\s*min:\s*)[\w$]+/, "$1 99");
  const stderr = expect.stringContaining("Upgrade postern on this machine.");
  expect(await call("new", "whoami")).toMatchObject({ code: 3, stderr });
  expect(await calls(device)).toBe(0);
});

test("a device of the first release works, until a taint would have to cross", async () => {
  const device = await pairWith("old", '{"postern-version":', '{"x-unknown":');
  expect((await call("old", "whoami")).code).toBe(0);
  const refused = {
    code: 3,
    stderr: expect.stringContaining("too old for a taint to cross to or from it. Upgrade old."),
  };
  expect(await laptop.run(["cp", "old:a.txt", "a:"])).toMatchObject(refused);
  await call("a", "file_read", { path: "private/q3.csv" });
  expect(await call("old", "whoami")).toMatchObject(refused);
  expect(await calls(device)).toBe(1);
});
