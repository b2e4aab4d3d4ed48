// @module-tag slow
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder } from "../../rig/index.js";
import { enrol, okOn, on, PASSPHRASE } from "../../rig/operator.js";

const work = folder();
const gateway = await Device.serving();
const laptop = await enrol(gateway, { flags: ["--operator", "--role", "reader", "--read", work] });
const kidOf = async (name) => (await gateway.json("peer", "list")).find((peer) => peer.name === name).kid;

test("an action is the local one, journaled with the key that asked and its signature", async () => {
  expect(await okOn(laptop, "gateway", "grant", "laptop", "--add", "--hosts", "a.example")).toContain("a.example");
  const signer = { by: "laptop-approver", keys: await kidOf("laptop-approver") };
  expect((await gateway.journal("--caller", "laptop-approver")).slice(-2)).toMatchObject([
    { action: "request", ...signer, proof: { base: expect.stringContaining("/operator/grant") } },
    { action: "grant", ...signer, detail: { name: "laptop" } },
  ]);
  expect((await gateway.json("journal", "verify")).signatures).toBeGreaterThan(0);
});

test("the passphrase is not taken from a pipe", async () => {
  const piped = await laptop.run(["--on", "gateway", "roster"], { input: `${PASSPHRASE}\n` });
  expect([piped.code, piped.stderr]).toEqual([2, expect.stringContaining("at a terminal")]);
});

test("a command for this machine refuses --on, and so does a relative path", async () => {
  for (const args of [["init"], ["serve"], ["call", "gateway", "whoami"], ["grant", "laptop", "--read", "src"]])
    expect(await on(laptop, "gateway", ...args)).toMatchObject({
      code: 2,
      asked: 0,
      stderr: expect.stringContaining("--on"),
    });
});

test("a path from ~ is in the home folder of the device's user", async () => {
  fs.mkdirSync(`${gateway.env.HOME}/logs`);
  expect(await okOn(laptop, "gateway", "grant", "laptop", "--add", "--read", "~/logs")).toContain(gateway.env.HOME);
});

test("the device's key can be rotated, and the operator stays one", async () => {
  await okOn(laptop, "gateway", "key", "rotate");
  expect(await okOn(laptop, "gateway", "peer", "list")).toContain("laptop-approver");
});

test("a list runs on each device with one passphrase, groups equal answers and names what failed", async () => {
  const [pi, off] = await Promise.all([Device.serving(), Device.serving()]);
  for (const [name, device] of Object.entries({ pi, off })) await enrol(device, { laptop, name });
  await off.stop();
  expect(await on(laptop, "gateway,pi", "switch", "on", "all")).toMatchObject({
    ...{ code: 0, asked: 1 },
    stdout: "== gateway,pi ==\nall is on.\n",
  });
  const check = await on(laptop, "@all", "check", "laptop", "whoami", "--json");
  expect(JSON.parse(check.stdout)).toMatchObject([
    { device: "gateway", status: "ok", result: { decision: "allow" } },
    { device: "off", status: "offline", error: { code: "peer_unreachable" } },
    { device: "pi", status: "failed", result: { decision: "deny" } },
  ]);
  expect([check.code, check.stderr]).toEqual([1, expect.stringContaining("Failed: pi Offline: off")]);
});
