// A fleet among devices that were paired with its people's laptops before, or outside it.
import fs from "node:fs";
import { expect, test } from "vitest";
import { colleague, fleet, fleetDevice, isLinked, newFleet, okFleet } from "../../rig/fleet.js";
import { Device, folder, fresh, invitationOf, peerFile, until } from "../../rig/index.js";
import { enrol, okOn, on, withPassphrase } from "../../rig/operator.js";

const { laptop } = await newFleet();
const work = folder({ "notes.txt": "a note\n", "private/q3.csv": "figures\n" });
const config = { labels: [{ path: `${work}/private/**`, level: "confidential" }] };
const CODER = ["--role", "coder", "--write", work, "--mode", "auto", "--clearance", "confidential"];
const { invitation } = await okFleet(laptop, "invite", "--uses", "2");
const pi = await fleetDevice(invitation, "pi", { config });
// The laptop calls it `old` and is `laptop` there. The fleet calls them `shed` and `ann`.
const old = await Device.serving(config);
await enrol(old, { laptop, name: "old", flags: ["--operator", ...CODER] });
await old.ok("join", invitation, "--name", "shed");
await until(() => isLinked(old));

const call = (from, name, tool, args) => from.run(["call", name, tool, JSON.stringify(args)]);
const write = (from, name) => call(from, name, "file_write", { path: `${name}.txt`, content: "x" });
const peers = async (device) => (await device.json("peer", "list")).map(({ name }) => name);

async function follow({ stdout }) {
  for (const command of /with: (postern .*)/.exec(stdout)[1].split(" && ")) {
    const { code, stderr } = await withPassphrase(laptop, ...command.split(" ").slice(1)).ended;
    expect(code, `${command}: ${stderr}`).toBe(0);
  }
}

test("a grant names the restrictions that it drops, a device's own and an offline device's too", async () => {
  await old.ok("grant", "laptop", ...CODER, "--commands", "ls");
  const grant = async (...flags) => (await fleet(laptop, "grant", "ann", "--to", "@all", ...CODER, ...flags)).stderr;
  expect(await grant("--limits", "memory_mb=512")).toMatch(/Warning: On old: ann: .* drops .*: --commands ls\.\n$/);
  await pi.stop();
  const offline = await grant();
  await pi.serve();
  expect(offline).toMatch(/On old,pi: ann: .* drops .*: --limits memory_mb=512\.\n/);
  await until(() => isLinked(pi));
  expect(await grant()).not.toContain("Warning");
});

test("a person's name in the fleet works on every device, in each command that names a caller", async () => {
  await okFleet(laptop, "grant", "ann", "--to", "@all", ...CODER);
  expect((await write(laptop, "old")).code).toBe(0);
  for (const command of [
    ["posture", "reset", "ann"],
    ["grant", "ann", "--add", "--hosts", "docs.example"],
    ["check", "ann", "whoami"],
    ["switch", "off", "ann"],
    ["switch", "on", "caller:ann"],
  ])
    await okOn(laptop, "@all", ...command);
  expect(peerFile(old, "laptop").grant.powers.hosts).toEqual(["docs.example"]);
  expect(await okOn(laptop, "shed", "changes", "--caller", "ann")).toContain("old.txt");
  await okOn(laptop, "@all", "undo", "--caller", "ann", "--since", "1h");
  expect(fs.existsSync(`${work}/old.txt`)).toBe(false);
  expect(await okOn(laptop, "old", "journal", "--caller", "ann")).toContain("ann (under laptop) file_write");
  expect(await old.ok("journal", "--caller", "ann-approver")).toContain("posture reset");
  expect((await old.run(["peer", "remove", "laptop"])).stderr).toContain("postern fleet remove ann`");
  expect((await old.run(["token", "create", "ann", "--tools", "whoami"])).stderr).toContain("fleet's name for laptop");
});

test.each([
  ["old", "pi"],
  ["pi", "old"],
])("the remedy for a taint from %s works as %s prints it", async (source, other) => {
  await okFleet(laptop, "grant", "ann", "--to", "@all", ...CODER);
  await call(laptop, source, "file_read", { path: "private/q3.csv" });
  await follow(await write(laptop, other));
  expect([(await write(laptop, other)).code, (await write(laptop, source)).code]).toEqual([0, 0]);
});

test("the remedy that a colleague is given works on the operator's laptop", async () => {
  const carol = await colleague(laptop, "carol");
  await okFleet(laptop, "grant", "carol", "--to", "@all", ...CODER);
  await call(carol, "shed", "file_read", { path: "private/q3.csv" });
  await follow(await write(carol, "pi"));
  expect((await write(carol, "pi")).code).toBe(0);
});

test("a name that is another caller's on one device is not guessed at in a command for several", async () => {
  await pi.ok("token", "create", "dave", "--tools", "whoami");
  await colleague(laptop, "dave");
  await okFleet(laptop, "grant", "dave", "--to", "@all", ...CODER);
  const { code, stdout, stderr } = await on(laptop, "@all", "revoke", "dave");
  expect([code, stdout]).toEqual([1, expect.stringContaining("== pi (failed) ==")]);
  await okOn(laptop, "pi", "revoke", /give (dave-\w+) for the fleet's/.exec(stderr)[1]);
  expect((await pi.json("token", "list"))[0].grant).toBeDefined();
});

test("a removal ends a laptop's access however it was let in, also on a device outside the fleet", async () => {
  const bob = await colleague(laptop, "bob", "--operator");
  const [outside, foreign] = [await Device.serving(), await Device.serving()];
  await enrol(outside, { laptop, name: "outside" });
  await enrol(outside, { laptop: bob, name: "outside", as: "bobs", flags: ["--operator", ...CODER] });
  await enrol(foreign, { laptop, name: "foreign", flags: ["--approver"] });

  // A sub-grant from someone who stays, under which bob's key has work running.
  await okFleet(laptop, "grant", "ann", "--to", "@all", ...CODER);
  const files = folder({ key: await bob.ok("id") });
  fs.writeFileSync(`${files}/grant`, await laptop.ok("subgrant", "pi", "--key", `${files}/key`));
  const holder = await Device.create();
  fs.copyFileSync(`${bob.home}/certs/device.key`, `${holder.home}/certs/device.key`);
  await holder.ok("peer", "add", "pi", "--key", `${files}/grant`, "--url", pi.url);
  const running = call(holder, "pi", "shell_exec", { command: "touch begun; sleep 600" });
  await until(() => fs.existsSync(`${work}/begun`));

  await outside.stop();
  const first = await fleet(laptop, "remove", "bob");
  expect(first).toMatchObject({ code: 1, stderr: expect.stringContaining("outside may still admit bob") });
  expect(first.stderr).toContain("You are no operator of foreign.");
  expect((await running).code).not.toBe(0);
  expect((await call(holder, "pi", "whoami", {})).stderr).toContain("its key was removed");

  await outside.serve();
  const again = await fleet(laptop, .../run again: postern fleet (.*)/.exec(first.stderr)[1].split(" "));
  expect(again).toMatchObject({ code: 0, stderr: expect.stringContaining("also removed: bobs, bobs-approver") });
  expect(await peers(outside)).toEqual(["laptop", "laptop-approver"]);

  const paired = await withPassphrase(bob, "join", await invitationOf(pi, "back", "--operator")).ended;
  expect(paired.stderr).toContain("removed from the fleet plant");
  expect((await pi.run(["peer", "add", "back", "--key", `${files}/key`])).stderr).toContain("removed from the fleet");
});

test("a pairing under a key that the log does not know goes with its passphrase key", async () => {
  const erin = await colleague(laptop, "erin", "--operator");
  const second = fresh();
  await second.ok("init");
  fs.copyFileSync(`${erin.home}/certs/approver.json`, `${second.home}/certs/approver.json`);
  const device = await Device.serving();
  await enrol(device, { laptop: second, as: "erins", flags: ["--approver", "--tools", "whoami"] });
  await okFleet(laptop, "remove", "erin");
  await device.ok("join", (await okFleet(laptop, "invite")).invitation);
  expect((await peers(device)).filter((name) => name.startsWith("erin"))).toEqual([]);
});

test("a hub that carries the fleet for a removed laptop goes on until an operator has taken that over", async () => {
  const made = await newFleet(["--role", "carried"]);
  const bob = await colleague(made.laptop, "bob", "--operator");
  await enrol(made.hub, { laptop: bob, name: "hub", as: "bobs" });
  const { code, stderr } = await fleet(bob, "remove", "ann");
  expect(code).toBe(1);
  await okFleet(bob, .../with: postern fleet (hub .*)/.exec(stderr)[1].split(" "));
  expect(await peers(made.hub)).toEqual(["bobs", "bobs-approver"]);
  await okFleet(bob, "remove", "ann");
});

test("an operator who leaves a fleet to another keeps the devices outside it", async () => {
  const [{ laptop: ann }, own] = [await newFleet(), await Device.serving()];
  await colleague(ann, "bob", "--operator");
  await enrol(own, { laptop: ann });
  await okFleet(ann, "remove", "ann");
  expect(await peers(own)).toEqual(["laptop", "laptop-approver"]);
});
