// A login session of its own: gnome-keyring, unlocked, on a bus that dbus-run-session has started.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { atEnd, folder } from "./scratch.js";

const SESSION = `
  printf password | gnome-keyring-daemon --foreground --unlock --components=secrets >/dev/null &
  until dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetNameOwner \\
    string:org.freedesktop.secrets >/dev/null 2>&1; do sleep 0.05; done
  until printf x | secret-tool store --label=ready ready yes; do sleep 0.05; done
  echo; read -r _; kill $!; wait`;

/** The bus starts no program by itself, so nothing can ask for a password. */
const busConfig = (socket) => `<busconfig><type>session</type><listen>unix:path=${socket}</listen>
  <policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`;

/** `env` leads to it. After `logOut`, `logIn` opens the same keyring at the same address. */
export async function keychain() {
  const home = folder();
  const config = `${folder({ "bus.conf": busConfig(`${home}/bus`) })}/bus.conf`;
  let child;
  const session = {
    env: { DBUS_SESSION_BUS_ADDRESS: `unix:path=${home}/bus` },
    async logIn() {
      child = spawn("dbus-run-session", [`--config-file=${config}`, "--", "sh", "-c", SESSION], {
        env: { PATH: process.env.PATH, HOME: home, XDG_RUNTIME_DIR: home },
        stdio: ["pipe", "pipe", "ignore"],
      });
      await once(child.stdout, "data");
    },
    async logOut() {
      if (child.exitCode === null) await once(child.stdin.end() && child, "exit");
    },
  };
  atEnd(session.logOut);
  await session.logIn();
  return session;
}
