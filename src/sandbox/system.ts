// What every sandbox shows of the host: programs and libraries, and no data.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { namesIn, realPath } from "../lib/fs/files.ts";
import { withinAny } from "../lib/paths.ts";
import type { Mount } from "./mounts.ts";

/** Places inside a sandbox. No grant can name /run, so none covers them. */
export const INSIDE = {
  home: "/run/home",
  /** The lease's own folder, read-only: pipes and generated settings. */
  lease: "/run/postern/lease",
  bin: "/run/postern/bin",
  /** Copies of the packages' files in /etc. */
  etc: "/run/postern/etc",
  /** Covered before any command runs. It holds unmasked views of the granted folders, for postern's own mounts. */
  hidden: "/run/postern/hidden",
  /** What masks are made of: an empty folder, and a device node that cannot be opened. */
  empty: "/run/postern/empty",
  null: "/run/postern/null",
};

export const SYSTEM_PATH = [INSIDE.bin, "/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin"];

const PROGRAM_FOLDERS = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/** Where applications keep their settings and data under /usr. */
const DATA_FOLDERS = ["/usr/etc", "/usr/local/etc", "/usr/local/var", "/usr/src"];

/** /etc holds passwords and keys, not all of them closed to other users. So only what programs need is shown. */
const ETC_NAMES =
  /^(ld\.so\..*|ld-musl.*|alternatives|group|nsswitch\.conf|localtime|timezone|os-release|debian_version|protocols|services|mime\.types|magic|terminfo|fonts|OpenCL|vulkan|nv_tegra_release|crypto-policies|ca-certificates)$/;
const ETC_PATHS = ["ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem"];

/** Where dpkg lists what it installed, which tells a package's files from the operator's (see toolchains/etc.ts). */
export const DPKG_STATUS = "/var/lib/dpkg/status";
/** Without dpkg, these languages' folders are shown whole. With it, only what is made or changed as they are installed. */
const LANGUAGE_NAMES = /^(perl|python[\d.]*|java.*|R)$/;
const LANGUAGE_PARTS = ["security", "Renviron"];

const exists = (file: string): boolean => fs.existsSync(file);

const shown = (at: string): Mount => ({ kind: "read", at, from: realPath(at) });

/** The service's own Node and npm. Of a version manager's folder, only the parts that they need are shown. */
function nodeMounts(): Mount[] {
  const prefix = path.dirname(path.dirname(process.execPath));
  const parts = [process.execPath, path.join(prefix, "lib"), path.join(prefix, "include/node")];
  const programs = { node: process.execPath, npm: realPath(`${prefix}/bin/npm`), npx: realPath(`${prefix}/bin/npx`) };
  return [
    ...parts.filter((part) => exists(part) && !withinAny(PROGRAM_FOLDERS, part)).map(shown),
    ...Object.entries(programs)
      .filter(([, file]) => exists(file))
      .map(([name, file]): Mount => ({ kind: "link", at: `${INSIDE.bin}/${name}`, to: file })),
  ];
}

export function systemMounts(): Mount[] {
  const names = namesIn("/etc");
  const languages = names
    .filter((name) => LANGUAGE_NAMES.test(name))
    .flatMap((name) => (exists(DPKG_STATUS) ? LANGUAGE_PARTS.map((part) => `${name}/${part}`) : name));
  const etc = [...names.filter((name) => ETC_NAMES.test(name)), ...languages, ...ETC_PATHS].map(
    (name) => `/etc/${name}`,
  );
  return [
    ...PROGRAM_FOLDERS.filter(exists).map(
      (at): Mount => (realPath(at) === at ? shown(at) : { kind: "link", at, to: realPath(at) }),
    ),
    ...etc.filter(exists).map(shown),
    ...nodeMounts(),
  ];
}

let systemFolders: string[] | undefined;

/** Whether every sandbox shows a path. */
export function isInSystem(file: string): boolean {
  systemFolders ??= systemMounts().flatMap(({ kind, at }) => (kind === "read" ? [at] : []));
  return withinAny(systemFolders, file);
}

/** The data folders that have something in them to hide. */
export const dataFolders = (): string[] =>
  DATA_FOLDERS.filter((folder) => exists(folder) && realPath(folder) === folder);

let user: string | undefined;

/** The service's user, as whom commands run. A container may have no name for it. */
export function userName(): string {
  user ??= attempt(() => os.userInfo().username) ?? "postern";
  return user;
}

/** The environment of every command. Nothing comes from the service's. `own` appends ~/.local/bin to PATH. */
export function variablesOf(toolFolders: readonly string[], own: boolean): Record<string, string> {
  const programs = toolFolders.flatMap((folder) => [`${folder}/bin`, folder]);
  return {
    PATH: [...programs, ...SYSTEM_PATH, ...(own ? [`${INSIDE.home}/.local/bin`] : [])].join(":"),
    HOME: INSIDE.home,
    USER: userName(),
    LOGNAME: userName(),
    SHELL: "/bin/bash",
    LANG: "C.UTF-8",
    TERM: "dumb",
    GIT_CONFIG_SYSTEM: `${INSIDE.lease}/gitconfig`,
    GIT_TERMINAL_PROMPT: "0",
    // git then keeps the message that it proposes, as in `git rebase --continue`.
    EDITOR: "true",
    // npm's update check would show in results as a refused connection.
    NPM_CONFIG_UPDATE_NOTIFIER: "false",
    // Python buffers what it prints into a pipe, so a job would seem silent.
    PYTHONUNBUFFERED: "1",
  };
}
