// A home belongs to one user. Root works in it as that user, so that it leaves nothing there that the service cannot open.
import { spawnSync } from "node:child_process";
import fs from "node:fs";

export interface Account {
  name: string;
  uid: number;
  gid: number;
  folder: string;
}

export const isRoot = (): boolean => process.getuid?.() === 0;

const entryIn = (database: "passwd" | "group", key: string | number): string[] =>
  spawnSync("getent", [database, "--", String(key)], { encoding: "utf8" }).stdout?.split(":") ?? [];

export function accountOf(user: string | number): Account | undefined {
  const [name, , uid, gid, , folder = "/"] = entryIn("passwd", user);
  return name ? { name, uid: Number(uid), gid: Number(gid), folder } : undefined;
}

/** Who owns a folder. One that does not exist yet will belong to this process's user. */
export function ownerOf(dir: string): Account {
  const { uid = process.getuid?.() ?? 0, gid = process.getgid?.() ?? 0 } = fs.existsSync(dir) ? fs.statSync(dir) : {};
  return accountOf(uid) ?? { name: String(uid), uid, gid, folder: dir };
}

/** Whether this is root, in another user's home. */
export const isGuest = (dir: string): boolean => isRoot() && Boolean(fs.statSync(dir, { throwIfNoEntry: false })?.uid);

/** Drops root permanently if the home is another user's. */
export function becomeOwner(dir: string): void {
  if (!isGuest(dir)) return;
  const { name, uid, gid, folder } = ownerOf(dir);
  const groups = spawnSync("id", ["-G", "--", name], { encoding: "utf8" }).stdout?.match(/\d+/g) ?? [];
  // The owner may not be let into root's working folder.
  process.chdir("/");
  process.setgroups?.(groups.map(Number));
  process.setgid?.(gid);
  process.setuid?.(uid);
  // A ~ in the config must mean the same folder as it does to the service.
  Object.assign(process.env, { HOME: folder, USER: name, LOGNAME: name });
}

export const ownName = (): string => accountOf(process.getuid?.() ?? 0)?.name ?? String(process.getuid?.());

export const groupName = (gid: number): string => entryIn("group", gid)[0] || String(gid);
