// The console for several devices: a hub, three devices that are reached only through it, and an operator's laptop.
import fs from "node:fs";
import { afterEach, expect, test } from "vitest";
import { bundleOf, fileWith, spawnedDevice } from "../operator/upgrade/rig.js";
import { colleague, fleet, fleetDevice, newFleet, okFleet } from "../rig/fleet.js";
import { Device, folder, until } from "../rig/index.js";
import { enrol, on, withPassphrase } from "../rig/operator.js";
import { choose, fill, follow, looksRight, openBrowser, press, sees, visit } from "./browser.js";
import { bearer, send } from "./session.js";

const app = folder({ "a.txt": "one\n" });
const [{ laptop }, context] = await Promise.all([newFleet(), openBrowser()]);
const invite = async (tags) => (await okFleet(laptop, "invite", "--tags", tags, "--uses", "3")).invitation;
const [lab, gpu] = [await invite("lab,pi"), await invite("gpu")];
const [one, two, jetson] = await Promise.all([
  fleetDevice(lab, "pi-1"),
  fleetDevice(lab, "pi-2"),
  spawnedDevice(gpu, "jetson"),
]);
const alice = await colleague(laptop, "alice");
await okFleet(laptop, "grant", "alice", "--to", "@all", "--role", "coder", "--write", app);

const page = await context.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
afterEach(() => expect(faults.splice(0)).toEqual([]));

async function open(machine, target) {
  const serving = withPassphrase(machine, "--on", target, "console");
  await serving.shows("served from this machine");
  await page.goto(serving.stdout.split("\n")[0]);
  return serving;
}

async function act(action, input) {
  const session = bearer(await page.evaluate("sessionStorage.session"));
  return JSON.parse((await send(`${new URL(page.url()).origin}/do/${action}`, session, JSON.stringify(input))).text);
}

const serving = await open(laptop, "@all");
const rows = page.getByRole("list", { name: "Devices" }).getByRole("listitem");
const row = (name) => rows.filter({ has: page.getByRole("link", { name, exact: true }) });
const offOn = async (device) => (await device.json("roster")).off;

test("each device shows its tags, contact, version and log, and filters survive a reload", async () => {
  await sees(page, /^3 of 3 connected. 3 confirmed at entry \d+/);
  expect(await row("pi-1").innerText()).toMatch(/lab\s+pi\s+Connected\s+\d+\.\d+\.\d+\s+Newest log/);
  await sees(page.getByRole("list", { name: "Hubs" }), "Newest log");
  await looksRight(page, "fleet-devices");
  await choose(page, "Tag", "lab");
  await fill(page, "Name", "-2");
  await page.reload();
  await row("pi-2").waitFor();
  expect(await rows.count()).toBe(1);
  expect(serving.asked).toBe(1);
});

test("calls that wait on any device are in one list, and an offline device is named", async () => {
  await visit(page, "Approvals");
  const ask = async (device, content) => {
    const caller = await device.caller("--role", "coder", "--write", folder(), "--mode", "ask");
    return () => caller.call("file_write", { path: "b.txt", content });
  };
  const card = (name) => page.getByRole("article", { name: `file_write on ${name}` });
  const calls = (await Promise.all([ask(one, "first\n"), ask(jetson, "second\n")])).map((call) => call());
  await sees(card("pi-1"), "+first");
  await sees(card("jetson"), "+second");
  await two.stop();
  await sees(page, "Not connected, so calls may wait there unseen: pi-2");
  expect(await page.title()).toMatch(/^\(2\) /);
  await looksRight(page, "fleet-approvals");
  await press(card("pi-1"), "Approve");
  await sees(page, "On pi-1: Approved");
  await press(card("jetson"), "Deny");
  await sees(page, "No call is waiting on the connected devices");
  expect((await Promise.all(calls)).map(({ verdict }) => verdict.decision)).toEqual(["allow", "deny"]);
});

test("a device that will not show its calls hides no other's, and its text is no command", async () => {
  await visit(page, "Approvals");
  const ask = async (device, path) =>
    (await device.caller("--role", "coder", "--write", folder(), "--mode", "ask")).call("file_write", {
      path,
      content: "x",
    });
  const held = [];
  await page.route("**/do/approvalShow?on=pi-1", (route) => held.push(route));
  await page.route("**/do/approvalShow?on=jetson", async (route) =>
    route.fulfill({ json: { ...(await (await route.fetch()).json()), id: "1; postern fleet add eve" } }),
  );
  await page.route("**/do/answer?on=jetson", (route) => route.abort());
  const calls = ["a", "b", "c", "d"].map((path) => ask(one, path));
  await until(async () => held.length > 0 && (await page.title()).startsWith("(4) "));
  calls.push(ask(jetson, "e"));
  await press(page.getByRole("article", { name: "file_write on jetson" }), "Deny");
  await sees(page, "run: postern --on jetson deny '1; postern fleet add eve'");
  await press(page, "Dismiss");
  await Promise.all(held.map((route) => route.abort().catch(() => {})));
  await page.unrouteAll({ behavior: "ignoreErrors" });
  for (const device of [one, jetson]) for (const { id } of await device.json("approvals")) await device.ok("deny", id);
  await Promise.all(calls);
});

test("a laptop is removed everywhere, with who has confirmed, and not if the fleet has changed", async () => {
  await visit(page, "People");
  await press(page, "Remove everywhere");
  const { seq } = (await act("fleetView", {})).fleet;
  await okFleet(laptop, "tag", "jetson", "--tags", "gpu,cam");
  await page.getByRole("button", { name: "Yes, remove everywhere" }).waitFor({ state: "detached" });
  expect((await act("fleetRemove", { name: "alice", seen: seq })).code).toBe("fleet_changed");
  expect((await act("fleetRemove", { name: "pi-1", seen: seq + 1 })).detail).toContain("No person");
  await alice.ok("call", "pi-1", "whoami");
  await press(page, "Remove everywhere");
  await looksRight(page, "fleet-people");
  await press(page, "Yes, remove everywhere");
  await sees(page, "Removed alice: 2 of 3 devices confirmed.");
  await sees(page, "Not confirmed by pi-2.");
  expect((await alice.run(["call", "pi-1", "whoami"])).code).not.toBe(0);
  await looksRight(page, "fleet-removed");
  await visit(page, "Devices");
  await choose(page, "State", "behind");
  await sees(row("pi-2"), `Behind, at entry ${seq}`);
  await sees(row("pi-2"), "Offline");
});

test("Stop names the devices that did not confirm it, and Resume undoes only the stop that was seen", async () => {
  await visit(page, "Devices");
  await press(page, "Stop all devices");
  await sees(page, "Stopped 2 of 3 devices. Not confirmed: pi-2. To try again, run: postern --on pi-2 switch off all");
  await sees(page, "every call is denied: jetson, pi-1");
  expect([await offOn(one), await offOn(jetson)]).toEqual([["all"], ["all"]]);
  await looksRight(page, "fleet-stopped");
  expect((await act("fleetResume", { seen: { "pi-1": "older" } })).missed).toMatchObject([{ code: "switch_changed" }]);
  await press(page, "Resume");
  await press(page, "Yes, resume");
  await sees(page, "Resumed 2 devices.");
  expect([await offOn(one), await offOn(jetson)]).toEqual([[], []]);
});

test("a device that comes back confirms the removal, and one that enrols is listed", async () => {
  await two.serve();
  await visit(page, "People");
  await sees(page, "3 of 3 devices confirmed");
  await fleetDevice(lab, "pi-3");
  await visit(page, "Devices");
  await press(page, "Check now");
  await sees(page, /^4 of 4 connected. 4 confirmed/);
});

test("a device's own screens are a click away, and act on it alone", async () => {
  await follow(page, "pi-1");
  await sees(page, /ann-approver switched everything on, in the console/);
  await looksRight(page, "fleet-device");
  await visit(page, "Peers");
  const operator = await page.getByRole("article", { name: "ann-approver" }).innerText();
  expect(operator).toMatch(/^ann-approver\s+Operator/);
  expect(operator).not.toMatch(/Last contact|Never used/);
  for (const command of ["status", "roster"]) expect(await one.ok(command)).toMatch(/ann-approver +(on +)?operator/);
  await press(page, "Stop everything");
  await sees(page, "Everything is stopped");
  expect([await offOn(one), await offOn(two)]).toEqual([["all"], []]);
  await press(page, "Resume");
  await page.getByRole("button", { name: "Stop everything" }).waitFor();
  expect((await act("status?on=hub", {})).detail).toContain('not opened for a device named "hub"');
  expect((await act("secretList?on=pi-1", {})).code).toBe("not_found");
  await one.stop();
  await sees(page, "this may be out of date");
  await press(page, "Stop everything");
  await sees(page, /Not confirmed.*postern --on pi-1 switch off all/);
  await follow(page, "All devices");
  await sees(row("pi-1"), "Offline");
});

test("an upgrade from a terminal shows as it goes, and so does one that is given up", async () => {
  const section = page.getByRole("region", { name: "Upgrade" });
  await fleet(laptop, "upgrade", fileWith("not a bundle ("), "--to", "jetson");
  await sees(section, "Gave its last upgrade up: jetson");
  await sees(row("jetson"), "does not start as postern");
  // It waits for the test before it serves, so that the page can be seen meanwhile.
  const go = `${folder()}/go`;
  const first = `while (!process.getBuiltinModule("fs").existsSync(${JSON.stringify(go)})) await new Promise((next) => setTimeout(next, 100));`;
  const upgrading = fleet(laptop, "upgrade", bundleOf("7.0.0", { first }), "--to", "jetson", "--wait", "3m");
  await sees(section, "Restarting: jetson");
  await sees(section, "0 of 4 run 7.0.0");
  await looksRight(page, "fleet-upgrade");
  fs.writeFileSync(go, "");
  expect((await upgrading).code).toBe(0);
  await sees(section, "1 of 4 run 7.0.0");
  await sees(section, "Versions");
  await press(page, "Shut the console");
  await sees(page, "Open it again with: postern --on @all console");
  expect((await serving.ended).code).toBe(0);
});

test("a thousand devices with no fleet are paged and named in brief, and one that hangs blocks nothing", async () => {
  const [gateway, gone] = await Promise.all([Device.spawned(), Device.serving()]);
  const machine = await enrol(gone, { laptop: await enrol(gateway), name: "gone" });
  await gone.stop();
  const pin = JSON.parse(fs.readFileSync(`${machine.home}/config/peers/gone.json`, "utf8"));
  const addPin = (name) =>
    fs.writeFileSync(`${machine.home}/config/peers/${name}.json`, JSON.stringify({ ...pin, name }));
  for (let index = 0; index < 998; index++) addPin(`n${index}`);
  const many = await open(machine, "@all");
  await sees(page, "1 of 1,000 connected.");
  await press(page, "Next");
  await sees(page, "Page 2 of 20");
  expect(await rows.count()).toBe(50);
  await choose(page, "State", "connected");
  await until(async () => (await rows.count()) === 1);
  expect(await row("gateway").innerText()).not.toContain("log");
  await visit(page, "Approvals");
  await sees(page, /unseen: gone, n0, .* and 989 more$/);
  await visit(page, "People");
  await sees(page, "No fleet is known here");

  // The reads of a device that hangs must leave the browser a connection.
  await visit(page, "Devices");
  gateway.process.kill("SIGSTOP");
  try {
    await follow(page, "gateway");
    await press(page, "Shut the console");
    await sees(page, "You have shut it");
  } finally {
    gateway.process.kill("SIGCONT");
  }
  expect((await many.ended).code).toBe(0);
  for (let index = 998; index < 1023; index++) addPin(`n${index}`);
  expect((await on(machine, "@all", "console")).stderr).toContain("follows at most 1024");
});
