// Other versions of postern, made from the bundle, and devices that run in real processes.
import fs from "node:fs";
import { afterAll } from "vitest";
import { homeAt } from "../../../src/home/home.ts";
import { askService, connectToService } from "../../../src/home/lock.ts";
import { VERSION } from "../../../src/protocol/version.ts";
import { isLinked } from "../../rig/fleet.js";
import { BUNDLE, Device, folder, until } from "../../rig/index.js";

export const fileWith = (text) => `${folder({ "postern.mjs": text })}/postern.mjs`;

/** The bundle as another version. `first` is code that runs ahead of its `serve`, and `patch` changes its text. */
export function bundleOf(version, { first = "", patch = (text) => text } = {}) {
  const text = fs.readFileSync(BUNDLE, "utf8").replace(/^#!.*/, `if (process.argv.includes("serve")) { ${first} }`);
  return fileWith(patch(text.replace(`version:"${VERSION}"`, `version:"${version}"`)));
}

export async function spawnedDevice(invitation, name) {
  const device = await Device.spawned();
  // If it were killed, its child would still be writing to the home while that is removed.
  afterAll(() => device.process.exitCode === null && device.process.signalCode === null && device.stop());
  await device.ok("join", invitation, "--name", name);
  await until(() => isLinked(device));
  return device;
}

/** An action over the control socket. Undefined while nothing serves. */
export async function askOn(device, action, input = {}) {
  const socket = await connectToService(homeAt(device.home));
  return socket && askService(socket, action, input, () => {});
}

export const versionOf = async (device) => (await askOn(device, "upgradeStatus")).version;
