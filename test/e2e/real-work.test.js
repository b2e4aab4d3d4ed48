import { once } from "node:events";
import https from "node:https";
import { expect, test } from "vitest";
import { BASIC, privateSite, published, sh, TOKEN } from "../egress/credentials/servers.js";
import { certificateFor } from "../egress/network.js";
import { atEnd, Machine, until, withSystemd } from "../rig/index.js";

const PASSWORD = "correct-horse-staple";
const SETTINGS = `PORT=3000\nDB_PASSWORD=${PASSWORD}\n`;

const PROJECT = {
  ".gitignore": "node_modules\n",
  ".npmrc": "@team:registry=https://git.test/team/npm/\n",
  "package.json": '{"name":"app","dependencies":{"@team/tiny":"1.0.0"}}\n',
  "volts.js": "exports.volts = (raw) => raw / 100;\n",
  "app.js": `const { PORT, DB_PASSWORD } = process.env;
    const page = require("@team/tiny").name + ": " + require("./volts").volts(2304) + " V";
    require("http").createServer((_, response) => response.end(page))
      .listen(PORT, "localhost", () => console.log("port " + PORT + ", password " + DB_PASSWORD));\n`,
  "meter.py": `import socket, struct
meter = socket.create_connection(("192.168.77.20", 502))
meter.sendall(struct.pack(">HHHBBHH", 1, 0, 6, 1, 3, 0, 1))
print("register 0 is", struct.unpack(">HHHBBBH", meter.makefile("rb").read(11))[-1])\n`,
  "calibrate.sh": 'read -p "Save the calibration? [y/n] " answer; [ "$answer" = y ] && echo 10 > scale && echo Saved\n',
};

/** The meter answers Modbus's "read holding registers" with 2304. Port 443 leads to the test's own server. */
const FIELD = `
  const net = require("net");
  const quiet = (socket) => socket.on("error", () => {});
  net.createServer((socket) => quiet(socket).on("data", (request) =>
    socket.write(Buffer.from([...request.subarray(0, 4), 0, 5, request[6], 3, 2, 9, 0])))).listen(502, "192.168.77.20");
  net.createServer((socket) => quiet(socket).pipe(quiet(net.connect("/srv/site.sock"))).pipe(socket))
    .listen(443, "192.168.77.10");`;
const CABLE = `
  ip link add plant type veth peer name plant netns 1
  ip address add 192.168.77.10/24 dev plant && ip address add 192.168.77.20/24 dev plant && ip link set plant up
  nsenter -t 1 -n sh -ec 'ip address add 192.168.77.1/24 dev plant && ip link set plant up'
  exec /opt/bin/node /srv/field.js`;

async function gatewayWithField(root) {
  const machine = await Machine.boot();
  const { key, cert } = certificateFor("git.test");
  const site = https.createServer({ key, cert }, privateSite(root));
  await once(site.listen(`/proc/${machine.pid}/root/srv/site.sock`), "listening");
  atEnd(() => site.close().closeAllConnections());
  await machine.write("/srv/field.js", FIELD);
  await machine.write("/srv/cable.sh", CABLE);
  await machine.write("/etc/ssl/certs/ca-certificates.crt", cert);
  await machine.ok("echo 192.168.77.10 git.test >> /etc/hosts");
  await machine.unit("field", "ExecStart=/usr/bin/unshare --net sh -e /srv/cable.sh");
  await until(
    async () => (await machine.run("curl -sf -o /dev/null -w '%{http_code}' https://git.test")).stdout === "401",
  );
  return machine;
}

withSystemd(() => {
  test("clone, install, fix, run, look, measure, answer and push, with one approval and no secret shown", async () => {
    const root = published(PROJECT);
    const machine = await gatewayWithField(root);
    const [home, work] = ["/home/pi/.postern", "/home/pi/work"];
    const device = `postern --home ${home}`;

    // The operator sets the gateway up once.
    await machine.ok(`mkdir ${work}`, { user: "pi" });
    await machine.ok("postern service install --run-as pi");
    await machine.pair(device);
    const hostSecrets = [{ url: "https://git.test/team", secret: "git-token", user: "deploy", commands: true }];
    await machine.write(`${home}/config/postern.jsonc`, JSON.stringify({ hostSecrets }), "pi");
    await machine.ok(`${device} secret set git-token`, { input: TOKEN });
    const hosts = "git.test,192.168.77.10,192.168.77.20:502";
    await machine.ok(`${device} grant laptop --role coder --write ${work} --hosts ${hosts} --secret-files app/.env`);
    await machine.ok(`${device} service install`);
    await until(async () => (await machine.run("postern call gateway whoami")).code === 0);
    expect(await machine.ok("stat -c %U /proc/$(systemctl show -P MainPID postern)/status")).toBe("pi\n");
    const records = async () => (await machine.ok(`${device} journal --json`)).trim().split("\n").map(JSON.parse);
    const before = (await records()).length;

    let shown = "";
    const attempt = async (tool, args) => {
      const { code, stdout, stderr } = await machine.run(`postern call gateway ${tool} "$(cat)"`, {
        input: JSON.stringify(args),
      });
      shown += stdout + stderr;
      return { code, text: stdout + stderr };
    };
    const call = async (tool, args) => {
      const { code, text } = await attempt(tool, args);
      expect(code, text).toBe(0);
      return text;
    };
    const shell = (command, more) => call("shell_exec", { command, ...more });

    await shell("git clone -q https://git.test/team/app.git && cd app && git switch -c fix && npm install");
    await machine.write(`${work}/app/.env`, SETTINGS, "pi");
    expect(await call("file_read", { path: "app/volts.js" })).toContain("raw / 100");
    await call("file_edit", { path: "app/volts.js", old: "100", new: "10" });
    await shell("cd app && node --env-file .env app.js", { name: "app", wait_s: 0 });
    while (!shown.includes("port 3000")) await call("job_read", { id: "app", wait_s: 5 });
    expect(shown).toContain("port 3000, password [secret DB_PASSWORD]");

    const forward = machine.spawn(["postern", "forward", "gateway", "8080:3000"]);
    expect(String(await once(forward.stdout, "data"))).toBe("listening on 127.0.0.1:8080\n");
    expect(await machine.ok("curl -sS http://127.0.0.1:8080")).toBe("TINY JS: 230.4 V");

    expect(await shell("python3 app/meter.py")).toContain("register 0 is 2304");
    const prompt = await shell("cd app && bash calibrate.sh", { tty: true });
    expect(prompt).toContain("Save the calibration? [y/n]");
    expect(await call("job_write", { id: /as job (\w+)/.exec(prompt)[1], input: "y\n" })).toContain("Saved");

    const command = 'cd app && git add -A && git commit -qm "Mend the scale" && git push -u origin fix';
    const [, id] = /postern approve (\w+)/.exec((await attempt("shell_exec", { command })).text);
    const waiting = await machine.ok(`${device} approvals`);
    expect(waiting).toContain("git push https://git.test/team/app.git, with the stored secret git-token");
    await machine.ok(`${device} approve ${id}`);
    await shell(command);

    expect(sh("git -C team/app.git show fix:volts.js fix:scale", root)).toBe(
      "exports.volts = (raw) => raw / 10;\n10\n",
    );
    expect(sh("git -C team/app.git ls-tree --name-only fix", root)).not.toContain(".env");
    expect(await machine.ok(`git -C ${work}/app rev-parse --abbrev-ref @{u}`, { user: "pi" })).toBe("origin/fix\n");
    expect(await machine.ok("curl -sS http://127.0.0.1:8080")).toBe("TINY JS: 230.4 V");

    // How often job_read is called depends on how fast the commands are.
    const calls = (await records()).slice(before).filter(({ kind, tool }) => kind === "call" && tool !== "job_read");
    expect(calls.map(({ tool, decision }) => `${tool} ${decision}`)).toEqual([
      ...["shell_exec", "file_read", "file_edit", "shell_exec", "port_forward"].map((tool) => `${tool} allow`),
      ...["shell_exec", "shell_exec", "job_write"].map((tool) => `${tool} allow`),
      ...["shell_exec ask", "shell_exec allow"],
    ]);
    expect(await machine.ok(`${device} approvals --json`)).toBe("[]\n");

    await machine.ok("systemctl stop postern");
    const secrets = [TOKEN, BASIC, PASSWORD];
    const said = shown + waiting + (await machine.ok("journalctl -u postern"));
    expect(secrets.filter((secret) => said.includes(secret))).toEqual([]);
    const holding = await machine.ok(
      `grep -rlF -D skip ${secrets.map((each) => `-e ${each}`).join(" ")} /home/pi /root`,
    );
    const files = holding.split("\n").filter(Boolean);
    expect(files.sort()).toEqual([`${home}/certs/secrets/git-token`, `${work}/app/.env`]);
  });
});
