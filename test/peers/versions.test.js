import fs from "node:fs";
import { expect, test } from "vitest";
import { devicesWith } from "../client/many/rig.js";
import { fleetDevice, newFleet, okFleet } from "../rig/fleet.js";
import { BUNDLE, Device, folder } from "../rig/index.js";

const { laptop, call } = await devicesWith({ a: {} }, "--clearance", "confidential");

const TOO_NEW = [/(entries\(\{\s*protocol:\s*[\w$]+,\s*min:\s*)[\w$]+/, "$1 99"];

/** Serves from a bundle that has one piece of text replaced. */
function servePatched(device, old, replacement) {
  const bundle = `${folder({ "postern.mjs": fs.readFileSync(BUNDLE, "utf8").replace(old, replacement) })}/postern.mjs`;
  return device.serve({}, { ownProcess: true, wrapper: ["sh", "-c", `shift; exec "$0" "${bundle}" "$@"`] });
}

async function pairWith(name, ...patch) {
  const device = await Device.create();
  await servePatched(device, ...patch);
  await Promise.all([device.pin("laptop", laptop.jwk), laptop.pin(name, device.jwk, "--url", device.url)]);
  await device.ok("grant", "laptop", "--role", "coder", "--write", folder({ "a.txt": "a" }));
  return device;
}

const calls = async (device) => (await device.journal()).filter(({ kind }) => kind === "call").length;

test("a device that no longer works with this version says to upgrade this machine", async () => {
  const device = await pairWith("new", ...TOO_NEW);
  const stderr = expect.stringContaining("Upgrade postern on this machine.");
  expect(await call("new", "whoami")).toMatchObject({ code: 3, stderr });
  expect(await calls(device)).toBe(0);
});

test("the version is also checked when a device's first answer is that it lacks the fleet's log", async () => {
  const { hub, laptop: ann } = await newFleet();
  const device = await fleetDevice((await okFleet(ann, "invite")).invitation, "edge", { direct: true });
  await okFleet(ann, "grant", "ann", "--to", "@all", "--role", "reader", "--read", folder());
  await device.stop();
  await okFleet(ann, "invite");
  await hub.stop();
  await servePatched(device, ...TOO_NEW);
  const stderr = expect.stringContaining("Upgrade postern on this machine.");
  expect(await ann.run(["call", "edge", "whoami"])).toMatchObject({ code: 3, stderr });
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
