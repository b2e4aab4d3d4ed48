// The tests use real programs. This installs the missing ones where it can, and otherwise says how.
import { spawnSync } from "node:child_process";
import { installLocked } from "./locked.mjs";

/** Program, and the package that holds it. */
const PACKAGES = {
  openssl: "openssl",
  bwrap: "bubblewrap",
  curl: "curl",
  faketime: "faketime",
  git: "git",
  ip: "iproute2",
  unshare: "util-linux",
  nsenter: "util-linux",
  make: "make",
  python3: "python3",
  "systemd-analyze": "systemd",
  "dbus-daemon": "dbus",
  pkaction: "polkitd",
  setfacl: "acl",
};
const INSTALLERS = {
  "apt-get": "apt-get update -qq && apt-get install -y -qq",
  dnf: "dnf install -y",
  pacman: "pacman -S --noconfirm --needed",
  apk: "apk add",
};

const has = (program) => spawnSync("sh", ["-c", `command -v ${program}`]).status === 0;
const missing = () => Object.keys(PACKAGES).filter((program) => !has(program));

if (missing().length > 0) {
  const packages = [...new Set(missing().map((program) => PACKAGES[program]))].join(" ");
  const installer = INSTALLERS[Object.keys(INSTALLERS).find(has)];
  const command = `${installer ?? "YOUR-PACKAGE-MANAGER install"} ${packages}`;
  const [program, ...args] = [...(process.getuid() === 0 ? [] : ["sudo", "-n"]), "sh", "-c", command];
  if (installer) spawnSync(program, args, { stdio: "inherit" });
  if (missing().length > 0) {
    console.error(`The tests need ${missing().join(", ")}. Run this, then try again:\n  sudo sh -c '${command}'`);
    process.exit(1);
  }
}

// Programs from npm have a manifest of their own, so that building postern never fetches them.
installLocked("test/programs");
