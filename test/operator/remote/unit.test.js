import { once } from "node:events";
import { expect, test } from "vitest";
import { Machine, until, withSystemd } from "../../rig/index.js";
import { PASSPHRASE } from "../../rig/operator.js";
import { UNDER_PTY } from "../../rig/terminal.js";

withSystemd(() => {
  test("another user operates a hardened system unit, and repairs its config after a restart", async () => {
    const machine = await Machine.boot();
    async function atLaptop(...args) {
      const child = machine.spawn(["postern", ...args], { user: "pi", wrapper: UNDER_PTY });
      let screen = "";
      child.stdout.on("data", (text) => {
        screen += text;
        if (/(passphrase|key|again): $/.test(screen)) child.stdin.write(`${PASSPHRASE}\r`);
      });
      expect((await once(child, "close"))[0], screen).toBe(0);
      return screen;
    }
    const postern = "postern --home /var/lib/postern";
    await machine.ok(`usermod -aG systemd-journal postern && ${postern} service install --run-as postern`);
    const { invitation } = JSON.parse(await machine.ok(`${postern} invite laptop --operator --json`));
    await atLaptop("join", invitation);
    expect(await atLaptop("--on", "gateway", "status")).toMatch(/Unit +postern\S* .*active/);
    await machine.ok("rm /var/lib/postern/config/postern.jsonc && systemctl restart postern");
    await until(async () => (await machine.run(`${postern} status`)).stdout.includes(", up "));
    expect(await atLaptop("--on", "gateway", "service", "logs")).toContain("Only remote operators are served");
    await atLaptop("--on", "gateway", "config", "restore");
    expect(await atLaptop("--on", "gateway", "doctor")).toContain("Found no fault");
  });
});
