import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, page } from "../rig/index.js";

const work = folder({ "notes.txt": "plain", "customers/q3.csv": "a customer row" });
const site = await page("a vendor page");
const device = await Device.spawned({ labels: [{ path: `${work}/customers/**`, level: "confidential" }] });
const cleared = () =>
  device.caller(
    "--role",
    "coder",
    "--write",
    work,
    "--hosts",
    site.host,
    "--clearance",
    "confidential",
    "--mode",
    "auto",
  );
const fetchAs = (caller) => caller.call("web_fetch", { url: site.url });
const taint = (caller) => caller.call("file_read", { path: "customers/q3.csv" });

test("a confidential read closes that caller's network, across a crash, until it is reset", {
  tags: "slow",
}, async () => {
  const [caller, other] = [await cleared(), await cleared()];
  const { verdict } = await taint(caller);
  await device.stop("SIGKILL");
  await device.serve();
  const denied = await fetchAs(caller);
  expectDenied(denied, "posture", "network_closed");
  expect(denied.text).toContain(`q3.csv (confidential) in call ${verdict.id}`);
  expect((await fetchAs(other)).text).toContain("a vendor page");
  expect(await device.ok("posture", "reset", caller.name)).toContain("customers/q3.csv");
  expect((await fetchAs(caller)).text).toContain("a vendor page");
});

test("a tainted caller writes only where the label covers what it has read", async () => {
  const caller = await cleared();
  await taint(caller);
  const denied = await caller.call("file_write", { path: "copy.txt", content: "a customer row" });
  expectDenied(denied, "posture", "write_down");
  expect(denied.text).toContain(`You may still write in ${work}/customers/**`);
  await caller.ok("file_write", { path: "customers/summary.txt", content: "a customer row" });
});

test("if the taint cannot be saved the data is withheld, and a damaged posture counts as tainted", async () => {
  const caller = await cleared();
  await caller.ok("file_read", { path: "notes.txt" });
  const file = `${device.home}/state/posture/${caller.jwk.kid}.json`;
  fs.rmSync(file);
  fs.mkdirSync(file);
  for (const _ of ["first", "again"]) expect((await taint(caller)).text).toMatch(/cannot be saved/);
  await device.stop();
  fs.rmdirSync(file);
  fs.writeFileSync(file, "{ torn");
  await device.serve();
  expectDenied(await fetchAs(caller), "posture");
});
