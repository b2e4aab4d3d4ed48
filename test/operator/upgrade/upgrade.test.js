// One fleet of real processes, which are reached only through their hub, from version to version.
import fs from "node:fs";
import { expect, test } from "vitest";
import { wavesOf } from "../../../src/cli/upgrade.ts";
import { VERSION } from "../../../src/protocol/version.ts";
import { colleague, fleet, isLinked, newFleet, okFleet } from "../../rig/fleet.js";
import { folder, until } from "../../rig/index.js";
import { on } from "../../rig/operator.js";
import { bundleOf, fileWith, spawnedDevice, versionOf } from "./rig.js";

const { laptop } = await newFleet();
const { invitation } = await okFleet(laptop, "invite", "--tags", "lab", "--uses", "2");
const [a, b] = await Promise.all(["a", "b"].map((name) => spawnedDevice(invitation, name)));
await okFleet(laptop, "grant", "ann", "--to", "@lab", "--role", "coder", "--write", folder(), "--mode", "auto");

const upgrade = (...args) => fleet(laptop, "upgrade", ...args);
const bundlesOf = (device) => fs.readdirSync(`${device.home}/upgrades`).filter((name) => name.endsWith(".mjs"));

test.each([
  ["is no program", () => fileWith("not a bundle ("), /does not start as postern on Node .*SyntaxError/],
  [
    "ends at its start",
    () => bundleOf("9.0.0", { first: 'console.error("no luck"); process.exit(7)' }),
    /9.0.0 ended with exit code 7. Its log ends: no luck/,
  ],
  [
    "serves no tools",
    () => bundleOf("9.0.0", { patch: (text) => text.replace('.all("/mcp"', '.all("/gone"') }),
    /9.0.0 is not healthy. It no longer lists its tools/,
  ],
])("a bundle that %s halts at the first device, which keeps its version", async (_, make, why) => {
  const [before, starts] = [await versionOf(a), b.log];
  const { code, stdout } = await upgrade(make());
  expect(stdout).toMatch(why);
  expect([code, stdout]).toEqual([
    1,
    expect.stringContaining("0 of 2 run this bundle.\nFailed: a\nHalted before: b\n"),
  ]);
  expect([await versionOf(a), b.log]).toEqual([before, starts]);
  await laptop.ok("call", "a", "shell_exec", '{"command":"true"}');
});

test("a good bundle reaches all, lasts through a restart, and goes on with those that were offline", async () => {
  const [first, second] = [bundleOf("7.0.0"), bundleOf("8.0.0")];
  await b.stop();
  const partly = await upgrade(first, "--to", "@lab");
  expect(partly).toMatchObject({ code: 1, asked: 1 });
  expect(partly.stdout).toContain(`== a ==\nUpgraded from ${VERSION} to 7.0.0.\n1 of 2 run this bundle.\nOffline: b\n`);
  await b.serve();
  await until(() => isLinked(b));
  expect(await okFleet(laptop, "upgrade", first)).toEqual([
    { device: "a", status: "ok", result: "Runs this bundle already (7.0.0)." },
    { device: "b", status: "ok", result: `Upgraded from ${VERSION} to 7.0.0.` },
  ]);
  expect((await laptop.json("fleet", "status")).devices.map(({ version }) => version)).toEqual(["7.0.0", "7.0.0"]);
  expect(await a.journal()).toContainEqual(expect.objectContaining({ action: "upgrade", by: "ann-approver" }));
  await laptop.ok("call", "@lab", "shell_exec", '{"command":"true"}');

  // This time the version that is replaced is itself a child.
  await okFleet(laptop, "upgrade", second, "--to", "a");
  expect(bundlesOf(a)).toHaveLength(1);
  expect(await a.stop()).toBe(0);
  await a.serve();
  expect(await versionOf(a)).toBe("8.0.0");
  await a.ok("journal", "verify");
  expect(await a.ok("status")).toContain(`version ${VERSION}. The service's came with a fleet upgrade.`);
  expect((await on(laptop, "a", "status")).stdout).toContain(`This command is version ${VERSION}.\n`);

  await a.stop();
  fs.appendFileSync(`${a.home}/upgrades/${bundlesOf(a)[0]}`, "damage");
  await a.serve();
  expect([await versionOf(a), a.log]).toEqual([VERSION, expect.stringContaining("8.0.0 is damaged")]);
  await until(() => isLinked(a));
});

test("only an operator upgrades, with a file and a time that fit", async () => {
  const [alice, file] = [await colleague(laptop, "alice"), fileWith("")];
  expect(await fleet(alice, "upgrade", file)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("Only an operator"),
  });
  expect((await laptop.run(["fleet", "upgrade", file])).stderr).toContain("terminal");
  for (const [args, why] of [
    [[`${file}.not`], "There is no file"],
    [[file, "--wait", "1s"], "from 10s to 1h"],
    [[file, "--to", "@lav"], "Did you mean @lab?"],
  ])
    expect(await upgrade(...args)).toMatchObject({ code: 2, asked: 0, stderr: expect.stringContaining(why) });
});

test("waves grow from one device, and hubs go last and alone", () => {
  const devices = Array.from({ length: 200 }, (_, index) => `d${index}`);
  const waves = wavesOf(["hub1", "hub2", ...devices], (name) => name.startsWith("hub"));
  expect(waves.map((wave) => wave.length)).toEqual([1, 4, 16, 64, 64, 51, 1, 1]);
  expect(waves.flat()).toEqual([...devices, "hub1", "hub2"]);
});
