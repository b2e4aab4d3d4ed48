// An emulated 1 GB machine with Debian's kernel and systemd, and so with every controller of cgroup v2.
// It has no network device, and sees only the host's /usr, read-only.
import { execFileSync, spawn } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";
import { needPrograms } from "../../scripts/programs.mjs";
import { atEnd, BUNDLE, folder, SETUP, seed } from "../rig/index.js";

const UNPACKED = path.resolve("test/programs/unpacked/kernel");
/** In the order in which they depend on each other. */
const MODULES =
  "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p";

const sh = (line, cwd) => execFileSync("bash", ["-ec", line], { cwd, stdio: ["ignore", "ignore", "inherit"] });

/** Takes the kernel, its modules for a shared folder, and busybox out of their packages. Nothing is installed. */
function unpack() {
  if (fs.existsSync(`${UNPACKED}/vmlinuz`)) return;
  fs.mkdirSync(UNPACKED, { recursive: true });
  sh(
    `set -o pipefail; apt-get download -qq busybox-static $(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2 }')
    dpkg-deb --fsys-tarfile busybox*.deb | tar -xO --wildcards '*bin/busybox' >busybox && chmod +x busybox
    dpkg-deb --fsys-tarfile linux*.deb | tar -x --transform 's,.*/,,' --wildcards '*/vmlinuz*' $(printf '*/%s.ko ' ${MODULES})
    rm *.deb && mv vmlinuz-* vmlinuz`,
    UNPACKED,
  );
}

/** bubblewrap cannot leave an initial RAM disk, so the root is a tmpfs. */
const INIT = `#!/busybox sh
for name in ${MODULES}; do /busybox insmod /$name.ko; done
/busybox mkdir /new && /busybox mount -t tmpfs -o mode=755 none /new && cd /new
/busybox mkdir -p usr etc dev proc sys run tmp root srv opt/bin given
/busybox mount -t devtmpfs none dev
for name in usr given; do /busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 $name $name; done
for name in bin sbin lib lib64; do /busybox ln -s usr/$name $name; done
exec /busybox switch_root /new /bin/sh /given/boot`;

const BOOT = `export PATH=/usr/sbin:/usr/bin
  for name in system system-generators user-generators; do mount -t tmpfs none /usr/lib/systemd/$name; done
  ln -s /given/seed /seed && ln -s /given/bin/node /opt/bin/node && chmod 1777 /tmp
  ${SETUP.replace(BUNDLE, "/given/postern.mjs")}
  cp /given/shell.service /etc/systemd/system
  exec /lib/systemd/systemd --unit=shell.service --show-status=no --log-target=journal`;

/** Runs each line that comes over the serial port. Both ways are in Base64. */
const SHELL = `stty -echo; echo =
  while read -r line; do echo "=$(echo "$line" | base64 -d | bash -e 2>&1 | base64 -w0)"; done`;

const SHELL_UNIT = `[Unit]
Wants=multi-user.target
After=multi-user.target
[Service]
Environment=HOME=/root PATH=/opt/bin:/usr/sbin:/usr/bin
ExecStart=sh -c 'exec bash /given/shell </dev/ttyS0 >/dev/ttyS0'`;

/** Gives a function that runs a shell command line there as root, and returns its output. */
export async function boot() {
  needPrograms({ "qemu-system-x86_64": "qemu-system-x86", cpio: "cpio" });
  unpack();
  const given = folder({ boot: BOOT, shell: SHELL, "shell.service": SHELL_UNIT });
  const start = folder({ init: INIT });
  sh(`cp -r ${seed()} seed; cp ${BUNDLE} .; install -D ${process.execPath} bin/node; chmod -R a+rX .`, given);
  sh(`cp ${UNPACKED}/{busybox,*.ko} .; chmod +x init; ls | cpio -o -H newc --quiet >${given}/initrd`, start);
  const shared = Object.entries({ usr: "/usr", given }).flatMap(([name, from]) => [
    "-virtfs",
    `local,path=${from},mount_tag=${name},security_model=none,readonly=on,multidevs=remap`,
  ]);
  const qemu = spawn("qemu-system-x86_64", [
    ...["-accel", "tcg", "-m", "1024", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"],
    ...["-kernel", `${UNPACKED}/vmlinuz`, "-initrd", `${given}/initrd`, ...shared],
    ...["-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off"],
  ]);
  atEnd(() => qemu.kill("SIGKILL"));
  const lines = readline.createInterface(qemu.stdout)[Symbol.asyncIterator]();
  async function answer(said = "") {
    const { value, done } = await lines.next();
    if (done) throw new Error(`The machine stopped:\n${said}`);
    return value.startsWith("=") ? String(Buffer.from(value.slice(1), "base64")) : answer(`${said}${value}\n`);
  }
  await answer();
  return (line) => {
    qemu.stdin.write(`${Buffer.from(line).toString("base64")}\n`);
    return answer();
  };
}
