import { spawnSync } from "node:child_process";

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
