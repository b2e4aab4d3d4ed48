// A service is crash-looping. From the laptop, with nothing but postern: find the fault, mend it, restart, check.
import { expect, test } from "vitest";
import { Machine, until, withSystemd } from "../rig/index.js";

const APP = `
  const { port } = JSON.parse(require("fs").readFileSync("/etc/app/app.json"));
  if (!Number.isInteger(port)) { console.error("app.json: port must be a number, not " + port); process.exit(1); }
  require("net").createServer().listen(port, "127.0.0.1", () => console.log("serving on " + port));`;

withSystemd(() => {
  test("a crash loop is found, mended and restarted with one approval", async () => {
    const machine = await Machine.boot();
    await machine.write("/srv/app.js", APP);
    await machine.write("/etc/app/app.json", '{ "port": "80a0" }\n');
    await machine.unit(
      "app",
      "ExecStart=/opt/bin/node /srv/app.js\nUser=nobody\nRestart=always\n[Unit]\nStartLimitIntervalSec=1h",
    );
    await until(async () => (await machine.run("systemctl is-failed app")).code === 0);

    // The operator sets the device up once, and does what grant says is missing.
    const device = "postern --home /home/postern/.postern";
    const [laptop, approver] = ["postern --home /home/pi/laptop", "postern --home /home/pi/approver"];
    const asPi = (line) => machine.run(line, { user: "pi" });
    await machine.ok("postern service install --run-as postern");
    const invite = async (name, side, flags) => {
      const { stdout, stderr } = await machine.run(`${device} invite ${name} ${flags} --json`);
      expect(await asPi(`${side} join '${JSON.parse(stdout).invitation}' --name gateway`)).toMatchObject({ code: 0 });
      return stderr + stdout;
    };
    await invite("approver", approver, "--role approver");
    await invite("laptop", laptop, "--role maintainer --write /etc/app --units app");
    const { stderr: advice } = await machine.run(`${device} grant laptop --add --units app.service`);
    for (const first of ["sudo setfacl", "printf", "sudo usermod"]) await machine.apply(advice, first);
    await machine.ok("postern --home /home/postern/.postern service install");
    await until(async () => (await machine.run(`${device} doctor`)).code === 0);

    const call = (tool, args) => asPi(`${laptop} call gateway ${tool} '${JSON.stringify(args)}'`);
    const read = async (args) => (await call("host_read", args)).stdout;
    expect(await read({ topic: "units" })).toMatch(/YOUR UNITS\napp.service +failed/);
    expect(await read({ topic: "log", unit: "app" })).toContain("app.json: port must be a number, not 80a0");
    expect(await read({ topic: "ports" })).not.toContain(":8080");
    expect(await call("file_edit", { path: "app.json", old: '"80a0"', new: "8080" })).toMatchObject({ code: 0 });

    const [, id] = /postern approve (\S+)/.exec((await call("host_restart", { unit: "app" })).stdout);
    expect((await asPi(`${laptop} approve ${id} --peer gateway`)).code).toBe(1);
    expect((await asPi(`${approver} approvals --peer gateway`)).stdout).toContain(
      "Restart app.service, which is failed",
    );
    expect(await asPi(`${approver} approve ${id} --peer gateway`)).toMatchObject({ code: 0 });
    expect(await call("host_restart", { unit: "app.service" })).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("app.service was restarted: active (running)."),
    });
    await until(async () => /tcp +127.0.0.1:8080 +nobody/.test(await read({ topic: "ports" })));
    expect((await call("host_restart", { unit: "app" })).stdout).toContain("Held for approval");

    expect(await machine.ok("stat -c %U /etc/app/app.json")).toBe("root\n");
    await machine.ok(`${device} journal verify`);
  });
});
