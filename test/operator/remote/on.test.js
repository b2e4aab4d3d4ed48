// @module-tag slow
import fs from "node:fs";
import { expect, test } from "vitest";
import { bearer, isShut, send } from "../../console/session.js";
import { entry, source } from "../../packs/packed.js";
import { Device, folder, invitationOf, until } from "../../rig/index.js";
import { enrol, okOn, on, PASSPHRASE, withPassphrase } from "../../rig/operator.js";
import { UNDER_PTY } from "../../rig/terminal.js";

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

test("what a command shows is the device's, and its advice works from the laptop", async () => {
  expect(JSON.parse(await okOn(laptop, "gateway", "id"))).toEqual(gateway.jwk);
  expect(JSON.parse(await okOn(laptop, "gateway", "status", "--json")).home).toBe(gateway.home);
  expect((await on(laptop, "gateway", "doctor")).stdout).toContain(`${gateway.home}/config/postern.jsonc`);
  expect(await okOn(laptop, "gateway", "label", "add", `${work}/hr`, "--level", "secret")).toContain(`${work}/hr`);
  expect(await gateway.ok("label", "list")).toContain(`${work}/hr`);
  expect(await okOn(laptop, "gateway", "token", "list")).toContain("with: postern --on gateway token create");
  expect((await on(laptop, "gateway", "approvals", "forget", "none")).stderr).toContain(
    "postern --on gateway approvals",
  );
});

test("the journal is listed, verified against a head that the laptop keeps, and followed across a restart", async () => {
  const head = `${folder({ head: await okOn(laptop, "gateway", "journal", "head") })}/head`;
  expect(await okOn(laptop, "gateway", "journal", "verify", "--head", head)).toContain("The journal is whole");
  const following = withPassphrase(laptop, "--on", "gateway", "journal", "--follow");
  await following.shows("action=journalVerify by laptop-approver");
  await gateway.stop();
  await gateway.ok("secret", "list");
  await following.shows("Still trying");
  await gateway.serve();
  await gateway.ok("switch", "on", "laptop");
  await following.shows("switch on caller:laptop");
  await following.child.end();
  const numbers = following.stdout.match(/ #\d+ /g);
  expect(new Set(numbers).size).toBe(numbers.length);
});

test("a secret comes from a file while the passphrase is typed, and is in no record", async () => {
  const file = `${folder({ key: "hunter2-hunter2\n" })}/key`;
  const wrapper = [...UNDER_PTY, "sh", "-c", `"$@" < ${file}`, "sh"];
  const child = laptop.spawn(["--on", "gateway", "secret", "set", "cloud"], { wrapper });
  let screen = "";
  child.stdout.on("data", (text) => {
    screen += text;
  });
  await until(() => screen.includes("Passphrase of"));
  child.stdin.write(`${PASSPHRASE}\r`);
  await until(() => child.exitCode !== null);
  expect([child.exitCode, screen]).toEqual([0, expect.not.stringContaining(PASSPHRASE)]);
  expect(fs.readFileSync(`${gateway.home}/certs/secrets/cloud`, "utf8")).toBe("hunter2-hunter2");
  expect(await gateway.ok("journal", "--json")).not.toContain("hunter2");
});

test("a pack that is signed on the laptop is sent along", async () => {
  const pack = source({ name: "lab", commands: { hi: entry(["{pack}/bin/hi.sh"]) } }, { "bin/hi.sh": "#!/bin/sh\n" });
  await laptop.ok("pack", "sign", pack);
  await okOn(laptop, "gateway", "pack", "trust", "me", "--key", `${folder({ key: await laptop.ok("id") })}/key`);
  expect(await okOn(laptop, "gateway", "pack", "add", pack)).toContain("lab_hi");
  await gateway.ok("pack", "verify", "lab");
  fs.writeFileSync(`${pack}/bin/hi.sh`, "changed");
  expect((await on(laptop, "gateway", "pack", "verify", pack)).stderr).toContain(`run: postern pack sign ${pack}`);
  expect(fs.readdirSync(`${gateway.home}/state`).join()).not.toContain("sent-pack");
});

test("the console is served by the laptop, and acts with the operator's key", async () => {
  const serving = withPassphrase(laptop, "--on", "gateway", "console");
  await serving.shows("served from this machine");
  const { origin, hash } = new URL(serving.stdout.split("\n")[0]);
  const session = bearer(JSON.parse((await send(`${origin}/session`, bearer(hash.slice(1)), "")).text));
  const act = (action, input) => send(`${origin}/do/${action}`, session, JSON.stringify(input));
  const changes = (await fetch(`${origin}/changes`, { headers: session })).body.getReader();
  const shows = async (topic) => {
    while (!Buffer.from((await changes.read()).value).includes(topic));
  };
  await shows("approvals");
  expect((await act("switch", { target: "all", on: false })).status).toBe(200);
  await shows("journal");
  expect((await gateway.journal()).at(-1)).toMatchObject({ by: "laptop-approver", detail: { via: "console" } });
  expect((await act("switch", { target: "all", on: true })).status).toBe(200);
  expect((await act("secretList", {})).status).toBe(404);
  // The page reloads after each record, so a read that was always recorded would never let it rest.
  for (const action of ["reports", "forwardList", "changes", "labelList", "connectorTemplates"]) {
    const records = async () => (await gateway.journal()).filter(({ detail }) => detail?.action === action).length;
    expect((await act(action, {})).status).toBe(200);
    const before = await records();
    await act(action, {});
    expect(await records(), action).toBe(before);
  }
  expect((await act("consoleClose", {})).status).toBe(200);
  expect((await serving.ended).code).toBe(0);
  expect(await isShut(origin)).toBe(true);
});

test("it is the device that joins another", async () => {
  const other = await Device.serving();
  await okOn(laptop, "gateway", "join", await invitationOf(other, "gw", "--role", "reader"), "--name", "other");
  await gateway.ok("call", "other", "whoami");
});

test("the device's key can be rotated, and the operator stays one", async () => {
  await okOn(laptop, "gateway", "key", "rotate");
  expect(await okOn(laptop, "gateway", "peer", "list")).toMatch(/laptop-approver .* operator/);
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
