import { spawn } from "node:child_process";
import fs from "node:fs";
import { atEnd, folder, until } from "../rig/index.js";

/** A pseudo-terminal in place of a serial port, with a modem behind it that answers `AT`. */
export async function serialDevice() {
  const link = `${folder()}/port`;
  const socat = spawn("socat", [`pty,rawer,link=${link}`, "-"]);
  atEnd(() => socat.kill());
  const print = (text) => socat.stdin.write(text);
  socat.stdout.on("data", (data) => String(data).includes("\r") && print("OK\r\n> "));
  await until(() => fs.existsSync(link));
  return { path: fs.realpathSync(link), print };
}
