// @module-tag slow
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { lockedApproverKey, unlock } from "../../../src/home/approver.ts";
import { homeAt, loadIdentity } from "../../../src/home/home.ts";
import { readPeer } from "../../../src/home/pins.ts";
import { narrowed } from "../../../src/peers/narrow.ts";
import { operateOn } from "../../../src/peers/operator.ts";
import { signingSend } from "../../../src/peers/signing-fetch.ts";
import { Device, folder, invitationOf, linkTo, peerFile } from "../../rig/index.js";
import { enrol, okOn, on, PASSPHRASE } from "../../rig/operator.js";

const work = folder();
const flags = ["--operator", "--role", "reader", "--read", work];
const gateway = await Device.serving();
const laptop = await enrol(gateway, { flags });
const home = homeAt(laptop.home);
// Unlocking takes most of a command's time, so most tests here sign with the key directly.
const key = unlock(lockedApproverKey(home), PASSPHRASE);
const operator = (name) => operateOn(home, name, key);
const codeOf = (acting) =>
  acting.then(
    () => "done",
    ({ code }) => code,
  );

describe("who is an operator", () => {
  test("the editor's key is not, whatever it is granted", async () => {
    await gateway.ok("grant", "laptop", "--add", "--tools", "*");
    expect(await codeOf(operateOn(home, "gateway", loadIdentity(home))("roster", {}))).toBe("not_operator");
  });

  test("neither is a token, nor a sub-grant of the operator's key", async () => {
    const { token } = await gateway.json("token", "create", "dash", "--tools", "*");
    const url = new URL("/operator/roster", gateway.url);
    const body = Buffer.from(JSON.stringify({ input: {}, salt: "" }));
    expect((await fetch(url, { method: "POST", body, headers: { authorization: `Bearer ${token}` } })).status).toBe(
      401,
    );
    const send = signingSend(...narrowed(key, readPeer(home, "gateway"), { mode: "ask" }), async () => undefined);
    expect(await codeOf(send({ method: "POST", url, headers: {}, body }))).toBe("not_operator");
  });

  test("an approver is not, even with another device's mark in its pin, until it is invited as one", async () => {
    const pi = await Device.serving();
    await enrol(pi, { laptop, name: "pi", flags: ["--approver"] });
    await pi.stop();
    peerFile(pi, "laptop-approver", { operator: peerFile(gateway, "laptop-approver").operator });
    await pi.serve();
    expect((await on(laptop, "pi", "roster")).stderr).toContain("invite laptop --operator");
    await enrol(pi, { laptop, name: "pi" });
    expect(await codeOf(operator("pi")("roster", {}))).toBe("done");
  });

  test("it cannot open the device's own console, where it would be another operator", async () => {
    expect(await codeOf(operator("gateway")("consoleOpen", { idle: "1m" }))).toBe("usage");
  });

  test("a revoked operator loses its streams and its invitations", async () => {
    const desk = await enrol(gateway, { as: "desk" });
    const { invitation } = JSON.parse(await okOn(desk, "gateway", "invite", "thief", "--role", "reader", "--json"));
    const deskHome = homeAt(desk.home);
    const asDesk = operateOn(deskHome, "gateway", unlock(lockedApproverKey(deskHome), PASSPHRASE));
    let watching;
    await new Promise((emit) => {
      watching = codeOf(asDesk("approvalsWatch", {}, { emit }));
    });
    await operator("gateway")("revoke", { name: "desk-approver" });
    await watching;
    expect(await codeOf(asDesk("roster", {}))).toBe("not_operator");
    await gateway.ok("grant", "desk-approver", "--role", "approver");
    expect(await codeOf(asDesk("roster", {}))).toBe("not_operator");
    expect((await (await Device.create()).run(["join", invitation])).stderr).toContain("no longer an operator");
  });

  test("a removed operator's tokens stop, and doctor names whom it let in, until another grants them", async () => {
    const old = await enrol(gateway, { as: "old" });
    const oldHome = homeAt(old.home);
    const asOld = operateOn(oldHome, "gateway", unlock(lockedApproverKey(oldHome), PASSPHRASE));
    const reader = { role: "reader", read: [work] };
    const { token } = await asOld("tokenCreate", { name: "kept", flags: reader });
    const { invitation } = await asOld("invite", { name: "friend", valid: "1h", flags: reader });
    await (await Device.create()).ok("join", invitation);
    const use = () => fetch(`${gateway.url}/v1/models`, { headers: { authorization: `Bearer ${token}` } });
    const named = async () =>
      (await operator("gateway")("doctor", {})).filter(({ check }) => check === "caller").map(({ remedy }) => remedy);
    // Another operator's edit does not make the token that operator's.
    await operator("gateway")("grant", { name: "kept", add: true, flags: { tools: ["web_fetch"] } });
    expect([(await use()).status, await named()]).toEqual([200, []]);

    await gateway.ok("peer", "remove", "old");
    const refusal = await use();
    expect([refusal.status, await refusal.text()]).toEqual([403, expect.stringContaining("grant kept --add")]);
    expect(await named()).toEqual(["friend", "kept"].map((name) => expect.stringContaining(`grant ${name} --add`)));
    for (const name of ["friend", "kept"]) await gateway.ok("grant", name, "--add");
    expect([(await use()).status, await named()]).toEqual([200, []]);
  });
});

describe("a lockout", () => {
  const configSet = (name, path, value) => codeOf(operator(name)("configSet", { path, value }));

  test.each([
    ["peerRemove", { name: "laptop" }],
    ["peerRemove", { name: "laptop-approver" }],
    ["revoke", { name: "laptop-approver" }],
    ["switch", { target: "laptop-approver", on: false }],
    ["invite", { name: "laptop", valid: "1h", flags: {}, approver: true }],
    ["invite", { name: "other", valid: "1h", flags: {}, listen: "127.0.0.2" }],
    ["configSet", { path: ["listen", "port"], value: 1 }],
    ["configReplace", { text: '{"listen":{"host":"127.0.0.2"}}' }],
  ])("is refused: %s %j", async (action, input) => {
    expect(await codeOf(operator("gateway")(action, input))).toBe("lockout");
    expect(await codeOf(operator("gateway")("status", {}))).toBe("done");
  });

  test("is not what other changes are", async () => {
    await okOn(laptop, "gateway", "config", "set", "listen.tls", "pinned");
    expect(await configSet("gateway", ["polcy", "quorum"])).toBe("usage");
    expect(await codeOf(operator("gateway")("revoke", { name: "laptop" }))).toBe("done");
    await gateway.ok("grant", "laptop", ...flags.slice(1));
  });

  test("behind a hub, is the loss of that hub, and not a new address", async () => {
    const [hub, hidden] = await Promise.all([Device.serving({ listen: { tls: "pinned" } }), Device.serving()]);
    await linkTo(hub, hidden, "hidden");
    await enrol(hidden, { laptop, name: "hidden" });
    expect(await codeOf(operator("hidden")("peerRemove", { name: "hub" }))).toBe("lockout");
    expect(await configSet("hidden", ["hubs"], [])).toBe("lockout");
    // A config that cannot listen would stop the next start.
    expect(await configSet("hidden", ["listen", "port"], Number(new URL(hub.url).port))).toBe("listen_failed");
    expect(await configSet("hidden", ["listen", "host"], "127.0.0.2")).toBe("done");

    await hidden.stop();
    hidden.configure("{ broken");
    await hidden.serve();
    await expect.poll(() => codeOf(operator("hidden")("configRestore", {})), { timeout: 30_000 }).toBe("done");
  });
});

describe("with a broken config", () => {
  const file = `${gateway.home}/config/postern.jsonc`;
  const read = () => laptop.run(["call", "gateway", "file_list", "{}"]);

  test("the device serves only its operator, who can replace it", async () => {
    const invitation = await invitationOf(gateway, "late", "--role", "reader");
    await gateway.stop();
    fs.rmSync(file);
    await gateway.serve();
    expect(await read()).toMatchObject({ code: 3, stderr: expect.stringContaining("serves only its operator") });
    expect((await (await Device.create()).run(["join", invitation])).code).not.toBe(0);
    expect((await fetch(`${gateway.url.replace("https", "http")}/healthz`)).status).toBe(503);
    const doctor = await on(laptop, "gateway", "doctor");
    expect([doctor.code, doctor.stdout]).toEqual([1, expect.stringContaining("postern --on gateway config restore")]);
    const files = folder({ bad: '{ "lables": [] }', good: '{ "name": "mended" }' });
    expect((await on(laptop, "gateway", "config", "replace", `${files}/bad`)).stderr).toMatch(/\/bad, .*lables/);
    expect((await read()).code).toBe(3);
    await okOn(laptop, "gateway", "config", "replace", `${files}/good`);
    expect((await read()).code).toBe(0);
  });

  test("a device with no remote operator does not start, and its own operator restores the config", async () => {
    const alone = await Device.serving({ name: "alone" });
    await alone.stop();
    alone.configure("{ broken");
    expect(await alone.run(["serve", "--port", "0"])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("restore"),
    });
    await alone.ok("config", "restore");
    expect(await alone.ok("config", "show")).toContain("alone");
    expect(fs.readFileSync(`${alone.home}/config/postern.jsonc.broken`, "utf8")).toBe("{ broken");
  });
});
