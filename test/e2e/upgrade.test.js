// An upgrade under the hardened unit, whose user cannot write the installed bundle. That device is also the hub.
import fs from "node:fs";
import { expect, test } from "vitest";
import { bundleOf } from "../operator/upgrade/rig.js";
import { Machine, until, withSystemd } from "../rig/index.js";
import { PASSPHRASE } from "../rig/operator.js";

const HUB = "postern --home /home/postern/.postern";

withSystemd(() => {
  test("a hub under systemd upgrades after the device behind it, and keeps the version through a restart", async () => {
    const machine = await Machine.boot();
    /** Runs a command of the laptop, which is root's own home, at a terminal. */
    async function typed(line) {
      const child = machine.spawn(["script", "-qec", `postern ${line}`, "/dev/null"]);
      let said = "";
      child.stdout.on("data", (text) => {
        said += text;
        if (/Passphrase of|Choose a passphrase|Type it again/.test(text)) child.stdin.write(`${PASSPHRASE}\r`);
      });
      expect(await new Promise((resolve) => child.on("close", resolve)), said).toBe(0);
      return said;
    }
    const invitationIn = (text) => /postern1\.[\w.-]+/.exec(text)[0];
    const versions = async () => {
      const { hubs, devices } = JSON.parse(await machine.ok("postern fleet status --json"));
      return [...hubs, ...devices].map(({ online, version }) => online && version).join();
    };

    await machine.ok("install -d -o postern /srv/work");
    await machine.ok(`${HUB} service install --run-as postern`);
    const operator = invitationIn(
      await machine.ok(`${HUB} invite laptop --operator --role coder --write /srv/work --json`),
    );
    await typed(`join ${operator} --name hub`);
    await typed("fleet create plant --hub hub");
    await machine.ok(`postern join ${invitationIn(await typed("fleet invite"))} --name pi`, { user: "pi" });
    machine.spawn(["postern", "serve", "--port", "0"], { user: "pi" });
    await until(async () => !(await versions()).includes("false"), 60_000);

    await machine.write("/root/new.mjs", fs.readFileSync(bundleOf("7.0.0")));
    expect(await typed("fleet upgrade /root/new.mjs --to hub,pi")).toMatch(/Wave 1 of 2: pi.*Wave 2 of 2: hub/s);
    await until(async () => (await versions()) === "7.0.0,7.0.0", 60_000);
    expect(await machine.ok(`postern call hub shell_exec '{"command":"echo works"}'`)).toContain("works");
    expect(await machine.ok("systemctl show -P NRestarts postern; find /sys/fs/cgroup -path '*/service/service'")).toBe(
      "0\n",
    );

    await machine.ok("systemctl restart postern");
    await until(async () => (await versions()) === "7.0.0,7.0.0", 60_000);
  });
});
