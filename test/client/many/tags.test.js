import { expect, test } from "vitest";
import { fleetDevice, newFleet, okFleet } from "../../rig/fleet.js";
import { expectDenied, folder } from "../../rig/index.js";
import { okOn } from "../../rig/operator.js";
import { editorOn } from "./rig.js";

test("an entry for a tag follows the fleet, and one reset from the laptop reopens all", async () => {
  const { laptop } = await newFleet();
  const work = folder({ "private/q3.csv": "figures\n" });
  const { invitation } = await okFleet(laptop, "invite", "--tags", "lab", "--uses", "2");
  await fleetDevice(invitation, "a", { config: { labels: [{ path: `${work}/private/**`, level: "confidential" }] } });
  await okFleet(
    laptop,
    "grant",
    "ann",
    "--to",
    "@lab",
    "--role",
    "coder",
    "--write",
    work,
    "--clearance",
    "confidential",
  );
  const editor = await editorOn(laptop, "@lab");
  expect(editor.client.getInstructions()).toContain("Devices (1): a. Tags: @lab.");

  await fleetDevice(invitation, "b");
  await laptop.ok("fleet", "status");
  const write = (device) => editor.call("file_write", { path: `${Math.random()}.txt`, content: "x", device });
  expect((await write("@lab")).text).toMatch(/^2 of 2 succeeded/);
  await editor.call("file_read", { path: "private/q3.csv", device: "a" });
  const denied = await write("b");
  expectDenied(denied, "posture", "write_down");
  expect(denied.text).toContain("postern --on a posture reset ann && postern --on b posture reset ann");
  await okOn(laptop, "@all", "posture", "reset", "ann");
  expect((await write("@lab")).text).toMatch(/^2 of 2 succeeded/);

  await okFleet(laptop, "remove", "b");
  expect((await write("b")).text).toContain("not one of this server's devices");
});
