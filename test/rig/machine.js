// A throwaway machine: the real systemd as PID 1, with journald, D-Bus, polkit and logind, in namespaces of its own.
// It shares only the read-only /usr with the host. It has no network but loopback, and sees none of the host's units.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect } from "vitest";
import { BUNDLE } from "./device.js";
import { atEnd, folder, until } from "./scratch.js";

/** A suite that boots machines, which only root can. */
export function withSystemd(suite) {
  if (process.getuid() === 0) return describe("on a real systemd", { timeout: 240_000 }, suite);
  console.warn("The tests on a real systemd are skipped: they need root.");
  describe.skip("on a real systemd", suite);
}

const USERS = { root: 0, messagebus: 101, polkitd: 102, pi: 1000, postern: 1001, nobody: 65534 };
const GROUPS = { ...USERS, adm: 4, tty: 5, dialout: 20, "systemd-journal": 103 };
const homeOf = (user) => (user === "root" ? "/root" : `/home/${user}`);

/** The only stock units that it has. Nothing that tunes the kernel or touches a device is among them. */
const STOCK = [
  ...["dbus.socket", "dbus.service", "polkit.service", "user@.service", "user-runtime-dir@.service", "user.slice"],
  ...["systemd-journald.socket", "systemd-journald.service", "systemd-logind.service"],
];
const lines = (entries, line) => Object.entries(entries).map(line).join("");

const ETC = {
  passwd: lines(USERS, ([name, id]) => `${name}:x:${id}:${id}::${homeOf(name)}:/bin/sh\n`),
  group: lines(GROUPS, ([name, id]) => `${name}:x:${id}:\n`),
  hosts: "127.0.0.1 localhost\n",
  "machine-id": "0123456789abcdef0123456789abcdef\n",
  "pam.d/systemd-user": "account required pam_permit.so\nsession required pam_permit.so\n",
  "polkit-1/rules.d/.keep": "",
  "systemd/journald.conf": "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=\n",
  "systemd/system/user@.service.d/runtime.conf": "[Service]\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i\n",
  "systemd/system/sysinit.target": "[Unit]\nDefaultDependencies=no\n",
  "systemd/system/basic.target": "[Unit]\nWants=systemd-journald.service dbus.socket\n",
  "systemd/system/multi-user.target": "[Unit]\nWants=basic.target dbus.service polkit.service systemd-logind.service\n",
};

/** Makes a system of an empty root that has /usr, and `seed()` at /seed. */
export const SETUP = `
  cp -r /seed/* /etc
  for user in pi postern; do install -d -m 750 -o $user -g $user /home/$user; done
  install -d -m 2755 -g systemd-journal /var/log/journal /var/log/journal/$(cat /etc/machine-id)
  install -D ${BUNDLE} /opt/bin/postern.mjs && ln -s postern.mjs /opt/bin/postern
  mv /etc/stock/* /lib/systemd/system && ln -s /run /var/run
  ln -s systemd-logind.service /lib/systemd/system/dbus-org.freedesktop.login1.service`;

export function seed() {
  const stock = STOCK.map((name) => [`stock/${name}`, fs.readFileSync(`/lib/systemd/system/${name}`)]);
  return folder({ ...ETC, ...Object.fromEntries(stock) });
}

const BOOT = `${SETUP}
  mount -t cgroup2 none /sys/fs/cgroup && mount --make-rshared /
  exec /lib/systemd/systemd --system --unit=multi-user.target --log-target=journal`;

function ownCgroup() {
  const mount = /^\S+ (\S+) cgroup2 /m.exec(fs.readFileSync("/proc/mounts", "utf8"))[1];
  const own = /^0::(.*)/m.exec(fs.readFileSync("/proc/self/cgroup", "utf8"))[1];
  const cgroup = fs.mkdtempSync(path.join(mount, own, "postern-test-"));
  fs.chmodSync(cgroup, 0o755);
  return cgroup;
}

export class Machine {
  /** `disk` puts systemd's state on a real file system, without which systemd-creds makes no host key. */
  static async boot({ disk = false } = {}) {
    const machine = new Machine();
    const cgroup = ownCgroup();
    const bubblewrap = [
      ...["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup", "--as-pid-1"],
      ...["--die-with-parent", "--new-session", "--info-fd", "3", "--hostname", "gateway", "--clearenv"],
      ...["--cap-drop", "CAP_SYS_TIME", "--cap-drop", "CAP_SYS_MODULE", "--cap-drop", "CAP_SYS_BOOT"],
      ...["--setenv", "container", "test", "--setenv", "PATH", "/usr/sbin:/usr/bin", "--ro-bind", "/usr", "/usr"],
      ...["bin", "sbin", "lib", "lib64"].flatMap((name) => ["--symlink", `usr/${name}`, `/${name}`]),
      ...["system", "system-generators", "user-generators"].flatMap((name) => ["--tmpfs", `/usr/lib/systemd/${name}`]),
      ...["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev", "--tmpfs", "/run"],
      ...[
        "--tmpfs",
        "/usr/local",
        "--dir",
        "/sys/fs/cgroup",
        "--dir",
        "/root",
        "--dir",
        "/srv",
        "--perms",
        "1777",
        "--dir",
        "/tmp",
      ],
      ...["--perms", "755", "--dir", "/etc", "--ro-bind", "/etc/alternatives", "/etc/alternatives"],
      ...(disk ? ["/var", "/var/lib"].flatMap((dir) => ["--perms", "755", "--dir", dir]) : []),
      ...(disk ? ["--bind", folder(), "/var/lib/systemd"] : []),
      ...["--ro-bind", seed(), "/seed", "--ro-bind", BUNDLE, BUNDLE, "--ro-bind", process.execPath, "/opt/bin/node"],
      ...["sh", "-ec", `chmod 755 /opt /opt/bin /sys /sys/fs; mount -t sysfs -o ro none /sys; ${BOOT}`],
    ];
    const enter = ['echo $$ > "$0/cgroup.procs" && exec bwrap "$@"', cgroup];
    const child = spawn("sh", ["-c", ...enter, ...bubblewrap], { stdio: ["ignore", "ignore", "inherit", "pipe"] });
    const ended = once(child, "exit");
    machine.pid = JSON.parse(await text(child.stdio[3]))["child-pid"];
    atEnd(async () => {
      if (child.exitCode === null) process.kill(machine.pid, "SIGKILL");
      await ended;
      await until(() => spawnSync("find", [cgroup, "-depth", "-type", "d", "-delete"]).status === 0);
    });
    await until(async () => {
      if (child.exitCode !== null) throw new Error("systemd did not start.");
      // Until systemd runs, entering the process might still reach the host's own root.
      if (fs.readFileSync(`/proc/${machine.pid}/comm`, "utf8") !== "systemd\n") return false;
      return (await machine.run("systemctl is-active multi-user.target")).code === 0;
    });
    // These kept systemd's start from tuning the host's kernel. A real machine's /proc has nothing laid over it.
    await machine.ok("for covered in $(findmnt -Rno TARGET -l /proc | tail -n +2 | tac); do umount -l $covered; done");
    // Only a journal on disk is split by user.
    await machine.ok("journalctl --flush");
    return machine;
  }

  /** Starts a program there, as one of its users, under `wrapper` if there is one. */
  spawn(args, { user = "root", wrapper = [] } = {}) {
    const child = spawn("nsenter", [
      ...["--target", String(this.pid), "--all", "--root", "--wd"],
      ...["setpriv", "--reuid", user, "--regid", user, "--init-groups"],
      ...["env", "-i", `HOME=${homeOf(user)}`, "PATH=/opt/bin:/usr/sbin:/usr/bin", ...wrapper, ...args],
    ]);
    child.stdin.on("error", () => {});
    return child;
  }

  /** Runs a shell command line there. */
  async run(line, { user, input = "" } = {}) {
    const child = this.spawn(["sh", "-ec", line], { user });
    child.stdin.end(input);
    const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
    return { code, stdout, stderr };
  }

  /** The output of a command line that must succeed. */
  async ok(line, options) {
    const { code, stdout, stderr } = await this.run(line, options);
    expect(code, `${line}: ${stderr}${stdout}`).toBe(0);
    return stdout;
  }

  /** Makes root's own home a laptop, pinned by the device that the command `postern` operates, and pinning it. */
  pair(postern) {
    return this.ok(`
      postern init && postern id | ${postern} peer add laptop --key -
      ${postern} id | postern peer add gateway --key - --url http://127.0.0.1:7717`);
  }

  /** Runs, as root, the command that ends a remedy. */
  apply(advice, first) {
    return this.ok(new RegExp(`${first}.*`).exec(advice)[0].replaceAll("sudo ", ""));
  }

  /** Installs a system unit with this `[Service]` section, and starts it. */
  async unit(name, service) {
    await this.write(`/etc/systemd/system/${name}.service`, `[Service]\n${service}\n`);
    await this.ok(`systemctl daemon-reload && systemctl start ${name}`);
  }

  write(file, input, user) {
    return this.ok(`mkdir -p '${path.dirname(file)}' && cat > '${file}'`, { input, user });
  }
}
