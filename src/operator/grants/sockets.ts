// Checks the Unix sockets of a grant, and says what each one gives away.
import fs from "node:fs";
import type { Home } from "../../home/home.ts";
import { attempt, usage } from "../../lib/errors.ts";
import { realPath } from "../../lib/fs/files.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { within, withinAny } from "../../lib/paths.ts";
import { INSIDE } from "../../sandbox/system.ts";
import { accessError } from "../access.ts";

/** Servers that run whatever their clients ask, outside the sandbox and as the user that they run as. */
const RUNS_ANYTHING =
  /docker|containerd|podman|crio|buildkit|balena|lxd|incus|libvirt|snapd|supervisor|tmux|screen|\.X11-unix|\/systemd\/private$|\/bus$/;
const SYSTEM_BUS = /\/system_bus_socket$/;

const statOf = (file: string): fs.Stats | undefined => attempt(() => fs.statSync(file));

/** The real path of a socket that may be granted. It need not exist yet, since its server may be down. */
export function grantableSocket(home: Home, given: string): string {
  const socket = realPath(typedPath(given));
  if (within(home.dir, socket)) throw usage(`${given} cannot be granted: it is in postern's own home, ${home.dir}.`);
  if (withinAny(["/proc", "/dev", "/run/postern", INSIDE.home], socket))
    throw usage(`${given} cannot be granted: a sandbox has its own files there. Have the server listen elsewhere.`);
  if (socket.includes("*")) throw usage(`${given} is a pattern. Name each socket.`);
  if (statOf(socket)?.isSocket() === false)
    throw usage(
      `${given} is not a socket. Name one, such as /run/postgresql/.s.PGSQL.5432. For a folder, use --write.`,
    );
  return socket;
}

function power(socket: string): string {
  const isRoots = (statOf(socket)?.uid ?? (within("/run/user", socket) ? undefined : 0)) === 0;
  if (RUNS_ANYTHING.test(socket) || (SYSTEM_BUS.test(socket) && process.getuid?.() === 0)) {
    const who = isRoots ? "root on this device" : "a login as the user who runs its server";
    return `${socket} amounts to ${who}: through it a command can leave the sandbox, and pass every label and approval.`;
  }
  return `${socket} is a way out: commands can do all that its server allows, and postern neither judges nor journals that.`;
}

export const socketWarnings = (sockets: readonly string[]): string[] =>
  sockets.flatMap((socket) => {
    const code = accessError(socket, fs.constants.W_OK);
    if (!code) return power(socket);
    const cause =
      code === "ENOENT"
        ? "is not there. Commands get it once its server has started."
        : `is closed to the service's user (${code}). Add that user to the socket's group, and restart the service.`;
    return [power(socket), `${socket} ${cause}`];
  });
