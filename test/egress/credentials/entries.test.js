import { expect, test } from "vitest";
import { gitRequestOf } from "../../../src/egress/credentials/git-ssh.ts";
import { effectOf, PUSH, remoteUrl } from "../../../src/egress/credentials/use.ts";
import { configSchema } from "../../../src/home/config/schema.ts";

// An approval names the first, and the broker is asked for the second.
test.each([
  ["git@Git.test:team/app.git", "git.test", 22, "team/app.git"],
  ["ssh://git@git.test:22/team/app.git/", "git.test", 22, "/team/app.git/"],
  ["git+ssh://git@git.test:2222/~/my app.git", "git.test", 2222, "~/my app.git"],
  ["git@[fd00::1]:app", "[fd00::1]", 22, "app"],
])("the remote %s is the destination of the session that git asks for", (remote, host, port, path) => {
  const asked = gitRequestOf({ host, port }, { "git-user": "git", "git-command": `git-receive-pack '${path}'` });
  expect(effectOf(asked, "key")).toEqual(effectOf({ method: PUSH, url: remoteUrl(remote) }, "key"));
});

test.each(["origin", "/srv/app.git", "../a:b", "file:///srv/app.git", "ext::sh -c x"])("%s names no host", (remote) => {
  expect(remoteUrl(remote)).toBeUndefined();
});

test.each([
  [{ url: "https://me:word@git.test" }, "expected a host"],
  [{ url: "https://*.test" }, "expected a host"],
  [{ url: "ssh://git.test", commands: true }, "ssh://git@"],
  [{ url: "ssh://git@git.test" }, '"commands": true'],
  [{ url: "https://git.test", user: "me", header: "X-Key" }, "not both"],
  [{ url: "https://git.test", hostKey: "ssh-ed25519 AAAA" }, "for an ssh:// URL"],
  [{ url: "ssh://git@git.test", commands: true, hostKey: "ssh-ed25519 AAAA x\n* ssh-rsa BBBB" }, "a public key"],
])("the entry %j is refused", (entry, why) => {
  const { error } = configSchema.safeParse({ hostSecrets: [{ secret: "key", ...entry }] });
  expect(error.issues.map(({ message }) => message).join()).toContain(why);
});
