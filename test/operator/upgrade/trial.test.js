// What a device does with a release by itself, with no `fleet upgrade` to follow it.
import crypto from "node:crypto";
import fs from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { lockedApproverKey, unlock } from "../../../src/home/approver.ts";
import { homeAt, loadIdentity } from "../../../src/home/home.ts";
import { connectToService } from "../../../src/home/lock.ts";
import { signRelease } from "../../../src/protocol/release.ts";
import { VERSION } from "../../../src/protocol/version.ts";
import { newFleet, okFleet } from "../../rig/fleet.js";
import { keyPair, until } from "../../rig/index.js";
import { PASSPHRASE } from "../../rig/operator.js";
import { askOn, bundleOf, fileWith, spawnedDevice, versionOf } from "./rig.js";

const { laptop } = await newFleet();
const device = await spawnedDevice((await okFleet(laptop, "invite")).invitation, "pi");
const operator = unlock(lockedApproverKey(homeAt(laptop.home)), PASSPHRASE);
const { id } = await laptop.json("fleet", "status");

const ask = (...action) => askOn(device, ...action);

const atStage = (stage) =>
  until(async () => {
    const status = await ask("upgradeStatus").catch(() => undefined);
    return status?.stage === stage && status;
  }, 90_000);

async function offerOf(file, changes = {}, signer = operator) {
  const bytes = fs.readFileSync(file);
  const serial = (await atStage("settled")).serial + 1;
  const body = { fleet: id, target: device.jwk.x, sha256: crypto.hash("sha256", bytes), serial, trialMs: 600_000 };
  return { release: signRelease(signer, { ...body, ...changes }), bundle: gzipSync(bytes).toString("base64") };
}

test("a release holds only for its fleet, device, bundle and number, and runs nothing otherwise", async () => {
  const ran = `${fileWith("")}.ran`;
  const file = fileWith(`(await import("node:fs")).appendFileSync(${JSON.stringify(ran)}, "x")`);
  const [good, other] = [await offerOf(file), keyPair().jwk.x];
  const forged = (changes) => ({ ...good, release: { ...good.release, ...changes } });
  for (const [offer, why] of [
    [await offerOf(file, {}, loadIdentity(homeAt(laptop.home))), "not signed by an operator"],
    [forged({ serial: 99 }), "not signed by an operator"],
    [forged({ sha256: "0".repeat(64) }), "not signed by an operator"],
    [await offerOf(file, { fleet: other }), "not in that fleet"],
    [await offerOf(file, { target: other }), "for another device"],
    [await offerOf(file, { sha256: "0".repeat(64) }), "SHA-256 that was signed"],
    [{ ...good, bundle: "AAAA" }, "SHA-256 that was signed"],
  ])
    await expect(ask("upgradeStart", offer)).rejects.toThrow(why);
  expect(fs.existsSync(ran)).toBe(false);
  await expect(ask("upgradeStart", good)).rejects.toThrow("prints no version");
  await expect(ask("upgradeStart", good)).rejects.toThrow("was taken");
  expect(fs.readFileSync(ran, "utf8")).toBe("x");
});

test("a version that hangs is given up in time, with nobody watching", async () => {
  const hangs = bundleOf("9.0.0", { first: "await new Promise(() => setInterval(() => {}, 1000))" });
  const before = await versionOf(device);
  await ask("upgradeStart", await offerOf(hangs, { trialMs: 10_000 }));
  expect(await atStage("settled")).toMatchObject({ version: before, failure: expect.stringContaining("after 10 s") });
});

test("a trial does not outlast a power cut", async () => {
  const before = await versionOf(device);
  const offer = await offerOf(bundleOf("9.0.0"));
  await ask("upgradeStart", offer);
  await atStage("trial");
  await device.stop("SIGKILL");
  await until(async () => !(await connectToService(homeAt(device.home)))?.destroy());
  await device.serve();
  expect(await atStage("settled")).toMatchObject({ version: before, failure: expect.stringContaining("was stopped") });
  await expect(ask("upgradeEnd", { serial: offer.release.serial })).rejects.toThrow("not on trial");
  await expect(ask("upgradeStart", offer)).rejects.toThrow("was taken");
});

test("a newer format is written only once the version has proved healthy", async () => {
  // To the new version, the one before it seems to read only an older format.
  const record = JSON.stringify(`${device.home}/upgrades/upgrades.json`);
  const first = `const fs = await import("node:fs"); fs.writeFileSync(${record}, fs.readFileSync(${record}, "utf8").replace(/"format": \\d+/, '"format": 0'))`;
  const offer = await offerOf(bundleOf("9.1.0", { first }));
  await ask("upgradeStart", offer);
  await atStage("trial");
  await expect(device.pin("new", keyPair().jwk)).rejects.toThrow("cannot change until this version has proved healthy");
  await ask("upgradeEnd", { serial: offer.release.serial });
  await device.pin("new", keyPair().jwk);

  // A postern that is installed by hand afterwards takes the place of the upgrade.
  await device.stop();
  const upgrades = JSON.parse(fs.readFileSync(JSON.parse(record)));
  upgrades.current.replaces = "another";
  fs.writeFileSync(JSON.parse(record), JSON.stringify(upgrades));
  await device.serve();
  expect(await versionOf(device)).toBe(VERSION);
});
