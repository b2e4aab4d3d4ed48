import { exec } from "node:child_process";
import fs from "node:fs";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { entry, packed } from "../packs/packed.js";
import { BUNDLE, Device, expectDenied, keyPair } from "../rig/index.js";

const device = await Device.serving();

async function faults(check) {
  const found = JSON.parse((await device.run(["doctor", "--json"])).stdout);
  return found.filter((one) => one.check === check && one.status === "fault");
}

/** Runs the command that ends a message, as it stands. */
async function follow(message) {
  const line = /(?:[Rr]un|with): (.*)$/.exec(message.trim())[1];
  const env = { ...device.env, POSTERN_HOME: device.home };
  await promisify(exec)(`postern() { ${process.execPath} ${BUNDLE} "$@"; }; ${line}`, { env });
}

test("a pack that is added again without its secret does not run, nor after a rotation, until each is mended", async () => {
  await device.run(["secret", "set", "key"], { input: "a-stored-secret" });
  const manifest = { name: "lab", commands: { deploy: entry(["printenv", "KEY"]) } };
  const dir = await packed(device, manifest, {}, "--host", "deploy", "--secret", "KEY=key");
  const caller = await device.caller("--tools", "lab_*");
  for (const flags of [["--host", "deploy"], []]) {
    expect((await device.run(["pack", "add", dir, ...flags])).stderr).toMatch(/Warning: .*without --secret KEY/);
    expectDenied(await caller.call("lab_deploy"), "scope", "tool_unavailable");
  }
  await follow((await faults("pack"))[0].remedy);
  await device.ok("approve", (await caller.call("lab_deploy")).verdict.id);
  expect(await caller.ok("lab_deploy")).toContain("[secret key]");

  await device.ok("key", "rotate");
  const [{ text, remedy }] = await faults("pack");
  expect(text).toContain("rotated");
  await follow(remedy);
  expect(await faults("pack")).toEqual([]);
  expect((await device.json("pack", "list"))[0].entries[0].host).toBe(true);
});

test("a hook that cannot start is a fault", async () => {
  fs.writeFileSync(`${device.home}/config/check.sh`, "#!/bin/sh\r\nexit 0\r\n");
  const commands = [["./check.sh"], "no-such-program --now", "exit 0", ["true"]];
  device.configure({ hooks: commands.map((command) => ({ on: "before", command })) });
  await device.stop();
  const found = await faults("hook");
  expect(found.map(({ text }) => text).join()).toMatch(/denied.*not executable.*no program no-such-program\.$/);
  await follow(found[0].remedy);
  await follow((await faults("hook"))[0].remedy);
  expect(await faults("hook")).toHaveLength(1);
});

test("a quorum that cannot be met is a fault", async () => {
  device.configure({ policy: { quorum: { needs: 2, of: ["operator", "phone"] } } });
  expect((await faults("quorum"))[0].remedy).toContain("postern invite phone --role approver");
  await device.pin("phone", keyPair().jwk);
  await follow((await faults("quorum"))[0].remedy);
  expect(await faults("quorum")).toEqual([]);
});

test("the remedy for a quorum names every step, and following them meets it", async () => {
  const own = await Device.serving({ policy: { quorum: { needs: 2, of: ["operator", "desk", "script"] } } });
  await own.ok("token", "create", "script", "--role", "approver");
  const quorum = async () =>
    JSON.parse((await own.run(["doctor", "--json"])).stdout).find(({ check }) => check === "quorum");
  const { remedy } = await quorum();
  expect(remedy).toContain("A token cannot approve: replace script");
  expect(remedy).toMatch(/run the `postern join` line.*postern approvals --watch --peer/s);

  const printed = await own.ok(.../^postern (invite .*)$/m.exec(remedy)[1].split(" "));
  expect((await quorum()).status).toBe("fault");
  const desk = await Device.create();
  const { name } = await desk.json(.../postern (join .*)$/m.exec(printed)[1].split(" "));
  expect((await quorum()).status).toBe("ok");
  expect(await desk.ok("approvals", "--peer", name)).toContain("No call is waiting");
});
