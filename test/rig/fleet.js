// A fleet on loopback, driven in the test's process.
import { expect } from "vitest";
import { Device } from "./device.js";
import { enrol, withPassphrase } from "./operator.js";
import { fresh } from "./pairing.js";
import { until } from "./scratch.js";

/** Runs `postern fleet ARGS` with a test at the keyboard. */
export const fleet = (laptop, ...args) => withPassphrase(laptop, "fleet", ...args).ended;

/** The JSON of a `fleet` command that must succeed. */
export async function okFleet(laptop, ...args) {
  const { code, stdout, stderr } = await fleet(laptop, ...args, "--json");
  expect(code, `fleet ${args.join(" ")}: ${stderr}${stdout}`).toBe(0);
  return JSON.parse(stdout);
}

/** A hub, and a laptop whose owner `ann` has made a fleet on it. `flags` are those of the hub's invitation. */
export async function newFleet(flags = ["--operator"]) {
  const hub = await Device.serving();
  const laptop = await enrol(hub, { name: "hub", flags });
  const { recovery } = await okFleet(laptop, "create", "plant", "--hub", "hub", "--as", "ann");
  return { hub, laptop, recovery };
}

export const isLinked = async (device) => (await device.json("status")).hubs.some(({ state }) => state === "up");

/** A serving device that has joined. A `direct` one can be reached without the hub too. */
export async function fleetDevice(invitation, name, { config = {}, direct = false } = {}) {
  const device = await Device.serving(config);
  if (direct) device.configure({ ...config, publicUrl: device.url });
  await device.ok("join", invitation, "--name", name);
  await until(() => isLinked(device));
  return device;
}

/** The laptop of a person who has been added and has joined. */
export async function colleague(laptop, name, ...flags) {
  const other = fresh();
  const { invitation } = await okFleet(laptop, "add", name, ...flags);
  const { code, stdout, stderr } = await withPassphrase(other, "join", invitation).ended;
  expect(code, stderr).toBe(0);
  expect(stdout + stderr).not.toContain("has lost entries");
  return other;
}
