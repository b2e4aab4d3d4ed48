import { beforeAll, expect, test } from "vitest";
import { Machine, until, withSystemd } from "../rig/index.js";

const DEVICE = "postern --home /home/postern/.postern";
const SLEEPS = "ExecStart=/bin/sleep infinity";
const CONFIG = { labels: [{ unit: "billing", level: "confidential" }] };

withSystemd(() => {
  let machine;
  const call = async (tool, args) => {
    const { stdout } = await machine.run(`postern call gateway ${tool} '${JSON.stringify(args)}' --json`);
    const { content, isError, _meta } = JSON.parse(stdout);
    return { text: content[0].text, isError, verdict: _meta["postern/verdict"] };
  };
  const read = async (args) => (await call("host_read", args)).text;
  const restart = async (unit) => {
    await machine.ok(`${DEVICE} approve ${(await call("host_restart", { unit })).verdict.id}`);
    return call("host_restart", { unit });
  };
  const pidOf = (unit) => machine.ok(`systemctl show --value -p MainPID ${unit}`);
  const grant = async (flags) => (await machine.run(`${DEVICE} grant laptop --add ${flags}`)).stderr;
  /** Grants a unit, and adds the polkit rule that grant asks for. */
  const allow = async (unit) => {
    await machine.apply(await grant(`--units ${unit}`), `printf.*"${unit}.service"`);
    await until(async () => (await call("host_restart", { unit })).verdict.decision === "ask");
  };
  /** A unit that prints this, and stays. */
  const printing = async (name, output) => {
    await machine.write(`/srv/${name}.txt`, `${output}\nthe end\n`);
    await machine.unit(name, `ExecStart=/bin/sh -c 'cat /srv/${name}.txt; exec sleep infinity'\nLogRateLimitBurst=0`);
    await until(async () => (await machine.ok(`journalctl -u ${name}`)).includes("the end"));
  };

  beforeAll(async () => {
    machine = await Machine.boot();
    await machine.write("/home/postern/.postern/config/postern.jsonc", JSON.stringify(CONFIG), "postern");
    await machine.ok("postern service install --run-as postern");
    await machine.pair(DEVICE);
    await machine.ok(`${DEVICE} grant laptop --tools whoami`);
    await machine.unit("app", SLEEPS);
  });

  test("without the right to logs, grant and the tool name the group, and other topics work", async () => {
    const advice = await grant("--tools 'host_*' --units app");
    expect(await read({ topic: "log", unit: "app" })).toContain("sudo usermod -aG systemd-journal postern");
    expect(await read({ topic: "kernel" })).toContain("may not read the host's logs");
    expect(await read({ topic: "processes" })).toMatch(/root .* sleep +app.service/);
    await machine.apply(advice, "sudo usermod");
    await machine.ok(`${DEVICE} service install`);
    expect(await read({ topic: "log", unit: "app" })).toContain("Started app.service");
    expect(await read({ topic: "kernel", since: "1h" })).toBe("The log has no entry for that time.");
  });

  test("the right to restart is tested without a restart, and its rule gives no more than that", async () => {
    const before = await pidOf("app");
    const refused = await call("host_restart", { unit: "app" });
    expect(refused.verdict).toMatchObject({ decision: "deny", code: "unit_closed" });
    expect((await machine.run(`${DEVICE} doctor`)).stdout).toContain("postern may not restart app.service");
    await allow("app");
    expect(await machine.ok(`${DEVICE} doctor`)).toContain("app.service can be restarted");
    for (const line of ["stop app", "restart dbus"]) {
      expect((await machine.run(`systemctl --no-ask-password ${line}`, { user: "postern" })).code).not.toBe(0);
    }
    expect(await pidOf("app")).toBe(before);
    expect((await restart("app")).text).toMatch(/was restarted.*Started app.service/s);
    expect(await pidOf("app")).not.toBe(before);
  });

  test("a unit that dies again is an error, with its log", async () => {
    await machine.unit("dies", "ExecStart=/bin/sh -c 'echo no database; sleep 0.3; exit 3'");
    await allow("dies");
    expect(await restart("dies")).toMatchObject({
      isError: true,
      text: expect.stringMatching(/did not stay up.*exit-code 3.*no database/s),
    });
  });

  test("a unit that is still starting is no success", async () => {
    await machine.unit("slow", `ExecStartPre=/bin/sh -c 'test ! -e /srv/slow || sleep 60'\n${SLEEPS}`);
    await machine.write("/srv/slow", "");
    await allow("slow");
    expect(await restart("slow")).toMatchObject({ isError: true, text: expect.stringContaining("still restarting") });
  });

  test("postern's own unit, an alias and a missing unit are refused before anyone is asked", async () => {
    await machine.ok("ln -s postern.service /etc/systemd/system/door.service && systemctl daemon-reload");
    const advice = await grant("--units postern,door,missing");
    const reasons = { postern: "postern itself runs in", door: "another name for postern.service", missing: "no unit" };
    for (const [unit, why] of Object.entries(reasons)) {
      expect(advice).toContain(why);
      expect(await call("host_restart", { unit })).toMatchObject({
        text: expect.stringContaining(why),
        verdict: { decision: "deny" },
      });
    }
  });

  test("a log is bounded, pages back without a gap, and holds no stored secret, escape or forged entry", async () => {
    await machine.ok(`printf 'first-line\\nsecond-line' | ${DEVICE} secret set pem`);
    await machine.ok(`echo 'tok"en-123' | ${DEVICE} secret set token`);
    const numbered = Array.from({ length: 300 }, (_, index) => `line ${index} ${"x".repeat(20)}`);
    const odd = [
      "first-line",
      "second-line",
      `${"y".repeat(1960)}tok"en-123${"y".repeat(9000)}`,
      "\x1b[31mred\x1b[0m °C\rforged",
    ];
    await printing("chatty", [...numbered, ...odd].join("\n"));
    await grant("--units chatty");
    const pages = [await read({ topic: "log", unit: "chatty" })];
    expect(pages[0]).toMatch(/secret pem.*secret pem.*more characters.*: red °C\\rforged\n.*the end$/s);
    expect(pages[0]).not.toMatch(/-line|tok"/);
    for (let earlier; ; pages.unshift(await read({ topic: "log", unit: "chatty", until: earlier }))) {
      expect(Buffer.byteLength(pages[0])).toBeLessThanOrEqual(12_000);
      earlier = /until: "(.*?)"/.exec(pages[0])?.[1];
      if (!earlier) break;
    }
    expect([...new Set(pages.join("\n").match(/line \d+ x+/g))]).toEqual(numbered);
    expect(await read({ topic: "log", unit: "chatty", since: "1h" })).toBe(pages.at(-1));
    expect(await read({ topic: "log", unit: "chatty", since: "2999-01-01" })).toContain("no entry");
  });

  test("paging goes on past more entries of one instant than a page holds", async () => {
    await printing("burst", Array(450).fill("x").join("\n"));
    await grant("--units burst");
    const asked = [];
    for (let earlier; ; asked.push(earlier)) {
      earlier = /until: "(.*?)"/.exec(await read({ topic: "log", unit: "burst", until: earlier }))?.[1];
      if (!earlier) break;
      expect(asked).not.toContain(earlier);
    }
    expect(asked).not.toEqual([]);
  });

  test("a listing shows no description, and no instance of another unit", async () => {
    await machine.ok("systemd-run --unit=session@alice sh -c 'exec sleep infinity' --password=hunter2");
    const shown = (await read({ topic: "units" })) + (await read({ topic: "processes" }));
    expect(shown).toMatch(/YOUR UNITS\napp.service +active.*OTHER SERVICES.*session@\*.service +active/s);
    expect(shown).not.toMatch(/alice|hunter2/);
  });

  test("temperatures, or why there are none", async () => {
    await machine.ok("mount -t tmpfs -o mode=755 none /sys/class");
    expect(await read({ topic: "temperature" })).toContain("no temperature sensor");
    await machine.ok(`cd /sys/class && mkdir -p thermal/thermal_zone0 thermal/thermal_zone1 hwmon/hwmon0
      echo cpu-thermal > thermal/thermal_zone0/type && echo 48312 > thermal/thermal_zone0/temp
      echo nvme > hwmon/hwmon0/name && echo -5000 > hwmon/hwmon0/temp1_input`);
    expect(await read({ topic: "temperature" })).toMatch(/^cpu-thermal +48.3 °C\nnvme +-5.0 °C$/);
  });

  test("a labelled log needs clearance and taints, and a restart does neither", async () => {
    await printing("billing", "card 4111");
    await allow("billing");
    expect((await call("host_read", { topic: "log", unit: "billing" })).verdict.code).toBe("not_cleared");
    expect((await restart("billing")).text).toMatch(
      /restarted.*\n\nIts log is labelled confidential, above your clearance.$/,
    );
    await grant("--clearance confidential");
    expect((await restart("billing")).text).not.toContain("4111");
    const tainted = async () => JSON.parse(await machine.ok(`${DEVICE} status --json`)).callers[0].tainted;
    expect(await tainted()).toBe(false);
    expect(await read({ topic: "log", unit: "billing" })).toContain("card 4111");
    expect(await tainted()).toBe(true);
  });

  test("a unit of the service's own user needs no polkit rule", async () => {
    await machine.ok("loginctl enable-linger postern && systemctl start user@1001");
    await machine.write("/home/postern/.config/systemd/user/own.service", `[Service]\n${SLEEPS}\n`, "postern");
    expect(await grant("--units own")).not.toContain("own.service");
    expect((await restart("own")).text).toMatch(/own.service was restarted.*Started own.service/s);
  });

  test("without systemd, units say so and the rest works", async () => {
    await machine.write("/usr/local/bin/dmesg", "#!/bin/sh\necho '[1.0] older'; echo '[2.0] newer'\n");
    await machine.ok("chmod +x /usr/local/bin/dmesg && mv /run/systemd/system /run/systemd/hidden");
    expect(await read({ topic: "units" })).toContain("does not run systemd");
    expect((await call("host_restart", { unit: "app" })).verdict.code).toBe("tool_unavailable");
    expect(await read({ topic: "kernel" })).toBe("[1.0] older\n[2.0] newer");
    expect(await read({ topic: "memory" })).toContain("available");
  });
});
