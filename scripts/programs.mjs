import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { isatty } from "node:tty";

const INSTALLERS = {
  "apt-get": "apt-get update -qq && apt-get install -y -qq",
  dnf: "dnf install -y",
  pacman: "pacman -S --noconfirm --needed",
  apk: "apk add",
};

const has = (program) => spawnSync("sh", ["-c", `command -v ${program}`]).status === 0;

/** Asks at the terminal. Without one, the answer is no. */
const confirmed = (question) =>
  isatty(0) &&
  spawnSync(
    "sh",
    ["-c", 'printf "%s [y/N] " "$0"; read -r answer; case $answer in [yY]*) ;; *) exit 1; esac', question],
    {
      stdio: "inherit",
    },
  ).status === 0;

/**
 * Given programs and the packages that hold them, installs the missing ones: as root at once, and through sudo only
 * after a yes at the terminal. Otherwise it stops, with the command that would.
 */
export function needPrograms(packages, { install = true } = {}) {
  const missing = () => Object.keys(packages).filter((program) => !has(program));
  if (missing().length === 0) return;
  const installer = INSTALLERS[Object.keys(INSTALLERS).find(has)];
  const wanted = [...new Set(missing().map((program) => packages[program]))].join(" ");
  const command = `${installer ?? "YOUR-PACKAGE-MANAGER install"} ${wanted}`;
  if (install && installer && process.getuid() === 0) {
    console.error(`Installing system packages: ${command}`);
    spawnSync("sh", ["-c", command], { stdio: "inherit" });
  } else if (
    install &&
    installer &&
    has("sudo") &&
    confirmed(`Missing: ${missing().join(", ")}. Run sudo sh -c '${command}'?`)
  ) {
    spawnSync("sudo", ["sh", "-c", command], { stdio: "inherit" });
  }
  if (missing().length === 0) return;
  console.error(`This needs ${missing().join(", ")}. Run the following, then try again:\n  sudo sh -c '${command}'`);
  process.exit(1);
}

/**
 * Takes one program out of a Debian package into `folder`/usr/bin, unless the machine has it, and the files of the
 * packages in `libraries` into `folder`/usr/lib. Nothing is installed.
 */
export function unpackProgram(program, debianPackage, folder, from = "usr/bin", libraries = []) {
  const there = () => has(program) || fs.existsSync(`${folder}/usr/bin/${program}`);
  if (there()) return;
  console.error(`Unpacking ${program}, from the Debian package ${debianPackage}, into ${folder}`);
  fs.mkdirSync(`${folder}/usr/bin`, { recursive: true });
  fs.mkdirSync(`${folder}/usr/lib`, { recursive: true });
  const download = `apt-get download -qq ${[debianPackage, ...libraries].join(" ")}`;
  const unpack = [
    `dpkg-deb --fsys-tarfile ${debianPackage}_*.deb | tar -x -C usr/bin --strip-components=3 ./${from}/${program}`,
    ...libraries.map(
      (name) =>
        `dpkg-deb --fsys-tarfile ${name}_*.deb | tar -x -C usr/lib --strip-components=4 --wildcards './usr/lib/*'`,
    ),
    "rm *.deb",
  ].join("; ");
  spawnSync("sh", ["-c", `{ ${download} || { apt-get update -qq && ${download}; }; } && { ${unpack}; }`], {
    cwd: folder,
    stdio: "inherit",
  });
  if (there()) return;
  console.error(`This needs ${program}, from the package ${debianPackage}. Put it on the PATH, then try again.`);
  process.exit(1);
}
