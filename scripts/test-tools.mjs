// The tests use real programs. This installs the missing ones where it can, and otherwise says how.
// With --quick it installs nothing, and looks only for what the quick tests need.
import fs from "node:fs";
import { installLocked } from "./locked.mjs";
import { needPrograms, unpackProgram } from "./programs.mjs";

/** Program, and the package that holds it. */
const PACKAGES = {
  openssl: "openssl",
  bwrap: "bubblewrap",
  curl: "curl",
  faketime: "faketime",
  gdb: "gdb",
  git: "git",
  ip: "iproute2",
  unshare: "util-linux",
  nsenter: "util-linux",
  setpriv: "util-linux",
  script: "bsdutils",
  socat: "socat",
  make: "make",
  javac: "default-jdk-headless",
  mvn: "maven",
  python3: "python3",
  "systemd-analyze": "systemd",
  "dbus-daemon": "dbus",
  "gnome-keyring-daemon": "gnome-keyring",
  "secret-tool": "libsecret-tools",
  pkaction: "polkitd",
  setfacl: "acl",
  chromium: "chromium",
  ssh: "openssh-client",
  pip3: "python3-pip",
  wget: "wget",
  mosquitto_pub: "mosquitto-clients",
};

if (process.argv.includes("--quick")) {
  needPrograms({ bwrap: "bubblewrap", git: "git" }, { install: false });
  if (!fs.existsSync("node_modules/vitest")) {
    console.error("The quick tests install nothing. First run: npm run build");
    process.exit(1);
  }
} else {
  needPrograms(PACKAGES);
  // Installing these packages would start a server on every interface.
  unpackProgram("promtool", "prometheus", "test/programs/unpacked");
  unpackProgram("nats-server", "nats-server", "test/programs/unpacked", "usr/sbin");
  // sshd needs libwrap, which socat has brought.
  unpackProgram("sshd", "openssh-server", "test/programs/unpacked", "usr/sbin");
  unpackProgram("mosquitto", "mosquitto", "test/programs/unpacked", "usr/sbin", ["libdlt2"]);

  // Programs from npm have a manifest of their own, so that building postern never fetches them.
  installLocked("test/programs");
}
