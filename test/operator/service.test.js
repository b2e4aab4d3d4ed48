import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { homeAt } from "../../src/home/home.ts";
import { untilServing } from "../../src/operator/service/service.ts";
import { Device, folder, Machine, until, withSystemd } from "../rig/index.js";

// The bundler loads these as text, and Vitest cannot. No test here needs them in this process.

const ODD = `a b %h $HOME "q" \\n`;

test.each([[[]], [["--system"]]])("systemd-analyze has nothing to say against the unit of %j", async (flags) => {
  const device = await Device.create(undefined, `${folder()}/${ODD}`);
  const text = await device.ok("service", "install", "--print", ...flags);
  const file = `${folder({ "postern.service": text })}/postern.service`;
  const analyze = (...args) => spawnSync("systemd-analyze", [...args, file], { encoding: "utf8" });
  expect(analyze("verify").stderr).not.toContain("postern.service");
  expect(analyze("security", "--offline=true", "--threshold=80").status).toBe(0);
  expect(fs.existsSync(`${device.env.HOME}/.config`)).toBe(false);
});

test.each([
  ["active", "running", "still starting"],
  ["activating", "start", "still starting"],
  ["activating", "auto-restart", "did not start"],
  ["failed", "failed", "did not start"],
])("of a unit that is %s (%s) and does not serve yet, install says: %s", async (active, sub, words) => {
  const bin = folder();
  const programs = { systemctl: `echo ActiveState=${active}; echo SubState=${sub}`, journalctl: "true" };
  for (const [name, line] of Object.entries(programs)) {
    fs.writeFileSync(`${bin}/${name}`, `#!/bin/sh\n${line}\n`, { mode: 0o755 });
  }
  vi.stubEnv("PATH", bin);
  onTestFinished(() => vi.unstubAllEnvs());
  await expect(untilServing(homeAt(folder()), { name: "postern.service" }, 200)).rejects.toThrow(words);
});

withSystemd(() => {
  const shell = (command) => `postern call gateway shell_exec '${JSON.stringify({ command })}'`;

  test("a system unit serves as its user, with a sandbox, devices and folders that are granted later", async () => {
    const machine = await Machine.boot();
    const tools = "/opt/v 20%u$X/bin";
    await machine.ok(`mkdir -p '${tools}' && cp /opt/bin/node /opt/bin/postern.mjs '${tools}'`);
    const postern = `'${tools}/node' '${tools}/postern.mjs' --home '/var/lib/${ODD}'`;
    expect(await machine.ok(`${postern} service install --run-as postern`)).toContain("as postern");
    await machine.pair(postern);
    await machine.ok(`
      install -d -o postern /etc/app /usr/local/app /tmp/app && install -m 666 /dev/null /etc/app/conf
      mount -t tmpfs -o mode=755 none /dev/shm && mknod -m 660 /dev/shm/ttyX c 1 5 && chgrp dialout /dev/shm/ttyX
      mkdir -p /home/pi/app && chown pi /home/pi/app`);
    const refused = await machine.run(`${postern} grant laptop --write /home/pi/app`);
    await machine.apply(refused.stderr, "sudo setfacl");
    const granted =
      await machine.run(`${postern} grant laptop --role coder --mode auto --write /etc/app --write /usr/local/app --write /tmp/app \\
        --write /home/pi/app --devices /dev/shm/ttyX`);
    expect(granted).toMatchObject({ code: 0, stderr: expect.stringContaining("postern cannot use /dev/shm/ttyX") });

    const { code, stdout } = await machine.run(`${postern} doctor`);
    expect(code).toBe(1);
    expect(stdout).toContain("sudo usermod -aG dialout postern");
    await machine.ok("usermod -aG dialout postern && systemctl restart postern");
    await until(async () => (await machine.run(`${postern} doctor`)).stdout.includes("Found no fault"));

    const writes = "touch a /usr/local/app/a /tmp/app/a /home/pi/app/a && head -c 3 /dev/shm/ttyX | wc -c && id -un";
    expect(await machine.ok(shell(writes))).toMatch(/3\npostern/);
    await machine.ok(`postern call gateway file_write '{"path":"conf","content":"x"}'`);
    expect(await machine.ok("stat -c '%U %s' /etc/app/conf")).toBe("root 1\n");
    const pid = async () => JSON.parse((await machine.run(`${postern} service status --json`)).stdout).state.pid;
    const first = await pid();
    expect(await machine.ok(`cat /proc/${first}/status`)).toMatch(/CapBnd:\t0+\n.*NoNewPrivs:\t1\nSeccomp:\t2/s);

    expect((await machine.run(`${postern} serve --port 0`)).stderr).toContain("already serving");
    await machine.ok(`kill -9 ${first}`);
    await until(async () => (await machine.run("postern call gateway whoami")).code === 0);
    expect(await pid()).not.toBe(first);
    expect(await machine.ok(`${postern} service logs`)).toContain("listening on");
    expect((await machine.run(`rm '${tools}/node'; postern --home '/var/lib/${ODD}' doctor`)).stdout).toContain(
      `${tools}/node, which is gone`,
    );

    const plain = `postern --home '/var/lib/${ODD}'`;
    await machine.ok(`${plain} service install && postern call gateway whoami && ${plain} service uninstall`);
    expect(await machine.ok("find /etc/systemd -name 'postern*'")).toBe("");
    expect(await machine.ok(`${plain} journal --json`)).toMatch(/"event":"stop"/);
  });

  test("a user unit serves with a sandbox, and says what keeps it from starting", async () => {
    const machine = await Machine.boot();
    const pi = (line) => machine.run(line, { user: "pi" });
    expect((await pi("postern service install --system")).stderr).toContain("needs root");
    expect((await pi("postern service install")).stderr).toContain("enable-linger");
    await machine.ok("loginctl enable-linger pi && systemctl start user@1000");
    await pi(`postern init && mkdir ~/app && echo '{"listen":{"port":80}}' > ~/.postern/config/postern.jsonc`);
    expect(await pi("postern service install")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("did not start"),
    });
    await pi("echo {} > ~/.postern/config/postern.jsonc");
    expect(await pi("postern service install && postern service status && postern doctor")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("postern.service (user unit): active (running)"),
    });
    const postern = "postern --home /home/pi/.postern";
    await machine.pair(postern);
    await machine.ok(`${postern} grant laptop --role coder --write /home/pi/app`);
    expect(await machine.ok(shell("id -un"))).toContain("pi");
    expect((await pi("postern service logs")).stdout).toContain("may not open that port");
    expect((await machine.run(`${postern} service uninstall`)).stderr).toContain("Run this as pi");
    expect(await pi("postern service uninstall; postern service status")).toMatchObject({ code: 1 });
  });

  test("root leaves nothing of its own in another user's home, and serves it as that user", async () => {
    const machine = await Machine.boot();
    const postern = "postern --home /home/pi/.postern";
    await machine.ok("postern init && rm -r ~/.postern/*", { user: "pi" });
    await machine.ok(`${postern} init && mkdir /srv/app`);
    await machine.pair(postern);
    await machine.ok(`${postern} grant laptop --role coder --write /srv/app && echo value | ${postern} secret set key`);
    expect((await machine.run(`${postern} doctor`)).stdout).toContain("pi cannot write /srv/app");
    await machine.ok(`systemd-run --unit=byhand /opt/bin/node /opt/bin/${postern} serve`);
    await until(async () => (await machine.run("postern call gateway whoami")).code === 0);
    expect((await machine.run(`${postern} service install`)).stderr).toContain("started by hand");
    expect(await machine.ok("find /home/pi ! -user pi")).toBe("");

    await machine.ok("systemctl stop byhand && chown root /home/pi/.postern/state/journal/*");
    expect((await machine.run(`${postern} doctor`)).stdout).toContain("sudo chown -R pi: /home/pi/.postern");
    expect((await machine.run(`${postern} service install --run-as postern`)).stderr).toContain("does not belong");
    await machine.ok("cp /opt/bin/postern.mjs /root && chmod 700 /root && rm -r /root/.postern");
    const hidden = await machine.run("node /root/postern.mjs service install --run-as postern");
    expect(hidden.stderr).toContain("postern cannot run");
    expect(await machine.ok("SUDO_USER=postern postern service install")).toContain(
      "/home/postern/.postern as postern",
    );
    expect((await machine.run("postern status")).stderr).toContain("--home /home/postern/.postern");
  });
});
