// What a command does at a host, in the one form in which it is shown to an approver and checked by the broker.
import type { Connect } from "../connection.ts";
import { targetOf } from "./entries.ts";

export const PUSH = "git push";

export interface Use {
  /** An HTTP method, `git fetch` or `git push`. */
  method: string;
  /** For git, the repository. */
  url: URL;
  isRead?: boolean;
}

/** Its URL has no password, query or default port, and a repository's no final slash. */
export function effectOf({ method, url, isRead }: Use, secret: string | undefined): Connect {
  const target = targetOf(url);
  const user = url.username && `${url.username}@`;
  const origin =
    url.protocol === "ssh:" ? `${user}${target.host}${target.port === 22 ? "" : `:${target.port}`}` : url.host;
  const path = method === PUSH ? url.pathname.replace(/\/+$/, "") : url.pathname;
  const risk = isRead ? "R0" : "R2";
  return { kind: "connect", via: "command", ...target, url: `${url.protocol}//${origin}${path}`, method, secret, risk };
}

/** A repository on an ssh server. A path that starts in the user's home is written as if it started at the root. */
export function sshUrl(userAndHost: string, path: string): URL | undefined {
  const url = URL.parse(`ssh://${userAndHost}`);
  if (url) url.pathname = path.replaceAll("%", "%25");
  return url ?? undefined;
}

/** The URL of a git remote, which may be written as scp's `user@host:path`. Undefined for a local one. */
export function remoteUrl(remote: string): URL | undefined {
  const text = remote.replace(/^(git\+ssh|ssh\+git):/, "ssh:");
  if (/^(https?|ssh|git):\/\//.test(text)) return URL.parse(text) ?? undefined;
  const [, userAndHost, path = ""] = /^((?:[^@/:]+@)?(?:\[[\da-f:]+\]|[\w.-]+)):(?!:|\/\/)(.+)$/i.exec(text) ?? [];
  return userAndHost ? sshUrl(userAndHost, path) : undefined;
}
