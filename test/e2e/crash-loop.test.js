// A service is crash-looping. A lone operator, with nothing but postern on one laptop, finds the fault, mends it,
// approves the restart and checks the port.
import { expect, test } from "vitest";
import { Machine, until, withSystemd } from "../rig/index.js";
import { atTerminal } from "../rig/terminal.js";

const PASSPHRASE = "a long passphrase";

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

    // The operator pairs the laptop once, and does what invite says is missing.
    const device = "postern --home /home/postern/.postern";
    const laptop = { spawn: (args, options) => machine.spawn(["postern", ...args], { ...options, user: "pi" }) };
    const onLaptop = (line, input) => machine.run(`postern ${line}`, { user: "pi", input });
    await machine.ok("postern service install --run-as postern");
    const { stdout: invited, stderr: advice } = await machine.run(
      `${device} invite laptop --role maintainer --write /etc/app --units app --approver`,
    );
    const join = atTerminal(laptop, "join", /postern join (\S+)/.exec(invited)[1]);
    await join.answer("Choose a passphrase:", PASSPHRASE);
    await join.answer("Type it again:", PASSPHRASE);
    expect(await join.ended, join.screen).toBe(0);
    for (const first of ["sudo setfacl", "printf", "sudo usermod"]) await machine.apply(advice, first);
    await machine.ok(`${device} service install`);
    await until(async () => (await machine.run(`${device} doctor`)).code === 0);

    const call = (tool, args) => onLaptop(`call gateway ${tool} '${JSON.stringify(args)}'`);
    const read = async (args) => (await call("host_read", args)).stdout;
    expect(await read({ topic: "units" })).toMatch(/YOUR UNITS\napp.service +failed/);
    expect(await read({ topic: "log", unit: "app" })).toContain("app.json: port must be a number, not 80a0");
    expect(await read({ topic: "ports" })).not.toContain(":8080");
    expect(await call("file_edit", { path: "app.json", old: '"80a0"', new: "8080" })).toMatchObject({ code: 0 });

    const [, id] = /postern approve (\S+)/.exec((await call("host_restart", { unit: "app" })).stdout);
    // An agent on the laptop has its everyday key and no terminal, and can approve with neither.
    expect((await call("approval_answer", { id, allow: true })).code).toBe(1);
    expect((await onLaptop(`approve ${id}`, `${PASSPHRASE}\n`)).code).toBe(2);
    const unlocked = async (...args) => {
      const terminal = atTerminal(laptop, ...args);
      await terminal.answer("Passphrase of the approver key:", PASSPHRASE);
      expect(await terminal.ended, terminal.screen).toBe(0);
      return terminal.screen;
    };
    expect(await unlocked("approvals", "--peer", "gateway")).toContain("Restart app.service, which is failed");
    await unlocked("approve", id);
    expect(await call("host_restart", { unit: "app.service" })).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("app.service was restarted: active (running)."),
    });
    await until(async () => /tcp +127.0.0.1:8080 +nobody/.test(await read({ topic: "ports" })));
    const journal = await machine.ok(`${device} journal --json`);
    expect(journal.match(/.*"kind":"approval".*/g)).toEqual([expect.stringContaining("laptop-approver")]);
    expect((await call("host_restart", { unit: "app" })).stdout).toContain("Held for approval");

    expect(await machine.ok("stat -c %U /etc/app/app.json")).toBe("root\n");
    await machine.ok(`${device} journal verify`);
  });
});
