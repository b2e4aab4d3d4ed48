import { expect, test } from "vitest";
import { onlyTarget } from "../../src/packs/security/target.ts";
import { processesWith } from "../connectors/connected.js";
import { Device, expectDenied, folder, page, until } from "../rig/index.js";
import { entry, packed, replace } from "./packed.js";

const [target, sibling, unnamed] = await Promise.all([page("the target"), page("the sibling"), page("unnamed")]);
const device = await Device.serving({ policy: { quorum: { needs: 2, of: ["operator", "ann", "bob"], at: "R3" } } });
const get = entry(["curl", "-sS", "http://{target}/"], { risk: "R0", offensive: false });
const assessments = {
  get,
  loud: { ...get, offensive: true },
  sh: entry(["sh", "{pack}/eval.sh", "{line}", "{host}", "{port}"], {
    offensive: false,
    arguments: { line: { type: "string" } },
  }),
};
await packed(device, { name: "audit", assessments }, { "eval.sh": 'eval "$1"\n' });
const hosts = [target, sibling, unnamed].map(({ host }) => host).join();
const caller = await device.caller("--tools", "security_run,audit_*", "--hosts", hosts, "--mode", "auto");
const run = (entry, { host }, line, who = caller) =>
  who.call("security_run", { entry, target: host, arguments: line && { line } });

async function engage(name, flags, signer = device, edit = (text) => text) {
  const signed = await signer.ok("engagement", "sign", name, "--until", "1h", ...flags);
  return device.run(["engagement", "add", "-"], { input: edit(signed) });
}
const both = ["--targets", `${target.host},${sibling.host}`];

test("it runs an entry only against a target that both the rules and the grant name", async () => {
  expectDenied(await run("audit_get", target), "scope", "out_of_scope");
  await engage("q1", both);
  const { text, verdict } = await run("audit_get", target);
  expect([text, verdict.risk]).toEqual([expect.stringContaining("the target"), "R2"]);
  for (const name of ["audit_get", "audit_loud"]) expectDenied(await run(name, unnamed), "scope", "out_of_scope");
  const narrow = await device.caller("--tools", "security_run", "--hosts", sibling.host, "--mode", "auto");
  expectDenied(await run("audit_get", target, undefined, narrow), "scope", "host_not_granted");
  expectDenied(await run("curl", target), "scope", "entry_unknown");
  expectDenied(await caller.call("audit_get"), "scope", "tool_not_granted");
  for (const host of ["127.0.0.1", "127.0.0.0/8:80", `x@${target.host}`, "*:80", `${target.host},a:1`])
    expectDenied(await run("audit_get", { host }), "scope", "arguments_invalid");
  expect(unnamed.seen).toEqual([]);
  expect(await caller.ok("security_run")).toMatch(/audit_loud \(offensive[\s\S]*q1: \* against/);
  expect(JSON.stringify(await device.journal())).toMatch(/audit_get 1\.0\.0 \(\w+\) under q1 \(\w+\): curl/);
});

test("the sandbox reaches the one target and nothing else, and nothing outlives the call", async () => {
  const tries = [target, sibling, unnamed].map(({ url }) => `curl -s ${url}; curl -s --noproxy '' ${url}`).join("; ");
  const { text } = await run("audit_sh", target, `${tries}; echo "at $2 $3"; setsid sleep 987011 & sleep 0.1`);
  expect(text).toContain("the targetthe target");
  expect(text).toContain(`at 127.0.0.1 ${target.port}`);
  expect([sibling.seen, unnamed.seen]).toEqual([[], []]);
  expect(processesWith("sleep\u0000987011")).toEqual([]);
});

test("the grant's device nodes stay outside", async () => {
  await device.ok("grant", caller.name, "--add", "--devices", "/dev/zero");
  // A sandbox is shown /sys exactly when it has device nodes.
  expect((await run("audit_sh", target, "test -e /sys || echo none")).text).toContain("none");
});

test("a name reaches a private address only if the rules list that too, and one port means one", () => {
  const nas = { host: "nas.lan", port: 443 };
  const found = ["192.168.1.9", "10.0.0.1"];
  expect(onlyTarget(["nas.lan"], nas, found)).toEqual(["nas.lan:443"]);
  expect(onlyTarget(["nas.lan", "192.168.1.0/24"], nas, found)).toEqual(["nas.lan:443", "192.168.1.9:443"]);
});

test("an offensive entry needs a quorum, for that one call", async () => {
  const approver = async (name) => {
    const other = await device.paired(name, "--role", "approver");
    return (id) => other.run(["approve", id, "--peer", "gateway"]);
  };
  const [ann, eve] = [await approver("ann"), await approver("eve")];
  const before = target.seen.length;
  const { verdict } = await run("audit_loud", target);
  expect(verdict).toMatchObject({ decision: "ask", code: "quorum_required" });
  expect((await device.run(["approve", verdict.id, "--always"])).code).toBe(2);
  await device.ok("approve", verdict.id);
  expect((await eve(verdict.id)).code).not.toBe(0);
  expect((await run("audit_loud", target)).verdict.decision).toBe("ask");
  expect((await ann(verdict.id)).code).toBe(0);
  expect((await run("audit_loud", sibling)).verdict.decision).toBe("ask");
  expect(target.seen).toHaveLength(before);
  expect((await run("audit_loud", target)).text).toContain("the target");
  expect((await run("audit_loud", target)).verdict.decision).toBe("ask");
});

test("the rules name their entries and their period", async () => {
  await engage("q1", [...both, "--entries", "audit_sh"]);
  expectDenied(await run("audit_get", target), "scope", "out_of_scope");
  for (const from of ["2001-01-01", "2201-01-01"]) {
    expect((await engage("q1", [...both, "--from", from])).stderr).toContain("Warning");
    expectDenied(await run("audit_get", target), "scope", "out_of_period");
  }
});

test("a run ends when its rules are removed, and when its pack is switched off", async () => {
  for (const end of [
    ["engagement", "remove", "q1"],
    ["switch", "off", "audit"],
  ]) {
    await engage("q1", both);
    const running = run("audit_sh", target, "sleep 987012");
    await until(() => processesWith("sleep\u0000987012").length > 0);
    await device.ok(...end);
    expect(processesWith("sleep\u0000987012")).toEqual([]);
    expect((await running).text).toMatch(/no longer in force|is switched off/);
  }
  expectDenied(await run("audit_get", target), "policy", "switched_off");
  await device.ok("switch", "on", "audit");
});

test("rules hold only as a trusted key signed them, and only for this device", async () => {
  await device.ok("engagement", "remove", "q1");
  const officer = await Device.create();
  const keys = folder({ officer: JSON.stringify(officer.jwk), device: JSON.stringify(device.jwk) });
  const forUs = [...both, "--for", `${keys}/device`];
  expect((await engage("q2", forUs, officer)).stderr).toContain("is not trusted");
  await device.ok("pack", "trust", "officer", "--key", `${keys}/officer`);
  expect((await engage("q2", both, officer)).stderr).toContain("for another device");
  const widen = (text) => text.replace(sibling.host, unnamed.host);
  expect((await engage("q2", forUs, officer, widen)).stderr).toContain("does not hold");
  expect((await device.run(["engagement", "sign", "all", "--targets", "*", "--until", "1h"])).code).toBe(2);
  expect((await engage("q2", forUs, officer)).code).toBe(0);
  expect((await run("audit_get", target)).text).toContain("the target");

  await device.stop();
  replace(`${device.home}/config/engagements.json`, widen);
  await device.serve();
  expectDenied(await run("audit_get", unnamed), "scope", "engagement_unverified");
  await device.ok("pack", "distrust", "officer");
  expectDenied(await run("audit_get", target), "scope", "out_of_scope");
});

test("the period goes by device time, and a run ends with it", async () => {
  await engage("q3", both);
  const running = run("audit_sh", target, "sleep 987013");
  await until(() => processesWith("sleep\u0000987013").length > 0);
  await device.ok("clock", "set", new Date(Date.now() + 7_200_000).toISOString());
  expect((await running).text).toContain("no longer in force");
  expectDenied(await run("audit_get", target), "scope", "out_of_period");
});
