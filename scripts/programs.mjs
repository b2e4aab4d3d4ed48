import { spawnSync } from "node:child_process";
import fs from "node:fs";

const INSTALLERS = {
  "apt-get": "apt-get update -qq && apt-get install -y -qq",
  dnf: "dnf install -y",
  pacman: "pacman -S --noconfirm --needed",
  apk: "apk add",
};

const has = (program) => spawnSync("sh", ["-c", `command -v ${program}`]).status === 0;

/** Given programs and the packages that hold them, installs the missing ones, or stops with the command that would. */
export function needPrograms(packages) {
  const missing = () => Object.keys(packages).filter((program) => !has(program));
  if (missing().length === 0) return;
  const installer = INSTALLERS[Object.keys(INSTALLERS).find(has)];
  const wanted = [...new Set(missing().map((program) => packages[program]))].join(" ");
  const command = `${installer ?? "YOUR-PACKAGE-MANAGER install"} ${wanted}`;
  const [program, ...args] = [...(process.getuid() === 0 ? [] : ["sudo", "-n"]), "sh", "-c", command];
  if (installer) spawnSync(program, args, { stdio: "inherit" });
  if (missing().length === 0) return;
  console.error(`This needs ${missing().join(", ")}. Run the following, then try again:\n  sudo sh -c '${command}'`);
  process.exit(1);
}

/** Takes one program out of a Debian package into `folder`/usr/bin, unless the machine has it. Nothing is installed. */
export function unpackProgram(program, debianPackage, folder) {
  const there = () => has(program) || fs.existsSync(`${folder}/usr/bin/${program}`);
  if (there()) return;
  fs.mkdirSync(folder, { recursive: true });
  const download = `apt-get download -qq ${debianPackage}`;
  const unpack = `dpkg-deb --fsys-tarfile *.deb | tar -x ./usr/bin/${program}; rm *.deb`;
  spawnSync("sh", ["-c", `{ ${download} || { apt-get update -qq && ${download}; }; } && { ${unpack}; }`], {
    cwd: folder,
    stdio: "inherit",
  });
  if (there()) return;
  console.error(`This needs ${program}, from the package ${debianPackage}. Put it on the PATH, then try again.`);
  process.exit(1);
}
